import { concat } from "../crypto/bytes.js";
import { HASH_BYTES } from "../merkle/hash.js";
import type { Claims } from "../receipt/entry.js";
import type { KeyTable } from "../rules/keys.js";
import type { Checked, Refused } from "./check.js";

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
  items: (Row | Refused)[];
}

/** A list of plain values crosses in a fraction of the time that nested objects take. */
type Row = [
  leafLength: number,
  hash: string,
  signature: Checked["signature"],
  type: string,
  keyId: string | undefined,
  agent: Claims["agent"],
  approver: Claims["approver"],
  time: Claims["time"],
  control: Claims["control"],
];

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
    const { type, key, agent, approver, time, control } = claims;
    parts.push(leafHash, leaf);
    return [
      leaf.length,
      hash,
      signature,
      type,
      "id" in key ? key.id : undefined,
      agent,
      approver,
      time,
      control,
    ];
  });
  return { bytes: concat(parts), items };
}

export function unpackResults({ bytes, items }: Results): (Checked | Refused)[] {
  const take = cursor(bytes);
  return items.map((item) => {
    if (!Array.isArray(item)) return item;
    const [length, hash, signature, type, id, agent, approver, time, control] = item;
    // An entry that carries its key gets this far only if that key made the signature.
    const key = id === undefined ? { publicKey: signature as string } : { id };
    const claims = { type, key, agent, approver, time, control };
    return { leafHash: take(HASH_BYTES), leaf: take(length), hash, claims, signature };
  });
}

function cursor(bytes: Uint8Array): (length: number) => Uint8Array {
  let offset = 0;
  return (length) => bytes.subarray(offset, (offset += length));
}
