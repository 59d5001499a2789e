import * as v from "valibot";
import { base64url, utf8 } from "../crypto/bytes.js";
import { randomBytes } from "../crypto/index.js";
import { newerFormat, quote } from "../errors.js";
import { hashOf, type JsonObject } from "./json.js";
import { Count, Hash, PublicKey, shaped, Time } from "./shape.js";

// The `ledger.*` entries. Unknown members are refused: one of them might have been a restriction.

/** The version of a log's entry formats and rules, stated in its genesis. */
export const LOG_FORMAT_VERSION = 1;
const ROLES = ["gateway", "approver", "admin"] as const;
export type Role = (typeof ROLES)[number];

export const Label = v.pipe(
  v.string(),
  v.regex(/^\P{Cc}{1,256}$/u, "must be 1 to 256 characters, none a control character"),
);
/** A signer's name is also its default agent pattern, where a star would match anything. */
export const Name = v.pipe(Label, v.excludes("*", 'must not hold a "*"'));

const common = {
  origin: v.string(),
  timestamp: Time,
  sequence: Count,
  previous_receipt_hash: v.nullable(Hash),
};

const Genesis = v.strictObject({
  ...common,
  type: v.literal("ledger.genesis.v1"),
  format_version: v.literal(LOG_FORMAT_VERSION),
  admin_key: PublicKey,
  /** The last checkpoint of the log that this one succeeds. */
  predecessor: v.optional(v.string()),
  /** Those of the logs that the predecessor succeeded in its turn. */
  earlier_origins: v.optional(v.array(v.string())),
});

const KeyAdded = v.strictObject({
  ...common,
  type: v.literal("ledger.key.v1"),
  action: v.literal("add"),
  public_key: PublicKey,
  algorithm: v.picklist(["Ed25519", "ML-DSA-65"]),
  /** An ML-DSA-65 key that must sign each of its receipts too. */
  companion_key: v.optional(PublicKey),
  role: v.picklist(ROLES),
  name: Name,
  key_id: v.optional(Label),
  agents: v.optional(v.pipe(v.array(Label), v.minLength(1, "must not be empty"))),
  valid_from: v.optional(Time),
  valid_until: v.optional(Time),
});

const KeyRevoked = v.strictObject({
  ...common,
  type: v.literal("ledger.key.v1"),
  action: v.literal("revoke"),
  public_key: PublicKey,
});

const ReaderAdded = v.strictObject({
  ...common,
  type: v.literal("ledger.reader.v1"),
  action: v.literal("add"),
  name: Name,
  token_hash: Hash,
  expires_at: v.optional(Time),
});

const ReaderRevoked = v.strictObject({
  ...common,
  type: v.literal("ledger.reader.v1"),
  action: v.literal("revoke"),
  name: Name,
});

const Control = v.variant("type", [
  Genesis,
  v.variant("action", [KeyAdded, KeyRevoked]),
  v.variant("action", [ReaderAdded, ReaderRevoked]),
]);

export type Control = v.InferOutput<typeof Control>;
export type KeyAdded = v.InferOutput<typeof KeyAdded>;
export type ReaderChange = v.InferOutput<typeof ReaderAdded | typeof ReaderRevoked>;

type WithoutCommon<T> = T extends unknown ? Omit<T, keyof typeof common> : never;
/** What an admin decides; the origin, time and link are added at signing. */
export type Change = WithoutCommon<Control>;

/** The newest entry of a chain, which the next one must follow. */
export interface ChainHead {
  sequence: number;
  receipt_hash: string;
}

/** A log's own origin, then those of the logs that it succeeds. */
export function originsOf(genesis: v.InferOutput<typeof Genesis>): string[] {
  // A checkpoint's first line is its origin.
  return [genesis.origin, ...(genesis.predecessor?.split("\n", 1) ?? []), ...(genesis.earlier_origins ?? [])];
}

export function isControlType(type: string): boolean {
  return type.startsWith("ledger.");
}

export function readControl(type: string, receipt: JsonObject): Control {
  const fields = { ...receipt };
  delete fields.signature;
  const version = fields.format_version;
  if (type === "ledger.genesis.v1" && typeof version === "number" && version > LOG_FORMAT_VERSION) {
    throw newerFormat("the log", version, LOG_FORMAT_VERSION);
  }
  return shaped(Control, fields, `the control entry ${quote(type)}`);
}

/** The log holds only the hash. With 256 random bits in the token, it needs no salt. */
export function newReaderToken(): { token: string; hash: string } {
  const token = `cfr_${base64url.encode(randomBytes(32))}`;
  return { token, hash: tokenHash(token) };
}

export function tokenHash(token: string): string {
  return hashOf(utf8(token));
}
