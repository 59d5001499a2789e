import { concat, uint64 } from "../crypto/bytes.js";
import type { Store, Write } from "../store/store.js";
import { decodeIndexes, hashKey } from "./layout.js";

/** The entries whose receipt hashes share a first half. Half a hash can be made to collide, so readers compare. */
export class HashRow {
  readonly key: Uint8Array;
  value: Uint8Array | undefined;

  constructor(half: string) {
    this.key = hashKey(half);
  }

  get indexes(): number[] {
    return decodeIndexes(this.value);
  }

  add(index: number): Write {
    this.value = this.value ? concat([this.value, uint64(index)]) : uint64(index);
    return this;
  }
}

/** Pairs each entry with its row. Entries of one row share the object, and so see each other's additions. */
export async function readHashRows<Entry extends { hash: string }>(
  store: Pick<Store, "get">,
  entries: readonly Entry[],
): Promise<{ entry: Entry; row: HashRow }[]> {
  const rows = new Map<string, HashRow>();
  const paired = entries.map((entry) => {
    const half = entry.hash.slice("sha256:".length, -32);
    let row = rows.get(half);
    if (!row) rows.set(half, (row = new HashRow(half)));
    return { entry, row };
  });
  const values = await store.get(paired.map(({ row }) => row.key));
  paired.forEach(({ row }, i) => (row.value = values[i]));
  return paired;
}
