import { type Failure, failureOf } from "../errors.js";
import { leafHash } from "../merkle/hash.js";
import { type Entry, readEntry } from "../receipt/entry.js";
import { parseJson } from "../receipt/json.js";
import type { KeyTable } from "../rules/keys.js";
import { checkSignature } from "../rules/registry.js";
import type { NewEntry } from "./derived.js";

/** An entry with all the work done that does not depend on its place in the log. */
export interface Checked extends NewEntry {
  /** The key that made the signature, or why none of the `keysTried` did. */
  signature: string | (Failure & { keysTried: number });
}

export interface Refused {
  error: Failure;
}

type Keys = Pick<KeyTable, "withId">;

/** All are parsed before any is verified: taking turns, the two evict each other from the CPU's caches. */
export function check(texts: readonly Uint8Array[], keys: Keys): (Checked | Refused)[] {
  return texts.map(parse).map((entry) => ("error" in entry ? entry : verify(entry, keys)));
}

function parse(text: Uint8Array): (Entry & { leafHash: Uint8Array }) | Refused {
  try {
    const entry = readEntry(parseJson(text));
    return Object.assign(entry, { leafHash: leafHash(entry.leaf) });
  } catch (error) {
    return { error: failureOf(error) };
  }
}

function verify(entry: Entry & { leafHash: Uint8Array }, keys: Keys): Checked | Refused {
  const { leaf, hash, claims, leafHash } = entry;
  let signature;
  try {
    signature = checkSignature(entry, keys).signedBy;
  } catch (error) {
    if (!("id" in claims.key)) return { error: failureOf(error) };
    // Its key may be registered by an entry that is still on its way into the log.
    signature = { ...failureOf(error), keysTried: keys.withId(claims.key.id).length };
  }
  return { leaf, hash, claims, leafHash, signature };
}
