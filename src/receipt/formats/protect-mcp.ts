// What protect-mcp writes besides Acta envelopes.

import { base64url, utf8 } from "../../crypto/bytes.js";
import { sha256 } from "../../crypto/index.js";
import { optionalString, textIn, timeIn } from "../claims.js";
import { canonical, isObject, type Json, type JsonObject, without } from "../json.js";
import { base64urlBytes, hexBytes, type Opened, respelled } from "./format.js";

const COMMITMENT = "scopeblind.receipt.committed.v1";

/** The line that it writes in place of a receipt that it could not sign. */
export function isSigningFailure(value: Json): value is JsonObject {
  return isObject(value) && value.type === "scopeblind.signing_failure.v1" && !("signature" in value);
}

export function isCommitment({ type, signature }: JsonObject): boolean {
  return type === COMMITMENT && isObject(signature) && "kid" in signature;
}

/** No log admits these: a key that signs bare hashes can be made to sign anything, and the wrapper has free text. */
export function openCommitment(receipt: JsonObject): Opened {
  const { alg, sig, public_key } = receipt.signature as JsonObject;
  if (alg !== "EdDSA") throw respelled('"alg" must be "EdDSA"');
  return {
    receipt,
    text: canonical(receipt),
    signed: sha256(utf8(canonical(without(receipt, "signature")))),
    signature: base64urlBytes("sig", sig, 64),
    claims: {
      type: COMMITMENT,
      key: { publicKey: base64url.encode(hexBytes("public_key", public_key, 32)) },
      time: timeIn(receipt.timestamp),
      agent: optionalString(receipt, "agent_id"),
      decision: textIn(receipt.decision)?.toLowerCase(),
    },
    notes: ["a commitment receipt is signed over its SHA-256; it verifies offline, but no ledger admits it"],
  };
}
