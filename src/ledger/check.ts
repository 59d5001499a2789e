import { type Failure, failureOf } from "../errors.js";
import { leafHash } from "../merkle/hash.js";
import { readEntry } from "../receipt/entry.js";
import { parseJson } from "../receipt/json.js";
import type { KeyTable } from "../rules/keys.js";
import { checkSignature } from "../rules/registry.js";
import type { NewEntry } from "./log.js";

/** An entry with all the work done that does not depend on its place in the log. */
export interface Checked extends NewEntry {
  /** The key that made the signature, or why none of the `keysTried` did. */
  signature: string | (Failure & { keysTried: number });
}

export interface Refused {
  error: Failure;
}

export function check(bytes: Uint8Array, keys: Pick<KeyTable, "withId">): Checked | Refused {
  let entry;
  try {
    entry = readEntry(parseJson(bytes));
  } catch (error) {
    return { error: failureOf(error) };
  }
  const { leaf, hash, claims } = entry;
  let signature;
  try {
    signature = checkSignature(entry, keys).signedBy;
  } catch (error) {
    if (!("id" in claims.key)) return { error: failureOf(error) };
    // Its key may be registered by an entry that is still on its way into the log.
    signature = { ...failureOf(error), keysTried: keys.withId(claims.key.id).length };
  }
  return { leaf, hash, claims, leafHash: leafHash(leaf), signature };
}
