import * as v from "valibot";
import { base64, hex } from "../crypto/bytes.js";
import { CounterfoilError, present, quote, within } from "../errors.js";
import { pathsOf } from "../merkle/hash.js";
import { checkInclusion } from "../merkle/verify.js";
import { textIn } from "./claims.js";
import { fieldHash, inTreeOrder, SALTED, type SaltedField } from "./commitment.js";
import { type Entry, signedFieldsOf } from "./entry.js";
import { digestOf, isObject, type Json } from "./json.js";
import { Count, readHash, shaped } from "./shape.js";

// One committed field, with the proof that a receipt commits to it, in the form that protect-mcp writes. Its siblings
// are hashes over salts that it does not hold, so they say nothing of the other fields' values.

const Digits = v.pipe(v.string(), v.regex(/^[0-9a-f]{64}$/, "must be 64 lowercase hex digits"));
const Disclosure = v.strictObject({
  parent_receipt_hash: Digits,
  name: v.string(),
  value: v.custom<Json>((value) => value !== undefined),
  salt: v.string(),
  proof: v.strictObject({ index: Count, treeSize: Count, siblings: v.array(Digits) }),
});
export type Disclosure = v.InferOutput<typeof Disclosure>;

/** A field that a receipt is proved to commit to. */
export interface DisclosedField {
  name: string;
  value: Json;
}

/** A receipt may have any fields, but it has a signature. */
export function isDisclosure(value: Json): boolean {
  return isObject(value) && "parent_receipt_hash" in value && "salt" in value && !("signature" in value);
}

export function readDisclosure(value: Json): Disclosure {
  return shaped(Disclosure, value, "the disclosure");
}

/** As a `receipt_hash`. */
export function parentOf(disclosure: Disclosure): string {
  return `sha256:${disclosure.parent_receipt_hash}`;
}

/** Our gateway keeps its parts under several roots. A name has only one, so no other can speak for it. */
const OWN_ROOTS = new Map([
  ["args", "tool_args_hash"],
  ["cwd", "tool_args_hash"],
  ["result", "result_hash"],
  ["policy", "policy_id"],
  ["managed", "policy_id"],
]);

function rootFor({ receipt }: Entry, name: string): { member: string; root: Uint8Array } {
  const fields = signedFieldsOf(receipt);
  const own = fields.commitments === SALTED ? OWN_ROOTS.get(present(name.split(".", 1)[0])) : undefined;
  const member = own ?? "committed_fields_root";
  const stated = textIn(fields[member]) ?? "";
  // A policy's id has its name first.
  const root = hex.decode(
    readHash(stated.slice(stated.lastIndexOf("@") + 1))?.slice("sha256:".length) ?? "",
    32,
  );
  if (root) return { member, root };
  throw new CounterfoilError(
    "bad_disclosure",
    `the receipt has no "${member}" that could hold ${quote(name)}`,
  );
}

/** Whether the receipt is authentic is the caller's question. */
export function checkDisclosure(entry: Entry, disclosure: Disclosure): DisclosedField {
  const { name, value, proof } = disclosure;
  if (parentOf(disclosure) !== entry.hash)
    throw new CounterfoilError("bad_disclosure", `the disclosure of ${quote(name)} is for another receipt`);
  const { member, root } = rootFor(entry, name);
  const path = proof.siblings.map((each) => base64.encode(present(hex.decode(each))));
  within(
    `the receipt's "${member}" does not commit to this ${quote(name)}`,
    () => checkInclusion(fieldHash(disclosure), proof.index, path, { size: proof.treeSize, root }),
    "bad_disclosure",
  );
  return { name, value };
}

/** The fields that have been shown. A receipt that commits to one name twice could tell each reader another story. */
export class ShownFields {
  readonly #digests = new Map<string, string>();

  /** False for a repeat. It throws if that has another value. */
  add(receiptHash: string, { name, value }: DisclosedField): boolean {
    const [key, digest] = [`${receiptHash} ${name}`, digestOf(value)];
    const earlier = this.#digests.get(key);
    if ((earlier ?? digest) !== digest)
      throw new CounterfoilError("bad_disclosure", `the receipt commits to two values of ${quote(name)}`);
    this.#digests.set(key, digest);
    return earlier === undefined;
  }
}

/** `fields` are all of those under one of the entry's roots. Each disclosure is checked before it is given out. */
export function disclosuresOf(
  entry: Entry,
  fields: readonly SaltedField[],
  isWanted: (name: string) => boolean,
): Disclosure[] {
  if (!fields.some(({ name }) => isWanted(name))) return [];
  const leaves = inTreeOrder(fields);
  const pathOf = pathsOf(leaves.map(fieldHash));
  return leaves.flatMap(({ name, value, salt }, index) => {
    if (!isWanted(name)) return [];
    const proof = { index, treeSize: leaves.length, siblings: pathOf(index).map((hash) => hex.encode(hash)) };
    const disclosure = { parent_receipt_hash: entry.hash.slice("sha256:".length), name, value, salt, proof };
    checkDisclosure(entry, disclosure);
    return [disclosure];
  });
}
