import { base64url, hex, utf8 } from "../crypto/bytes.js";
import { randomBytes } from "../crypto/index.js";
import { CounterfoilError, quote } from "../errors.js";
import { leafHash, rootOf } from "../merkle/hash.js";
import { canonical, isObject, type Json } from "./json.js";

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
function fieldsOf(parts: Parts): [name: string, value: Json][] {
  return Object.entries(parts).flatMap(([part, value]): [string, Json][] => {
    if (value === undefined) return [];
    const members = isObject(value) ? Object.entries(value) : [];
    return members.length === 0 || members.length > MAX_FIELDS
      ? [[part, value]]
      : members.map(([name, each]) => [`${part}.${name}`, each]);
  });
}

export function newSalts(parts: Parts): Salts {
  return Object.fromEntries(
    fieldsOf(parts).map(([name]) => [name, base64url.encode(randomBytes(SALT_BYTES))]),
  );
}

/** In bare hex, as `committed_fields_root` has it. */
export function fieldsRoot(parts: Parts, salts: Salts): string {
  const leaves = fieldsOf(parts).map(([name, value]) => {
    const salt = salts[name];
    if (salt === undefined) throw new CounterfoilError("malformed", `the field ${quote(name)} has no salt`);
    // Hex sorts as the UTF-8 bytes do, which JavaScript's own order of strings does not.
    return { order: hex.encode(utf8(name)), hash: leafHash(utf8(canonical({ name, salt, value }))) };
  });
  return hex.encode(rootOf(leaves.sort((a, b) => (a.order < b.order ? -1 : 1)).map(({ hash }) => hash)));
}

/** The same, spelled as a hash, for `tool_args_hash` and `result_hash`. */
export function saltedHash(parts: Parts, salts: Salts): string {
  return `sha256:${fieldsRoot(parts, salts)}`;
}
