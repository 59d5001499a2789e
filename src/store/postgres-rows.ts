import type { Reads, Write } from "./store.js";

// The ordered key-value store, as one table.

/** With `values`, the text is one statement, and is prepared. */
export type Query = <Row = unknown>(text: string, values?: unknown[]) => Promise<Row[]>;

export const CREATE_ROWS = `
  CREATE TABLE counterfoil_rows (key bytea PRIMARY KEY, value bytea NOT NULL);
  DO $$ BEGIN
    ALTER TABLE counterfoil_rows ALTER value SET COMPRESSION lz4;
  EXCEPTION WHEN feature_not_supported THEN END $$`;

export function readsOf(query: Query): Reads {
  return {
    async get(keys) {
      const found = await query<{ place: number; value: Buffer }>(
        `SELECT place::int, value FROM unnest($1::bytea[]) WITH ORDINALITY AS wanted(key, place),
          LATERAL (SELECT value FROM counterfoil_rows WHERE key = wanted.key LIMIT 1) AS found`,
        [arrayOf(keys)],
      );
      const values = new Array<Uint8Array | undefined>(keys.length).fill(undefined);
      for (const { place, value } of found) values[place - 1] = value;
      return values;
    },

    async scan({ from, to, limit }) {
      const rows = await query<{ key: Buffer; value: Buffer }>(
        "SELECT key, value FROM counterfoil_rows WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3",
        [from, to, Number.isFinite(limit) ? limit : null],
      );
      return rows.map(({ key, value }) => [key, value]);
    },
  };
}

export async function write(query: Query, writes: Iterable<Write>): Promise<void> {
  // One statement cannot change a row twice, so the last write of each key stands for all.
  const last = new Map<string, Write>();
  for (const each of writes) {
    const { buffer, byteOffset, length } = each.key;
    last.set(Buffer.from(buffer, byteOffset, length).toString("latin1"), each);
  }
  const [keys, values, deleted]: [Uint8Array[], Uint8Array[], Uint8Array[]] = [[], [], []];
  for (const { key, value } of last.values()) {
    (value ? keys : deleted).push(key);
    if (value) values.push(value);
  }
  await query(
    `WITH deleted AS (DELETE FROM counterfoil_rows WHERE key = ANY($3::bytea[]))
      INSERT INTO counterfoil_rows SELECT * FROM unnest($1::bytea[], $2::bytea[])
      ON CONFLICT (key) DO UPDATE SET value = excluded.value`,
    [keys, values, deleted].map(arrayOf),
  );
}

const BYTEA_OID = 17;

/** A bytea[] in binary form. The driver would spell an array out in hex, at several times the cost. */
function arrayOf(items: readonly Uint8Array[]): Buffer {
  // Dimensions, whether any is null, the type, the length, the first subscript.
  const header = [1, 0, BYTEA_OID, items.length, 1];
  const array = Buffer.allocUnsafe(items.reduce((sum, { length }) => sum + 4 + length, 4 * header.length));
  let at = 0;
  for (const number of header) at = array.writeInt32BE(number, at);
  for (const item of items) {
    at = array.writeInt32BE(item.length, at);
    array.set(item, at);
    at += item.length;
  }
  return array;
}
