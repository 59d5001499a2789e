import * as v from "valibot";
import { base64url } from "../crypto/bytes.js";
import { type Algorithm, algorithmOf } from "../crypto/index.js";
import { CounterfoilError, type ErrorCode, quote } from "../errors.js";
import { parseTime } from "./time.js";

export const HASH_PATTERN = /^sha256:[0-9a-f]{64}$/;

export const Count = v.pipe(v.number(), v.integer(), v.minValue(0), v.maxValue(Number.MAX_SAFE_INTEGER));
export const Hash = v.pipe(v.string(), v.regex(HASH_PATTERN, "must be sha256: and 64 lowercase hex digits"));
export const Time = v.pipe(
  v.string(),
  v.check((text) => parseTime(text) !== undefined, "must be an RFC 3339 time with its zone"),
);

/** Of a key in base64url. Undefined if it is none. */
export function algorithmOfKey(text: string): Algorithm | undefined {
  return algorithmOf(base64url.decode(text) ?? new Uint8Array());
}

export const PublicKey = v.pipe(
  v.string(),
  v.check(
    (text) => algorithmOfKey(text) !== undefined,
    "must be 32 bytes of unpadded base64url, or 1,952 for ML-DSA-65",
  ),
);

/** `value` as the schema's type, or an error that names `what` and the first field at fault. */
export function shaped<S extends v.GenericSchema>(
  schema: S,
  value: unknown,
  what: string,
  code: ErrorCode = "malformed",
): v.InferOutput<S> {
  const result = v.safeParse(schema, value, { abortEarly: true });
  if (result.success) return result.output;
  const [issue] = result.issues;
  const path = v.getDotPath(issue);
  throw new CounterfoilError(code, `${what}${path === null ? "" : `: ${quote(path)}`} ${faultOf(issue)}`);
}

export function faultOf({ kind, expected, input, message }: v.BaseIssue<unknown>): string {
  if (message.startsWith("must")) return message;
  if (kind !== "schema") return `must be ${expected}`;
  if (expected === "never") return "is not a known member";
  return input === undefined ? "is missing" : `must be ${expected}`;
}

/** A hash as a person gives it, with or without its prefix. Undefined for anything else. */
export function readHash(text: string): string | undefined {
  const [, digits] = /^(?:sha256:)?([0-9a-f]{64})$/i.exec(text) ?? [];
  return digits && `sha256:${digits.toLowerCase()}`;
}
