import { base64url, utf8 } from "../crypto/bytes.js";
import { sha256, verifySignature } from "../crypto/index.js";
import { CounterfoilError, present, quote } from "../errors.js";
import { type Control, isControlType, readControl } from "./control.js";
import { canonical, hashOf, isObject, type Json, type JsonObject } from "./json.js";
import { parseTime } from "./time.js";

/** An entry bundle gives each leaf a 16-bit length. */
const MAX_ENTRY_BYTES = 65_535;

export const APPROVAL = "human.approval.v1";
const ACTION = "agent.action.v1";

/** How an entry names its key. Public keys are unpadded base64url throughout. */
export type KeyReference = { publicKey: string } | { id: string };

/** What the rules ask of an entry. Until its signature is checked, these are only claims. */
export interface Claims {
  type: string;
  key: KeyReference;
  agent: string | undefined;
  approver: string | undefined;
  /** The signed time in Unix milliseconds, if there is one in RFC 3339. */
  time: number | undefined;
  control: Control | undefined;
}

export interface Entry {
  receipt: JsonObject;
  /** The RFC 8785 form of the whole receipt: what the log stores. */
  leaf: Uint8Array;
  /** The `receipt_hash`. */
  hash: string;
  /** The RFC 8785 form of the receipt without its `signature`. */
  signed: Uint8Array;
  signature: Uint8Array;
  claims: Claims;
}

/**
 * Reads a flat receipt from the result of `parseJson` or `toJson`.
 *
 * The `signature` object is unsigned but enters the receipt's hash. If a signed message had a second admissible
 * spelling, a stranger could log it again and frame its gateway for a fork. So the signed fields decide the
 * wrapper, and the wrapper has exactly one encoding.
 */
export function readEntry(receipt: Json): Entry {
  if (!isObject(receipt)) throw new CounterfoilError("malformed", "a receipt must be a JSON object");
  const wrapper = flatWrapperOf(receipt);
  const { type } = receipt;
  if (typeof type !== "string" || type === "")
    throw new CounterfoilError("malformed", 'a receipt needs a "type" string');
  const { signature, key, member } = readWrapper(wrapper, keyMemberOf(type));

  const text = canonical(receipt);
  const leaf = utf8(text);
  if (leaf.length > MAX_ENTRY_BYTES) {
    throw new CounterfoilError(
      "entry_too_large",
      `the entry is ${leaf.length} bytes; the limit is ${MAX_ENTRY_BYTES}`,
    );
  }

  const time = signedTimeOf(receipt);
  const claims = {
    type,
    key,
    agent: optionalString(receipt, "agent_id"),
    approver: type === APPROVAL ? optionalString(receipt, "approver_id") : undefined,
    time: typeof time === "string" ? parseTime(time) : undefined,
    control: isControlType(type) ? readControl(type, receipt) : undefined,
  };
  return {
    receipt,
    leaf,
    hash: hashOf(leaf),
    signed: utf8(without(member, text)),
    signature,
    claims,
  };
}

/**
 * The RFC 8785 form of an object is its members in order, so taking one out leaves the form of the rest;
 * "type" sorts after "signature", so a comma always follows. This spares canonicalizing twice.
 * The member's text holds the signature itself, which no signed message can: a second copy is a forgery's.
 */
function without(member: string, text: string): string {
  const at = text.indexOf(member);
  if (text.includes(member, at + 1)) throw rewrapped("the receipt holds its own signature object twice");
  return text.slice(0, at) + text.slice(at + member.length);
}

function signedTimeOf(receipt: JsonObject): Json | undefined {
  if (receipt.type === APPROVAL) return receipt.approved_at;
  return receipt.type === ACTION ? (receipt.executed_at ?? receipt.claimed_at) : receipt.timestamp;
}

export function keyMemberOf(type: Json | undefined): "key_id" | "public_key" {
  return type === APPROVAL || type === ACTION ? "key_id" : "public_key";
}

/** The first of `candidates` that signed the entry. Whether that key is trusted is the caller's question. */
export function findSigner(entry: Entry, candidates: readonly string[]): string {
  const signs = (message: Uint8Array) => (key: string) =>
    verifySignature(entry.signature, message, present(base64url.decode(key)));
  const signer = candidates.find(signs(entry.signed));
  if (signer !== undefined) return signer;
  if (candidates.some(signs(sha256(entry.signed)))) {
    throw new CounterfoilError(
      "prehashed_signature",
      "the signature is over the SHA-256 of the payload (an older, pre-hashed form); sign the RFC 8785 bytes themselves",
    );
  }
  throw new CounterfoilError(
    "bad_signature",
    'bad signature: the receipt was changed after signing, or what was signed is not its RFC 8785 form without "signature"',
  );
}

/** The other tool's format that these signed fields belong to, if any. The order is part of the log's rules. */
function foreignFormatOf(fields: JsonObject): string | undefined {
  if (fields.v === 2) return 'flat Acta receipt ("v": 2)';
  if ("issuer_id" in fields && "issued_at" in fields) return 'Acta envelope ("issuer_id" with "issued_at")';
  if (fields.version === "nobulex-receipt-v0.1") return 'nobulex receipt ("version")';
  return undefined;
}

function flatWrapperOf(receipt: JsonObject): JsonObject {
  const { signature: wrapper, payload } = receipt;
  if (wrapper === undefined) throw new CounterfoilError("malformed", 'the receipt has no "signature"');
  const isEnvelope = isObject(payload) && Object.keys(receipt).length === 2;
  const signedFields = isEnvelope ? payload : receipt;
  const format = foreignFormatOf(signedFields);

  if (!isEnvelope && isObject(wrapper)) {
    if (!format) return wrapper;
    throw rewrapped(`its signed fields make it a ${format}, but it has a flat receipt's signature object`);
  }
  if (!format && "type" in signedFields) {
    throw rewrapped('a flat receipt has its fields at the top, beside a "signature" object');
  }
  throw new CounterfoilError("unsupported_format", `unsupported format: ${format ?? "not a flat receipt"}`);
}

/** `member` is the wrapper as it stands in the leaf. */
function readWrapper(
  wrapper: JsonObject,
  keyMember: string,
): { signature: Uint8Array; key: KeyReference; member: string } {
  const expected = () => `this type's signature object has exactly "alg", "sig" and "${keyMember}"`;
  const stranger = Object.keys(wrapper).find(
    (name) => name !== "alg" && name !== "sig" && name !== keyMember,
  );
  if (stranger !== undefined) throw rewrapped(`${expected()}, and ${quote(stranger)} is not one of them`);

  const { alg, sig, [keyMember]: key } = wrapper;
  if (typeof alg !== "string" || typeof sig !== "string" || typeof key !== "string") {
    throw new CounterfoilError("malformed", `${expected()}, each a string`);
  }
  if (alg !== "EdDSA") throw respelled(`"alg" must be "EdDSA", not ${quote(alg)}`);
  const signature = base64url.decode(sig, 64);
  if (!signature) throw respelled('"sig" must be 64 bytes in canonical base64url: 86 characters, no padding');
  const member = `"signature":{"alg":"EdDSA","${keyMember}":${canonical(key)},"sig":"${sig}"},`;
  if (keyMember === "key_id") return { signature, key: { id: key }, member };
  if (!base64url.decode(key, 32)) {
    throw respelled('"public_key" must be 32 bytes in canonical base64url: 43 characters, no padding');
  }
  return { signature, key: { publicKey: key }, member };
}

function optionalString(fields: JsonObject, name: string): string | undefined {
  const value = fields[name];
  if (value === undefined || typeof value === "string") return value;
  throw new CounterfoilError("malformed", `"${name}" must be a string`);
}

function rewrapped(reason: string): CounterfoilError {
  return new CounterfoilError("rewrapped_signature", `rewrapped signature: ${reason}`);
}

function respelled(reason: string): CounterfoilError {
  return new CounterfoilError("respelled_signature", `respelled signature: ${reason}`);
}
