import crc32c from "crc-32/crc32c.js";
import { readUint64 } from "../crypto/bytes.js";
import { CounterfoilError } from "../errors.js";
import type { Reads, Write } from "./store.js";

// LevelDB returns damaged bytes as data. A row that no signed tree vouches for therefore ends in a checksum.

const SEAL_BYTES = 4;

/** It covers the key too, so that a row cannot turn up under another. */
export function checksumOf(key: Uint8Array, value: Uint8Array): number {
  return crc32c.buf(value, crc32c.buf(key)) >>> 0;
}

export function sealed({ key, value }: Write): Write {
  if (!value) return { key, value };
  const row = Buffer.allocUnsafe(value.length + SEAL_BYTES);
  row.set(value);
  row.writeUInt32BE(checksumOf(key, value), value.length);
  return { key, value: row };
}

/** For ranges in which every row is sealed. */
export function unsealing(store: Reads): Reads {
  return {
    async get(keys) {
      const rows = await store.get(keys);
      return keys.map((key, i) => rows[i] && unsealed(key, rows[i]));
    },
    scan: async (range) => (await store.scan(range)).map(([key, row]) => [key, unsealed(key, row)]),
  };
}

function unsealed(key: Uint8Array, row: Uint8Array): Uint8Array {
  const value = row.subarray(0, -SEAL_BYTES);
  if (row.length >= SEAL_BYTES && readUint64(row.subarray(-SEAL_BYTES)) === checksumOf(key, value))
    return value;
  throw new CounterfoilError("damaged", "a row of an index fails its checksum");
}
