import { ml_dsa44 } from "@noble/post-quantum/ml-dsa.js";

export const ML_DSA_44_KEY_BYTES = 1312;
const SIGNATURE_BYTES = 2420;

/** FIPS 204 in its pure mode, with an empty context. It is the same on every platform, so it has no binding. */
export function verifyMlDsa44(signature: Uint8Array, message: Uint8Array, publicKey: Uint8Array): boolean {
  return (
    signature.length === SIGNATURE_BYTES &&
    publicKey.length === ML_DSA_44_KEY_BYTES &&
    ml_dsa44.verify(signature, message, publicKey)
  );
}
