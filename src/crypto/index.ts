import { binding } from "#crypto";
import type { Binding } from "./binding.js";

export const sha256: Binding["sha256"] = binding.sha256;
export const verifySignature: Binding["verify"] = binding.verify;

/** An Ed25519 key that can sign. Signing is asynchronous so that the key may live outside the process. */
export interface Signer {
  readonly publicKey: Uint8Array;
  sign(message: Uint8Array): Promise<Uint8Array>;
}

/** A signer for a 32-byte private key (RFC 8032 §5.1.5). */
export function signerFromSeed(seed: Uint8Array): Signer {
  const { publicKey, sign } = binding.keyPair(seed);
  return { publicKey, sign: (message) => Promise.resolve(sign(message)) };
}

/** A call to the system's generator costs more than hashing a receipt, so each draws enough for many. */
const POOL_BYTES = 4096;
let pool = new Uint8Array(0);

export function randomBytes(length: number): Uint8Array {
  if (pool.length < length) pool = crypto.getRandomValues(new Uint8Array(Math.max(length, POOL_BYTES)));
  const drawn = pool.slice(0, length);
  pool.fill(0, 0, length);
  pool = pool.subarray(length);
  return drawn;
}
