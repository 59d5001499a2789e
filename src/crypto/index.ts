import { binding } from "#crypto";
import { CounterfoilError, messageOf } from "../errors.js";
import type { Binding } from "./binding.js";
import { mlDsa65KeyPair, verifyMlDsa65 } from "./ml-dsa.js";

export const sha256: Binding["sha256"] = binding.sha256;
/** Ed25519 only, as checkpoints need. */
export const verifySignature: Binding["verify"] = binding.verify;
export const verifyMany: Binding["verifyMany"] = binding.verifyMany;

/** What entries are signed with. `alg` is the name in a signature. The length of a key says which it is. */
export const ALGORITHMS = {
  Ed25519: {
    alg: "EdDSA",
    keyBytes: 32,
    signatureBytes: 64,
    verify: binding.verify,
    keyPair: binding.keyPair,
  },
  "ML-DSA-65": {
    alg: "ML-DSA-65",
    keyBytes: 1952,
    signatureBytes: 3309,
    verify: verifyMlDsa65,
    keyPair: mlDsa65KeyPair,
  },
} as const;
export type Algorithm = keyof typeof ALGORITHMS;

export function algorithmOf({ length }: Uint8Array): Algorithm | undefined {
  if (length === ALGORITHMS.Ed25519.keyBytes) return "Ed25519";
  return length === ALGORITHMS["ML-DSA-65"].keyBytes ? "ML-DSA-65" : undefined;
}

/** By the algorithm of the key, and never by what the signature claims. */
export function verifyByKey(signature: Uint8Array, message: Uint8Array, publicKey: Uint8Array): boolean {
  const algorithm = algorithmOf(publicKey);
  return algorithm !== undefined && ALGORITHMS[algorithm].verify(signature, message, publicKey);
}

/** A key that can sign. Signing is asynchronous so that the key may live outside the process. */
export interface Signer {
  /** Raw: 32 bytes of Ed25519, or 1,952 of ML-DSA-65. */
  readonly publicKey: Uint8Array;
  /** Over the message itself, and not its hash. */
  sign(message: Uint8Array): Promise<Uint8Array>;
  /** Of an Ed25519 key: an ML-DSA-65 key that signs each receipt too. */
  readonly companion?: Signer | undefined;
}

/** What `signerFromSeed` made: each function, and its public key. */
const ownSigners = new WeakMap<Signer["sign"], Uint8Array>();

/** A signer for a 32-byte private key (RFC 8032 §5.1.5) or seed (FIPS 204 §3.6.3). */
export function signerFromSeed(seed: Uint8Array, algorithm: Algorithm = "Ed25519"): Signer {
  const { publicKey, sign: signNow } = ALGORITHMS[algorithm].keyPair(seed);
  const sign = (message: Uint8Array) => Promise.resolve(signNow(message));
  ownSigners.set(sign, publicKey);
  return { publicKey, sign };
}

export function isInProcess(signer: Signer): boolean {
  return ownSigners.get(Reflect.get(signer, "sign")) === signer.publicKey;
}

/** Every signature is made through this. One from outside is verified first: a false one, once stored, is there for good. */
export async function signWith(signer: Signer, message: Uint8Array): Promise<Uint8Array> {
  if (isInProcess(signer)) return signer.sign(message);
  let signature: unknown;
  try {
    signature = await signer.sign(Uint8Array.from(message));
  } catch (cause) {
    throw new CounterfoilError("signer_failed", `the key did not sign: ${messageOf(cause)}`, { cause });
  }
  if (signature instanceof Uint8Array && verifyByKey(signature, message, signer.publicKey)) return signature;
  throw new CounterfoilError(
    "signer_failed",
    "the key's holder returned something that is not its signature, as raw bytes, of the whole message",
  );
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
