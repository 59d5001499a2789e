import * as ed from "@noble/ed25519";
import { sha256, sha512 } from "@noble/hashes/sha2.js";
import { bytesToHex, concatBytes, utf8ToBytes } from "@noble/hashes/utils.js";
import { base64, base64urlnopad, hex } from "@scure/base";
import type { Binding, Signed } from "./binding.js";

ed.hashes.sha512 = sha512;

const CODERS = { base64, base64url: base64urlnopad, hex };

function littleEndian(bytes: Uint8Array): bigint {
  return BigInt(`0x${bytesToHex(Uint8Array.from(bytes).reverse())}`);
}

/**
 * The two things libsodium refuses and noble's strict mode accepts: an R of small order, and an
 * equation that holds only times the cofactor (RFC 8032 §5.1.7 permits either check).
 * It runs after noble's own verification, so it can only refuse more.
 */
function passesLibsodium(signature: Uint8Array, message: Uint8Array, publicKey: Uint8Array): boolean {
  const encodedR = signature.subarray(0, 32);
  const R = ed.Point.fromBytes(encodedR);
  const S = littleEndian(signature.subarray(32));
  const k = littleEndian(sha512(concatBytes(encodedR, publicKey, message))) % ed.Point.CURVE().n;
  const kA = ed.Point.fromBytes(publicKey).multiplyUnsafe(k);
  return !R.isSmallOrder() && ed.Point.BASE.multiplyUnsafe(S).equals(R.add(kA));
}

/**
 * Web Crypto must check the equation without the cofactor, and refuse an S that is not reduced. Browsers differ on the
 * key and R, so it is asked only where noble finds both canonical and not of small order.
 */
async function passesWebCrypto([signature, message, publicKey]: Signed): Promise<boolean> {
  const points = [publicKey, signature.subarray(0, 32)];
  if (signature.length !== 64 || points.some((point) => ed.Point.fromBytes(point).isSmallOrder()))
    return false;
  const key = await crypto.subtle.importKey("raw", Uint8Array.from(publicKey), "Ed25519", false, ["verify"]);
  return crypto.subtle.verify("Ed25519", key, Uint8Array.from(signature), Uint8Array.from(message));
}

export const binding: Binding = {
  sha256: (...parts) => sha256(concatBytes(...parts)),

  verify: (signature, message, publicKey) =>
    signature.length === 64 &&
    publicKey.length === 32 &&
    ed.verify(signature, message, publicKey, { zip215: false }) &&
    passesLibsodium(signature, message, publicKey),

  // An older browser has no Ed25519, and a page on plain HTTP no Web Crypto.
  verifyMany: (all) => Promise.all(all.map((signed) => passesWebCrypto(signed).catch(() => false))),

  keyPair(seed) {
    const secretKey = Uint8Array.from(seed);
    return { publicKey: ed.getPublicKey(secretKey), sign: (message) => ed.sign(message, secretKey) };
  },

  allocate: (length) => new Uint8Array(length),
  utf8: utf8ToBytes,
  encode: (bytes, encoding) => CODERS[encoding].encode(bytes),
  decode: (text, encoding) => CODERS[encoding].decode(text),
};
