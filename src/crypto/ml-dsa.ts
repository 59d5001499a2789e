import { ml_dsa44, ml_dsa65 } from "@noble/post-quantum/ml-dsa.js";
import type { Binding } from "./binding.js";

// FIPS 204 in its pure mode, with an empty context. It is the same on every platform, so it has no binding.

export const ML_DSA_44_KEY_BYTES = 1312;

function verifierOf({ lengths, verify }: typeof ml_dsa44): Binding["verify"] {
  return (signature, message, publicKey) =>
    signature.length === lengths.signature &&
    publicKey.length === lengths.publicKey &&
    verify(signature, message, publicKey);
}

export const verifyMlDsa44 = verifierOf(ml_dsa44);
export const verifyMlDsa65 = verifierOf(ml_dsa65);

export const mlDsa65KeyPair: Binding["keyPair"] = (seed) => {
  const { publicKey, secretKey } = ml_dsa65.keygen(seed);
  return { publicKey, sign: (message) => ml_dsa65.sign(message, secretKey) };
};
