import { base64url, utf8 } from "../crypto/bytes.js";
import { ALGORITHMS, type Signer, signWith } from "../crypto/index.js";
import { CounterfoilError } from "../errors.js";
import { canonical, isObject, type JsonObject, without } from "./json.js";

// A second signature, in ML-DSA-65, that stands among a receipt's signed fields. To a verifier that knows only
// Ed25519 it is one more field.

export const COMPANION = "companion_signature";
const { alg: ALG, keyBytes, signatureBytes, verify } = ALGORITHMS["ML-DSA-65"];

export interface Companion {
  /** In base64url. */
  publicKey: string;
  signature: Uint8Array;
}

/** It is not JSON, so the signature can never pass for a receipt's own. It names the key that it accompanies. */
function messageOf(fields: JsonObject, mainKey: string): Uint8Array {
  return utf8(`counterfoil companion v1\n${mainKey}\n${canonical(without(fields, COMPANION))}`);
}

export async function signAsCompanion(
  fields: JsonObject,
  mainKey: string,
  companion: Signer,
): Promise<JsonObject> {
  const signature = await signWith(companion, messageOf(fields, mainKey));
  return { alg: ALG, public_key: base64url.encode(companion.publicKey), sig: base64url.encode(signature) };
}

/** A receipt may have any fields, so a member of any other shape is just a field, and no companion's signature. */
export function companionIn(fields: JsonObject): Companion | undefined {
  const member = fields[COMPANION];
  if (!isObject(member) || Object.keys(member).length !== 3) return undefined;
  const { alg, public_key: publicKey, sig } = member;
  if (alg !== ALG || typeof publicKey !== "string" || typeof sig !== "string") return undefined;
  const signature = base64url.decode(sig, signatureBytes);
  return signature && base64url.decode(publicKey, keyBytes) && { publicKey, signature };
}

/** Whose companion that key is, is the caller's question. */
export function checkCompanion(fields: JsonObject, mainKey: string): void {
  const { publicKey = "", signature } = companionIn(fields) ?? {};
  const key = base64url.decode(publicKey);
  if (signature && key && verify(signature, messageOf(fields, mainKey), key)) return;
  throw new CounterfoilError("bad_signature", `bad signature: "${COMPANION}" is not that of these fields`);
}

/** `required` is the companion of the key that signed, if it has one. */
export function requireCompanion(required: string | undefined, carried: string | undefined): void {
  if (required === undefined || required === carried) return;
  throw new CounterfoilError(
    "missing_companion",
    `the key has an ML-DSA-65 companion, and the receipt has no "${COMPANION}" by that`,
  );
}
