import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { hex } from "../src/crypto/bytes.js";
import { openLevelStore } from "../src/store/level.js";
import type { Store, Write } from "../src/store/store.js";
import { newStoreUrl } from "./support/engine.js";
import { tempDir } from "./support/ledger.js";
import { range } from "./support/receipts.js";

// What the ledger needs of an engine. `npm test` runs it on LevelDB, and `npm run test:cluster` on PostgreSQL.

async function newStore(): Promise<Store> {
  const url = await newStoreUrl();
  const store = await (url === undefined
    ? openLevelStore(tempDir(), { create: true })
    : (await import("../src/store/postgres.js")).PostgresStore.create(url));
  onTestFinished(() => store.close());
  return store;
}

const EVERYTHING = { from: Uint8Array.of(0), to: Uint8Array.of(255, 255, 255, 255), limit: Infinity };
const spelled = (rows: Uint8Array[][]) => rows.map((row) => row.map((bytes) => hex.encode(bytes)));

test("it agrees with a sorted map on any commits, lookups and scans, also after reopening", async () => {
  const store = await newStore();
  const model = new Map<string, string>();
  // Few and short, so that they collide, and with the bytes that text or signed order would get wrong.
  const key = fc
    .array(fc.constantFrom(0, 0x27, 0x5c, 0x7f, 0x80, 0xff), { minLength: 1, maxLength: 3 })
    .map((bytes) => Uint8Array.from(bytes));
  const step = fc.record({
    writes: fc.array(fc.record({ key, value: fc.option(fc.uint8Array(), { nil: undefined }) }), {
      maxLength: 30,
    }),
    keys: fc.array(key),
    scan: fc.record({ from: key, to: key, limit: fc.constantFrom(0, 1, 5, Infinity) }),
  });
  const rows = () => [...model].sort(([a], [b]) => (a < b ? -1 : 1));

  for (const { writes, keys, scan } of fc.sample(step, 200)) {
    await store.commit(writes);
    for (const { key, value } of writes) {
      if (value) model.set(hex.encode(key), hex.encode(value));
      else model.delete(hex.encode(key));
    }
    const found = await store.get(keys);
    expect(found.map((value) => value && hex.encode(value))).toEqual(
      keys.map((key) => model.get(hex.encode(key))),
    );
    const within = rows().filter(([key]) => key >= hex.encode(scan.from) && key < hex.encode(scan.to));
    expect(spelled(await store.scan(scan))).toEqual(within.slice(0, scan.limit));
  }
  await store.reopen();
  expect(model.size).toBeGreaterThan(100);
  expect(spelled(await store.scan(EVERYTHING))).toEqual(rows());
});

test("a reader sees all of a commit or none of it", async () => {
  const store = await newStore();
  const keys = range(2000).map((i) => Uint8Array.of(i >> 8, i & 255));
  const state = { isWriting: true };
  const writing = (async () => {
    for (const round of range(20))
      await store.commit(keys.map((key) => ({ key, value: Uint8Array.of(round) })));
  })().finally(() => (state.isWriting = false));
  const kinds = new Set<number>();
  while (state.isWriting) kinds.add(new Set((await store.get(keys)).map((value) => value?.[0])).size);
  await writing;
  expect([...kinds]).toEqual([1]);
});

test("it keeps large values whole, and parts of a buffer as those parts", async () => {
  const store = await newStore();
  const whole = Uint8Array.from({ length: 3 << 20 }, (_, i) => (i * i) % 251);
  const writes: Write[] = range(3).map((i) => ({
    key: whole.subarray(i + 1, i + 3),
    value: whole.subarray(i << 20, (i + 1) << 20),
  }));
  await store.commit(writes);
  const found = await store.get(writes.map(({ key }) => key));
  expect(writes.map(({ value }, i) => value && found[i] && Buffer.compare(found[i], value))).toEqual([
    0, 0, 0,
  ]);
  expect(await store.scan({ from: whole.subarray(2, 4), to: whole.subarray(3, 5), limit: 9 })).toHaveLength(
    1,
  );
});

test("once closed, it fails and does not hang", async () => {
  const store = await newStore();
  await store.close();
  await expect(store.get([Uint8Array.of(1)])).rejects.toThrow();
  await expect(store.commit([{ key: Uint8Array.of(1), value: Uint8Array.of(1) }])).rejects.toThrow();
});

test("LevelDB leaves the next opening nothing to replay after much was written", async () => {
  const folder = tempDir();
  const store = await openLevelStore(folder, { create: true });
  const writes = range(100).map((i) => ({ key: Uint8Array.of(i), value: Buffer.alloc(50_000, i) }));
  await store.commit(writes);
  await store.close();
  const logs = readdirSync(folder).filter((name) => name.endsWith(".log"));
  expect(logs.map((name) => statSync(join(folder, name)).size)).toEqual([0]);

  const reopened = await openLevelStore(folder);
  onTestFinished(() => reopened.close());
  const rows = await reopened.scan(EVERYTHING);
  expect(spelled(rows)).toEqual(spelled(writes.map(({ key, value }) => [key, value])));
});
