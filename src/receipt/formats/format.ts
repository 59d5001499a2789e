import { base64url, hex } from "../../crypto/bytes.js";
import { ALGORITHMS } from "../../crypto/index.js";
import { CounterfoilError, quote } from "../../errors.js";
import type { Claims } from "../claims.js";
import type { Json, JsonObject } from "../json.js";

// A signature's wrapper is unsigned but enters the receipt's hash. If a signed message had a second admissible
// spelling, a stranger could log it again and frame its gateway for a fork. So the signed fields decide the
// format, and each format's wrapper has exactly one encoding.

/** What each format makes of a receipt. */
export interface Opened {
  /** What the log keeps: signed fields, the key's name and the signature, and nothing else. */
  receipt: JsonObject;
  /** Its RFC 8785 form. */
  text: string;
  /** The message that the signature is over. */
  signed: Uint8Array;
  signature: Uint8Array;
  claims: Claims;
  digests?: Digests;
  /** What a person who verifies it should also know. */
  notes?: string[];
}

/** Of a call's arguments and result, as the receipt states them. */
export interface Digests {
  args?: string | undefined;
  result?: string | undefined;
  /** They are commitments, which only their salts open. */
  areSalted?: boolean;
}

export const NOBULEX_VERSION = "nobulex-receipt-v0.1";

export const FORMATS = {
  flatActa: 'a flat Acta receipt ("v": 2)',
  envelope: 'an Acta envelope ("issuer_id" with "issued_at")',
  nobulex: 'a nobulex receipt ("version")',
  flat: "a flat receipt",
} as const;

export type Format = keyof typeof FORMATS;

/** The order is part of the log's rules. */
export function formatOf(signedFields: JsonObject): Format {
  if (signedFields.v === 2) return "flatActa";
  if ("issuer_id" in signedFields && "issued_at" in signedFields) return "envelope";
  return signedFields.version === NOBULEX_VERSION ? "nobulex" : "flat";
}

/** The members of a signature object that has exactly these, each a string. */
export function readWrapper(
  wrapper: JsonObject,
  keyMember: string,
): { alg: string; sig: string; key: string } {
  const expected = () => `its signature object has exactly "alg", "sig" and "${keyMember}"`;
  const stranger = Object.keys(wrapper).find(
    (name) => name !== "alg" && name !== "sig" && name !== keyMember,
  );
  if (stranger !== undefined) throw rewrapped(`${expected()}, and ${quote(stranger)} is not one of them`);

  const { alg, sig, [keyMember]: key } = wrapper;
  if (typeof alg !== "string" || typeof sig !== "string" || typeof key !== "string") {
    throw new CounterfoilError("malformed", `${expected()}, each a string`);
  }
  return { alg, sig, key };
}

/** The algorithm that a signature's "alg" names. Its length ties a signature to one, so no other name can verify. */
export function algorithmNamed(alg: string) {
  return Object.values(ALGORITHMS).find((each) => each.alg === alg);
}

export function hexBytes(name: string, value: Json | undefined, length: number): Uint8Array {
  const bytes = typeof value === "string" ? hex.decode(value, length) : undefined;
  if (!bytes) throw respelled(`"${name}" must be ${length} bytes in lowercase hex`);
  return bytes;
}

export function base64urlBytes(name: string, value: Json | undefined, length: number): Uint8Array {
  const bytes = typeof value === "string" ? base64url.decode(value, length) : undefined;
  if (!bytes) {
    throw respelled(
      `"${name}" must be ${length} bytes in canonical base64url: ${Math.ceil((length * 4) / 3)} characters, no padding`,
    );
  }
  return bytes;
}

export function rewrapped(reason: string): CounterfoilError {
  return new CounterfoilError("rewrapped_signature", `rewrapped signature: ${reason}`);
}

export function respelled(reason: string): CounterfoilError {
  return new CounterfoilError("respelled_signature", `respelled signature: ${reason}`);
}

export function unsupported(what: string): CounterfoilError {
  return new CounterfoilError("unsupported_format", `unsupported format: ${what}`);
}
