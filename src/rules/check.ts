import { CounterfoilError, type Failure, failureOf } from "../errors.js";
import { leafHash } from "../merkle/hash.js";
import { type Entry, readEntry } from "../receipt/entry.js";
import { parseJson } from "../receipt/json.js";
import type { KeyTable } from "./keys.js";
import { checkSignature } from "./registry.js";

// The part of admission that does not depend on an entry's place in the log, and so can run on any thread.

export interface Hashed extends Pick<Entry, "leaf" | "hash" | "claims"> {
  leafHash: Uint8Array;
}

export interface Checked extends Hashed {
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

/** The key that signed, now that `keys` has all that came before. It verifies again only if the id gained a key. */
export function signerOf({ signature, claims: { key }, leaf }: Checked, keys: Keys): string {
  if (typeof signature === "string") return signature;
  if ("id" in key && keys.withId(key.id).length > signature.keysTried)
    return checkSignature(readEntry(parseJson(leaf)), keys).signedBy;
  throw new CounterfoilError(signature.code, signature.message);
}

function parse(text: Uint8Array): (Entry & Hashed) | Refused {
  try {
    const entry = readEntry(parseJson(text));
    return Object.assign(entry, { leafHash: leafHash(entry.leaf) });
  } catch (error) {
    return { error: failureOf(error) };
  }
}

function verify(entry: Entry & Hashed, keys: Keys): Checked | Refused {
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
