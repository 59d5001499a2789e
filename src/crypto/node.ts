import { hash } from "node:crypto";
import { createRequire } from "node:module";
import type { Binding } from "./binding.js";
import { verifyOnThreads } from "./node-threads.js";

interface Sodium {
  crypto_sign_seed_keypair(publicKey: Uint8Array, secretKey: Uint8Array, seed: Uint8Array): void;
  crypto_sign_detached(signature: Uint8Array, message: Uint8Array, secretKey: Uint8Array): void;
  crypto_sign_verify_detached(signature: Uint8Array, message: Uint8Array, publicKey: Uint8Array): boolean;
}

const sodium = createRequire(import.meta.url)("sodium-native") as Sodium;

/** Joining parts here spares an allocation that costs more than the hash. The largest leaf fits, with its prefix. */
const scratch = new Uint8Array(65_536);

/** Likewise for encoding a hash or a signature. */
const encodable = Buffer.alloc(64);

function join(parts: Uint8Array[]): Uint8Array {
  let length = 0;
  for (const part of parts) length += part.length;
  const joined = length <= scratch.length ? scratch.subarray(0, length) : new Uint8Array(length);
  let offset = 0;
  for (const part of parts) {
    joined.set(part, offset);
    offset += part.length;
  }
  return joined;
}

/** sodium-native cannot read shared memory, and would give no verdict. */
function unshared(bytes: Uint8Array): Uint8Array {
  return bytes.buffer instanceof SharedArrayBuffer ? Uint8Array.from(bytes) : bytes;
}

export const binding: Binding = {
  sha256(...parts) {
    // A digest returned as a Buffer takes three times as long as one returned as text.
    const text = hash("sha256", parts.length === 1 && parts[0] ? parts[0] : join(parts), "binary");
    const digest = new Uint8Array(32);
    for (let i = 0; i < 32; i++) digest[i] = text.charCodeAt(i);
    return digest;
  },

  verify(signature, message, publicKey) {
    // sodium-native ignores whatever follows the 64th byte of a signature.
    if (signature.length !== 64 || publicKey.length !== 32) return false;
    return sodium.crypto_sign_verify_detached(unshared(signature), unshared(message), unshared(publicKey));
  },

  // A program may be forbidden to start threads, or be bundled without their file. `verify` then does the work.
  verifyMany: (all) => verifyOnThreads(all).catch(() => []),

  keyPair(seed) {
    const publicKey = new Uint8Array(32);
    const secretKey = new Uint8Array(64);
    sodium.crypto_sign_seed_keypair(publicKey, secretKey, seed);
    return {
      publicKey,
      sign(message) {
        const signature = new Uint8Array(64);
        sodium.crypto_sign_detached(signature, message, secretKey);
        return signature;
      },
    };
  },

  allocate: (length) => Buffer.allocUnsafe(length),
  utf8: (text) => Buffer.from(text),
  encode(bytes, encoding) {
    if (bytes.length > encodable.length) return Buffer.from(bytes).toString(encoding);
    encodable.set(bytes);
    return encodable.toString(encoding, 0, bytes.length);
  },
  decode: (text, encoding) => Buffer.from(text, encoding),
};
