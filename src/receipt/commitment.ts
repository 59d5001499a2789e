import { base64url, hex, utf8 } from "../crypto/bytes.js";
import { randomBytes } from "../crypto/index.js";
import { CounterfoilError, quote } from "../errors.js";
import { leafHash, rootOf } from "../merkle/hash.js";
import { canonical, isObject, type Json, toJson } from "./json.js";

// Salted commitments, as in the commitment mode of draft-farley-acta-signed-receipts: a Merkle tree with one leaf for
// each field. The root hides every value, however guessable, and one field can be shown without the others.

/** A receipt whose hashes are such roots says so in its `commitments` member. */
export const SALTED = "salted-fields-v1";
const SALT_BYTES = 16;
/** A field costs many times what its bytes do, and an object with more is a table, not a form. */
const MAX_FIELDS = 256;

/** What is committed to, by names that hold no dot. */
export type Parts = Readonly<Record<string, Json | undefined>>;
/** By field name, in base64url. */
export type Salts = Readonly<Record<string, string>>;

/** Each member of an object is a field, as "args.amount". Any other part, and an empty or a wide object, is one field. */
function membersOf(parts: Parts): [name: string, value: Json][] {
  return Object.entries(parts).flatMap(([part, value]): [string, Json][] => {
    if (value === undefined) return [];
    const members = isObject(value) ? Object.entries(value) : [];
    return members.length === 0 || members.length > MAX_FIELDS
      ? [[part, value]]
      : members.map(([name, each]) => [`${part}.${name}`, each]);
  });
}

function newSalt(): string {
  return base64url.encode(randomBytes(SALT_BYTES));
}

export function newSalts(parts: Parts): Salts {
  return Object.fromEntries(membersOf(parts).map(([name]) => [name, newSalt()]));
}

/** Whoever has it can show it, or confirm it. Keep it as private as its value. */
export interface SaltedField {
  name: string;
  salt: string;
  value: Json;
}

export function saltedFields(parts: Parts, salts: Salts): SaltedField[] {
  return membersOf(parts).map(([name, value]) => {
    const salt = salts[name];
    if (salt === undefined) throw new CounterfoilError("malformed", `the field ${quote(name)} has no salt`);
    return { name, salt, value };
  });
}

export function fieldHash({ name, salt, value }: SaltedField): Uint8Array {
  return leafHash(utf8(canonical({ name, salt, value })));
}

/** As the leaves stand. Hex sorts as the UTF-8 bytes do, which JavaScript's own order of strings does not. */
export function inTreeOrder(fields: readonly SaltedField[]): SaltedField[] {
  const keyed = fields.map((field) => ({ field, order: hex.encode(utf8(field.name)) }));
  return keyed.sort((a, b) => (a.order < b.order ? -1 : 1)).map(({ field }) => field);
}

/** In bare hex, as `committed_fields_root` has it. */
function rootOfFields(fields: readonly SaltedField[]): string {
  return hex.encode(rootOf(inTreeOrder(fields).map(fieldHash)));
}

export function fieldsRoot(parts: Parts, salts: Salts): string {
  return rootOfFields(saltedFields(parts, salts));
}

/** Commits to each member of `values`. Put `root` in a receipt as `committed_fields_root`, and keep `fields`. */
export function commitFields(values: object): { root: string; fields: SaltedField[] } {
  const json = toJson(values);
  if (!isObject(json) || Object.keys(json).length === 0)
    throw new CounterfoilError("usage", "the fields to commit to must be an object with a member");
  const fields = Object.entries(json).map(([name, value]) => ({ name, salt: newSalt(), value }));
  return { root: rootOfFields(fields), fields };
}

/** The same, spelled as a hash, for `tool_args_hash` and `result_hash`. */
export function saltedHash(parts: Parts, salts: Salts): string {
  return `sha256:${fieldsRoot(parts, salts)}`;
}
