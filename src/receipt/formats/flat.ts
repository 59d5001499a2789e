// The flat receipt: any fields, beside a signature object. Approvals and control entries are of this form too.

import { utf8 } from "../../crypto/bytes.js";
import { quote } from "../../errors.js";
import {
  ACTION,
  APPROVAL,
  type Claims,
  DECISION,
  type KeyReference,
  type Link,
  optionalString,
  requiredString,
  spelled,
  termsOf,
  textIn,
  timeIn,
} from "../claims.js";
import { SALTED } from "../commitment.js";
import { isControlType, readControl } from "../control.js";
import { canonical, isObject, type Json, type JsonObject } from "../json.js";
import { HASH_PATTERN } from "../shape.js";
import { algorithmNamed, base64urlBytes, type Opened, readWrapper, respelled, rewrapped } from "./format.js";

export function keyMemberOf(type: Json | undefined): "key_id" | "public_key" {
  return type === APPROVAL || type === ACTION ? "key_id" : "public_key";
}

export function openFlat(receipt: JsonObject, wrapper: JsonObject): Opened {
  const type = requiredString(receipt, "type");
  const keyMember = keyMemberOf(type);
  const { alg, sig, key } = readWrapper(wrapper, keyMember);
  const algorithm = algorithmNamed(alg);
  if (!algorithm) throw respelled(`"alg" must be "EdDSA" or "ML-DSA-65", not ${quote(alg)}`);
  const signature = base64urlBytes("sig", sig, algorithm.signatureBytes);
  if (keyMember === "public_key") base64urlBytes(keyMember, key, algorithm.keyBytes);

  const text = canonical(receipt);
  const member = `"signature":{"alg":"${alg}","${keyMember}":${canonical(key)},"sig":"${sig}"},`;
  const claims = claimsOf(type, keyMember === "key_id" ? { id: key } : { publicKey: key }, receipt);
  const areSalted = receipt.commitments === SALTED;
  const digests = { args: textIn(receipt.tool_args_hash), result: textIn(receipt.result_hash), areSalted };
  return { receipt, text, signed: utf8(cutOut(member, text)), signature, claims, digests };
}

/**
 * The RFC 8785 form of an object is its members in order, so taking one out leaves the form of the rest;
 * "type" sorts after "signature", so a comma always follows. This spares canonicalizing twice.
 * The member's text holds the signature itself, which no signed message can: a second copy is a forgery's.
 */
function cutOut(member: string, text: string): string {
  const at = text.indexOf(member);
  if (text.includes(member, at + 1)) throw rewrapped("the receipt holds its own signature object twice");
  return text.slice(0, at) + text.slice(at + member.length);
}

function claimsOf(type: string, key: KeyReference, fields: JsonObject): Claims {
  if (isControlType(type))
    return { type, key, time: timeIn(fields.timestamp), control: readControl(type, fields) };

  const action = isObject(fields.action) ? fields.action : undefined;
  const claims: Claims = {
    type,
    key,
    time: timeIn(signedTimeOf(type, fields)),
    agent: optionalString(fields, "agent_id"),
    tool: textIn(fields.tool_name ?? action?.tool_name ?? action?.action_type),
    policy: textIn(fields.policy_version ?? fields.policy_id ?? action?.policy_id),
    decision: textIn(fields.decision)?.toLowerCase(),
    conversation: textIn(fields.conversation_id ?? fields.session_id ?? fields.run_id),
    approvalRef: spelled(fields.parent_approval_ref),
    decisionRef: textIn(fields.decision_ref),
    link: linkOf(fields),
  };
  if (type === APPROVAL) {
    claims.approver = optionalString(fields, "approver_id");
    claims.agent ??= textIn(action?.agent_id);
    claims.terms = termsOf(fields);
    claims.action = claims.terms.digest;
  } else if (type === DECISION && claims.decision !== "allow") {
    claims.action = textIn(fields.action_digest);
  } else if (claims.approvalRef !== undefined) {
    if (type === ACTION || type === DECISION) claims.terms = termsOf(fields);
  }
  return claims;
}

function signedTimeOf(type: string, fields: JsonObject): Json | undefined {
  if (type === APPROVAL) return fields.approved_at;
  return type === ACTION ? (fields.executed_at ?? fields.claimed_at) : fields.timestamp;
}

function linkOf({ previous_receipt_hash: previous, sequence: stated }: JsonObject): Link | undefined {
  if (previous === undefined && stated === undefined) return undefined;
  const sequence = typeof stated === "number" || stated === undefined ? stated : canonical(stated);
  if (previous === undefined || previous === null) return { sequence };
  if (typeof previous === "string" && HASH_PATTERN.test(previous)) return { previous, sequence };
  const message = '"previous_receipt_hash" is not null or a receipt hash';
  return { fault: { code: "chain_gap", message }, sequence };
}
