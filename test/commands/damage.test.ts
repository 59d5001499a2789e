import { cpSync, existsSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { failureOf } from "../../src/errors.js";
import { digest } from "../../src/index.js";
import * as layout from "../../src/ledger/layout.js";
import type { LogParts } from "../../src/ledger/log.js";
import { pathsIn } from "../../src/ledger/paths.js";
import { withStoppedCopy, writeBackup } from "../../src/recovery/backup.js";
import { fsck } from "../../src/recovery/fsck.js";
import { openLedger } from "../../src/server/index.js";
import { checkTable } from "../../src/store/level-table.js";
import type { Write } from "../../src/store/store.js";
import { copyOf, dataFile, dataFiles, flipBit, grow, offline, QUIET, replace } from "../support/folder.js";
import { newFolder, startLedger } from "../support/ledger.js";
import { bytesOf, chainOf, range, revokeKey, testKey } from "../support/receipts.js";
import { until } from "../support/witness.js";
import { has, workIn } from "../support/work.js";

const gateway = testKey("gateway");
const [TABLE, WRITE_AHEAD] = [/\.ldb$/, /\.log$/];

/** Reopening moves the entries from the write-ahead file to a table. */
async function inTables(count: number): Promise<string> {
  const dir = await newFolder();
  await grow(dir, count);
  await offline(dir, () => Promise.resolve());
  return dir;
}

/** A change that LevelDB's own checksums do not show, as after a compaction. */
async function alter(
  { store }: LogParts,
  key: Uint8Array,
  change: (value: Buffer) => Write["value"],
): Promise<void> {
  const [value] = await store.get([key]);
  await store.commit([{ key, value: change(Buffer.from(value ?? [])) }]);
}

const swapping = (from: string, to: string) => (value: Buffer) =>
  Buffer.from(value.toString("latin1").replace(from, to), "latin1");
const problemsOf = async (dir: string) => (await fsck(dir, QUIET)).problems.map(({ message }) => message);

test("every flipped bit of a table fails its check, but for the footer's padding", async () => {
  const table = dataFile(await inTables(12), TABLE);
  const { size } = statSync(table);
  const passes = async () => {
    for (const steps = checkTable(table); !(await steps.next()).done;);
    return true;
  };
  expect(await passes()).toBe(true);
  const unnoticed = [];
  // All of the indexes at its end, and a sample of the rest.
  for (const byte of range(size).filter((each) => each % 37 === 0 || each > size - 200)) {
    const where = (byte + ((byte % 8) + 0.5) / 8) / size;
    flipBit(table, where);
    const outcome = await passes().catch((error: unknown) => failureOf(error).code);
    if (outcome !== "damaged") unnoticed.push(size - byte);
    flipBit(table, where);
  }
  // The last byte before the padding can be made to run on into it, which gives the same number.
  expect(unnoticed.filter((fromEnd) => fromEnd <= 8 || fromEnd > 43)).toEqual([]);
});

describe("a damaged folder is refused, with every file as it was found", () => {
  const cut = (path: string, by: number) => truncateSync(path, statSync(path).size - by);
  test.each<[string, (dir: string) => void, RegExp]>([
    [
      "a flipped bit in a table",
      (dir) => flipBit(dataFile(dir, TABLE), 0.5),
      /\.ldb is damaged: the block at byte \d+.*fsck/,
    ],
    ["a table cut short", (dir) => cut(dataFile(dir, TABLE), 1), /\.ldb is damaged/],
    ["a table gone", (dir) => rmSync(dataFile(dir, TABLE)), /missing files.*data\/\d+\.ldb/],
    [
      "a flipped bit in the write-ahead file",
      (dir) => flipBit(dataFile(dir, WRITE_AHEAD), 0.9),
      /behind last-checkpoint/,
    ],
    ["that file cut short", (dir) => cut(dataFile(dir, WRITE_AHEAD), 1), /behind last-checkpoint/],
    ["that file gone", (dir) => rmSync(dataFile(dir, WRITE_AHEAD)), /behind last-checkpoint/],
    ["a flipped bit in the manifest", (dir) => flipBit(dataFile(dir, /^MANIFEST/), 0.5), /cannot open.*fsck/],
    ["the manifest cut short", (dir) => cut(dataFile(dir, /^MANIFEST/), 1), /fsck|behind/],
    ["CURRENT gone", (dir) => rmSync(dataFile(dir, /^CURRENT/)), /no CURRENT file.*fsck/],
  ])("%s", async (_, damage, reason) => {
    const dir = await newFolder();
    await grow(dir, 30);
    await grow(dir, 5);
    damage(dir);
    const found = dataFiles(dir);
    await expect(openLedger(dir)).rejects.toThrow(reason);
    expect(await problemsOf(dir)).not.toEqual([]);
    expect(dataFiles(dir)).toEqual(found);
  });

  test("a flipped bit that makes LevelDB drop a revocation and keep what came later", async () => {
    const { dir, client, admin, ledger, stop } = await startLedger({ gateways: [gateway, testKey("thief")] });
    const chain = (await chainOf(gateway, 200)).map(bytesOf);
    for (const receipt of chain.splice(0, 100)) await ledger.append([receipt]);
    await client.administer(revokeKey(testKey("thief")), admin);
    for (const receipt of chain) await ledger.append([receipt]);
    await stop();

    const bytes = readFileSync(dataFile(dir, WRITE_AHEAD));
    bytes.write("s", bytes.indexOf('revoke"'));
    writeFileSync(dataFile(dir, WRITE_AHEAD), bytes);
    const found = dataFiles(dir);
    await expect(openLedger(dir)).rejects.toThrow(/lost the commit that began at entry 104/);
    expect(dataFiles(dir)).toEqual(found);
  });
});

test("what a crash leaves is no damage: an unfinished table, a torn last write, a copy", async () => {
  const dir = await inTables(3);
  const { data } = pathsIn(dir);
  writeFileSync(join(data, "000999.ldb"), "half a table");
  writeFileSync(dataFile(dir, WRITE_AHEAD), "half a write", { flag: "a" });
  cpSync(copyOf(data), join(data, "copy-abcdef"), { recursive: true });
  expect(await problemsOf(dir)).toEqual([]);
  expect((await startLedger({ dir })).ledger.reads.head.size).toBe(6);
  expect(existsSync(join(data, "copy-abcdef"))).toBe(false);
});

describe("a running ledger", () => {
  async function running(upkeepTiming = {}) {
    const dir = await inTables(1030);
    let parts!: LogParts;
    const started = await startLedger({ dir, upkeepTiming, wrap: (given) => ((parts = given), {}) });
    const hash = digest(JSON.parse(Buffer.from((await started.ledger.reads.entry(300)).leaf).toString()));
    return { ...started, parts, hash };
  }

  test.each<[string, (hash: string) => Uint8Array, (value: Buffer) => Buffer, (hash: string) => string]>([
    ["an entry", () => layout.runKey(303), swapping("refund", "lookup"), () => "/tile/entries/001"],
    ["a tile", () => layout.tileKey(0, 2), (value) => value.fill(7, 0, 1).fill(7, 1, 2), () => "/tile/0/002"],
    [
      "a logging time",
      () => layout.runKey(303),
      (value) => value.fill(0, 2, 4),
      () => "/v1/logged-times?from=303&to=304",
    ],
    ["a row of an index", layout.factKey, swapping("gateway", "getaway"), (hash) => `/v1/receipts/${hash}`],
  ])("does not serve %s that has changed, and stops writing", async (_, key, change, path) => {
    const { parts, hash, get, ledger } = await running();
    await alter(parts, key(hash), change);
    expect(await (await get(path(hash))).json()).toMatchObject({ error: { code: "damaged" } });
    expect(ledger.halt?.code).toBe("halted");
  });

  test("finds a flipped bit by its scrub, serves only what the tree vouches for, and remembers", async () => {
    const { dir, hash, get, post, notices, ledger, stop } = await running({ scrub: 1 });
    await until(() => expect(ledger.health.scrubbedAt).toBeGreaterThan(0));
    expect(notices).toEqual([]);
    // In the filter, where it could only ever make a key seem absent.
    const table = dataFile(dir, TABLE);
    const where = (readFileSync(table).lastIndexOf("filter.leveldb") - 400) / statSync(table).size;
    flipBit(table, where);
    await until(() => expect(notices).toEqual([has(/stopped writing.*\.ldb is damaged.*fsck/)]));

    const paths = [
      "/readyz",
      `/v1/receipts/${hash}`,
      "/v1/receipts?tool=refund",
      "/v1/findings",
      "/tile/entries/000",
      "/v1/proofs/inclusion?index=5",
    ];
    expect(await Promise.all(paths.map(async (path) => (await get(path)).status))).toEqual([
      503, 500, 500, 500, 200, 200,
    ]);
    expect((await post(bytesOf(await chainOf(gateway, 1)))).status).toBe(503);
    await stop();

    flipBit(table, where);
    await expect(openLedger(dir)).rejects.toThrow(/found damage when it last ran.*fsck/);
    expect(await problemsOf(dir)).toEqual([]);
    await (await openLedger(dir)).close();
  });

  test("finds by its scrub a row that has vanished", async () => {
    const { parts, hash, notices } = await running({ scrub: 1 });
    await alter(parts, layout.factKey(hash), () => undefined);
    await until(() => expect(notices).toEqual([has("the hash index has lost entry 300")]));
  });
});

describe("fsck", () => {
  const everything = (dir: string) =>
    offline(dir, async ({ store }) =>
      Buffer.concat(
        (await store.scan({ from: Buffer.of(0), to: Buffer.of(255), limit: Infinity })).flat(),
      ).toString("base64"),
    );

  test("finds derived data that is missing, changed or left over, and --reindex makes it as it was", async () => {
    const sound = await inTables(1100);
    const before = await everything(sound);
    for (const [key, change] of [
      [layout.blockKey(layout.postingsPrefix("tool", "refund"), 0), () => undefined],
      [layout.tileKey(0, 1), (value: Buffer) => value.fill(0, 0, 4)],
      [layout.rulingKey(7), () => Buffer.from("{}")],
    ] as const) {
      const dir = copyOf(sound);
      await offline(dir, (parts) => alter(parts, key, change));
      const found = dataFiles(dir);
      const { problems, kept = "" } = await fsck(dir, { ...QUIET, reindex: true });
      expect(problems).toMatchObject([{ message: has("not those that the entries give") }]);
      expect(await everything(dir)).toBe(before);
      replace(pathsIn(dir).data, kept);
      expect(dataFiles(dir)).toEqual(found);
    }
  });

  test("mends a lost CURRENT, a damaged checkpoint and a damaged logging time", async () => {
    const dir = await inTables(40);
    await offline(dir, async (parts) => {
      await alter(parts, layout.runKey(31), (value) => value.fill(0, 2, 4));
      await alter(parts, layout.checkpointKey(43), swapping("43", "42"));
    });
    rmSync(dataFile(dir, /^CURRENT/));
    expect((await fsck(dir, { ...QUIET, reindex: true })).problems).toMatchObject(
      ["no CURRENT", "the data is damaged", "logging times of 16 entries"].map((text) => ({
        message: has(text),
      })),
    );
    const { reads } = (await startLedger({ dir })).ledger;
    expect([reads.head.size, (await reads.entry(31)).loggedAt]).toEqual([
      43,
      (await reads.entry(15)).loggedAt,
    ]);
  });

  test("names a damaged entry, and mends it only from a backup, which may be older than the log", async () => {
    const dir = await inTables(40);
    const { cli, cwd } = workIn();
    await withStoppedCopy(pathsIn(dir), readFileSync(pathsIn(dir).trust, "utf8"), (copy) =>
      writeBackup(copy, join(cwd, "backup.gz"), QUIET.onProgress),
    );
    await grow(dir, 10);
    expect(await cli(`fsck --dir ${dir}`)).toMatchObject({ code: 0, stdout: has(/54 entries.*sound/) });
    const before = await everything(dir);
    await offline(dir, (parts) => alter(parts, layout.runKey(31), swapping("refund", "lookup")));

    expect(await cli(`fsck --dir ${dir} --reindex`)).toMatchObject({
      code: 1,
      stdout: has(/entry 16 is damaged.*--backup FILE/s),
    });
    expect(await cli(`fsck --dir ${dir} --reindex --backup backup.gz`)).toMatchObject({
      code: 0,
      stdout: has(/Rebuilt.*54 entries/),
    });
    expect(await everything(dir)).toBe(before);
  });

  test("refuses a running ledger, which keeps its lock, and one with another history", async () => {
    const dir = await newFolder();
    const twin = copyOf(dir);
    await grow(twin, 5);
    const { stop } = await startLedger({ dir, gateways: [testKey("other")] });
    await expect(fsck(dir, QUIET)).rejects.toThrow("in use");
    expect(await workIn().cli(`fsck --reindex --dir ${dir}`)).toMatchObject({
      code: 2,
      stderr: has("in use"),
    });
    await stop();
    replace(pathsIn(dir).data, pathsIn(twin).data);
    expect(await fsck(dir, { ...QUIET, reindex: true })).toMatchObject({
      problems: [{ message: has("differs from") }],
      kept: undefined,
    });
  });
});
