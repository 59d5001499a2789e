// draft-farley-acta-signed-receipts: the envelope, which protect-mcp writes too, and the older flat form.

import { utf8 } from "../../crypto/bytes.js";
import { ALGORITHMS } from "../../crypto/index.js";
import { CounterfoilError, quote } from "../../errors.js";
import {
  ACTION,
  APPROVAL,
  type Claims,
  DECISION,
  type KeyReference,
  type Link,
  optionalString,
  requiredString,
  textIn,
  timeIn,
} from "../claims.js";
import { isControlType } from "../control.js";
import { canonical, isObject, type Json, type JsonObject, without } from "../json.js";
import { parseBareKey } from "../keys.js";
import {
  algorithmNamed,
  type Digests,
  hexBytes,
  type Opened,
  readWrapper,
  respelled,
  rewrapped,
  unsupported,
} from "./format.js";

export function openEnvelope(receipt: JsonObject, payload: JsonObject, wrapper: JsonObject): Opened {
  const { alg, sig, key: kid } = readWrapper(wrapper, "kid");
  const algorithm = algorithmNamed(alg);
  if (!algorithm) throw unsupported(`an Acta envelope signed with ${quote(alg)}, not "EdDSA" or "ML-DSA-65"`);
  if (kid !== payload.issuer_id) throw respelled('"kid" must be the payload\'s "issuer_id"');
  if ("signature" in payload) throw rewrapped('an envelope\'s payload has no "signature" of its own');

  const signed = canonical(payload);
  return {
    receipt,
    text: `{"payload":${signed},"signature":${canonical(wrapper)}}`,
    signed: utf8(signed),
    signature: hexBytes("sig", sig, algorithm.signatureBytes),
    claims: claimsOf(payload, kid),
    digests: digestsOf(payload),
    notes: payload.previousReceiptHash === null ? ['a null "previousReceiptHash" was read as none'] : [],
  };
}

export function openFlatActa(receipt: JsonObject): Opened {
  const { algorithm, payload, type, issued_at } = receipt;
  const isMlDsa = textIn(algorithm)?.toUpperCase() === "ML-DSA-65";
  if (algorithm !== "ed25519" && !isMlDsa)
    throw unsupported('a flat Acta receipt whose "algorithm" is not "ed25519" or "ML-DSA-65"');
  const fields = without(receipt, "signature");
  // Both levels are signed. What the call was stands in the payload.
  const merged = { ...fields, ...(isObject(payload) && payload), type, issued_at } as JsonObject;
  return {
    receipt,
    text: canonical(receipt),
    signed: utf8(canonical(fields)),
    signature: hexBytes(
      "signature",
      receipt.signature,
      ALGORITHMS[isMlDsa ? "ML-DSA-65" : "Ed25519"].signatureBytes,
    ),
    claims: claimsOf(merged, requiredString(receipt, "kid")),
    digests: digestsOf(merged),
  };
}

function claimsOf(fields: JsonObject, kid: string): Claims {
  const type = requiredString(fields, "type");
  if (isControlType(type) || [APPROVAL, ACTION, DECISION].includes(type))
    throw new CounterfoilError("malformed", `${quote(type)} must be a flat receipt, not an Acta one`);
  const time = timeIn(fields.issued_at);
  if (time === undefined)
    throw new CounterfoilError("malformed", '"issued_at" must be an RFC 3339 time with its zone');

  return {
    type,
    key: keyOf(fields, kid),
    time,
    agent: optionalString(fields, "agent_id"),
    tool: textIn(fields.tool_name ?? fields.tool),
    policy: textIn(fields.policy_id ?? fields.policy_digest),
    decision: textIn(fields.decision)?.toLowerCase(),
    conversation: textIn(fields.conversation_id ?? fields.session_id),
    link: linkOf(fields.previousReceiptHash),
  };
}

function digestsOf({ params_hash, action_readback: readback, result_hash }: JsonObject): Digests {
  return {
    args: hashIn(params_hash ?? (isObject(readback) ? readback.payload_hash : undefined)),
    result: hashIn(result_hash),
  };
}

/** A key in the signed bytes must be the one that signed. It also tells apart issuers that share a kid. */
function keyOf(
  { public_key, verification_key, verification_jwk: jwk }: JsonObject,
  kid: string,
): KeyReference {
  const stated = [public_key, verification_key, isObject(jwk) ? (jwk.x ?? jwk.pub ?? "") : jwk]
    .filter((key) => key !== undefined && key !== null)
    .map((key) => parseBareKey(textIn(key) ?? ""));
  if (stated.length === 0) return { id: kid };
  const [publicKey] = stated;
  if (publicKey !== undefined && stated.every((key) => key === publicKey)) return { publicKey };
  throw new CounterfoilError("malformed", "the keys inside the receipt must all be the one key that signs");
}

/** Revision -02 leaves the prefix out. */
function hashIn(value: Json | undefined): string | undefined {
  const [, digits] = /^(?:sha256:)?([0-9a-f]{64})$/.exec(textIn(value) ?? "") ?? [];
  return digits && `sha256:${digits}`;
}

export function linkOf(value: Json | undefined): Link {
  if (value === undefined || value === null) return {};
  const previous = hashIn(value);
  if (previous !== undefined) return { previous };
  const [, algorithm] = /^(?!sha256:)([a-z][a-z\d-]{0,31}):[0-9a-f]+$/.exec(textIn(value) ?? "") ?? [];
  return {
    fault: algorithm
      ? { code: "unsupported_format", message: `its link uses the unknown hash ${quote(algorithm)}` }
      : { code: "chain_gap", message: '"previousReceiptHash" is not 64 lowercase hex digits' },
  };
}
