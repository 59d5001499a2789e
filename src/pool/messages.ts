import { concat } from "../crypto/bytes.js";
import { HASH_BYTES } from "../merkle/hash.js";
import type { Claims } from "../receipt/claims.js";
import type { Checked, Refused } from "../rules/check.js";
import type { KeyTable } from "../rules/keys.js";

// What passes between threads. Cloning a view copies the whole buffer under it, so each message
// gathers its bytes into one buffer of its own, which is handed over without a copy.

export interface Job {
  newKeys: KeyTable["ids"];
  bytes: Uint8Array<ArrayBuffer>;
  lengths: number[];
}

export interface Results {
  /** For each checked entry, its leaf hash and then its leaf. */
  bytes: Uint8Array<ArrayBuffer>;
  /** The JSON of a list of rows and refusals. Claims are plain JSON. */
  items: string;
}

type Row = [leafLength: number, hash: string, signature: Checked["signature"], claims: Claims];

export function packJob(items: readonly Uint8Array[], newKeys: Job["newKeys"]): Job {
  return { newKeys, bytes: concat(items), lengths: items.map((item) => item.length) };
}

export function unpackJob({ bytes, lengths }: Job): Uint8Array[] {
  return lengths.map(cursor(bytes));
}

export function packResults(results: readonly (Checked | Refused)[]): Results {
  const parts: Uint8Array[] = [];
  const items = results.map((result): Row | Refused => {
    if ("error" in result) return result;
    const { leafHash, leaf, hash, claims, signature } = result;
    parts.push(leafHash, leaf);
    return [leaf.length, hash, signature, claims];
  });
  return { bytes: concat(parts), items: JSON.stringify(items) };
}

export function unpackResults({ bytes, items }: Results): (Checked | Refused)[] {
  const take = cursor(bytes);
  return (JSON.parse(items) as (Row | Refused)[]).map((item) => {
    if (!Array.isArray(item)) return item;
    const [length, hash, signature, claims] = item;
    return { leafHash: take(HASH_BYTES), leaf: take(length), hash, claims, signature };
  });
}

function cursor(bytes: Uint8Array): (length: number) => Uint8Array {
  let offset = 0;
  return (length) => bytes.subarray(offset, (offset += length));
}
