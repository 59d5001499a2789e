import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { checkHashes } from "../src/audit/replay.js";
import type { LogSource } from "../src/audit/served-tree.js";
import { type SignedHead, signCheckpoint, unverifiedHead } from "../src/checkpoint/checkpoint.js";
import { utf8 } from "../src/crypto/bytes.js";
import { leafHash } from "../src/merkle/hash.js";
import { joinEntries, LEVELS, parseTilePath, TILE_WIDTH, tileFile, tileWidth } from "../src/merkle/tile.js";
import { Tree } from "../src/merkle/tree.js";
import { openFolder } from "../src/publish/folder.js";
import { Publisher, type Site } from "../src/publish/publisher.js";
import { tempDir } from "./support/ledger.js";
import { at, range, testKey } from "./support/receipts.js";

const leaves = range(70_000).map((i) => utf8(`entry ${i}`));
const tree = Tree.empty();
beforeAll(() => leaves.forEach((leaf) => tree.append(leafHash(leaf))));

const source: LogSource = {
  async read(path) {
    const [, level = "", rest = ""] = /^tile\/(\w+)\/(.*)$/.exec(path) ?? [];
    const { index = 0, width = 0 } = parseTilePath(rest) ?? {};
    if (level === "entries") return joinEntries(leaves.slice(index * TILE_WIDTH, index * TILE_WIDTH + width));
    return (await tree.tile(Number(level), index)).hashes(width);
  },
};
const headAt = async (size: number) =>
  signCheckpoint("log.example", { size, root: await tree.rootAt(size) }, 1, testKey("log"));

function publish(site: Site, head: SignedHead, withEntries: boolean, from = source) {
  const accept = (note: string) => Promise.resolve({ ...unverifiedHead(note), time: 1 });
  const onWarning = (message: string) => expect.fail(message);
  return new Publisher({
    source: from,
    site,
    withEntries,
    accept,
    onProgress: () => undefined,
    onWarning,
  }).publish(head);
}

/** It fails every write once `writes.left` is used up. */
function inMemory() {
  const [files, writes] = [new Map<string, Uint8Array>(), { left: Infinity }];
  const site: Site = {
    read: (path) => Promise.resolve(files.get(path)),
    async write(path, content) {
      // Later ones overtake earlier ones, as requests do.
      for (let turns = at([...content], -1) % 7; turns > 0; turns--) await Promise.resolve();
      if (writes.left-- <= 0) throw new Error("cut off");
      files.set(path, content);
    },
    readCheckpoint: async () => {
      const bytes = await site.read("checkpoint");
      return bytes && { bytes, version: "" };
    },
    replaceCheckpoint: (content) => site.write("checkpoint", content).then(() => true),
    remove(folder) {
      for (const path of files.keys()) if (path.startsWith(`${folder}/`)) files.delete(path);
      return Promise.resolve();
    },
  };
  return { site, files, writes };
}

/** What c2sp.org/tlog-tiles asks of a log of this size. */
function filesOf(size: number, withEntries: boolean): string[] {
  const tiles = LEVELS.flatMap((level) =>
    range(Math.ceil(Math.floor(size / TILE_WIDTH ** level) / TILE_WIDTH)).flatMap((index) => {
      const place = { index, width: tileWidth(size, level, index) };
      return [tileFile(level, place), ...(level === 0 && withEntries ? [tileFile("entries", place)] : [])];
    }),
  );
  return ["checkpoint", ...tiles].sort();
}

test.each([true, false])(
  "at each size the copy has just that tree's files, with entries: %s",
  async (withEntries) => {
    const { site, files } = inMemory();
    for (const size of [1, 255, 256, 257, 512, 16_384, 16_385, 65_535, 65_536, 65_537, 70_000]) {
      const head = await headAt(size);
      await publish(site, head, withEntries);
      const wanted = filesOf(size, withEntries);
      expect(wanted.filter((path) => !files.has(path))).toEqual([]);
      // A partial tile stays only until its full one is there.
      const others = [...files.keys()].filter((path) => !wanted.includes(path));
      expect(others.filter((path) => !path.includes(".p/") || files.has(path.replace(/\.p.*/, "")))).toEqual(
        [],
      );
      await checkHashes(site, head, 0, () => undefined);
      expect(await publish(site, head, withEntries)).toMatchObject({ files: 0 });
    }
  },
);

test.each([
  ["from nothing", 0],
  ["adding entries to a copy of hashes", 30 * TILE_WIDTH],
])(
  "a run that is cut off again and again shows no checkpoint early, and is resumed: %s",
  async (_, before) => {
    const { site, files, writes } = inMemory();
    if (before > 0) await publish(site, await headAt(before), false);
    const [old, head] = [files.get("checkpoint"), await headAt(70_000)];
    // Each run can write a little more than one group, of the five that there are.
    for (const left of [25, 5, 150, 150, 150]) {
      writes.left = left;
      await expect(publish(site, head, true)).rejects.toThrow("cut off");
      expect(files.get("checkpoint")).toBe(old);
    }
    writes.left = 2 * 150;
    await publish(site, head, true);
    expect(filesOf(70_000, true).filter((path) => !files.has(path))).toEqual([]);
  },
);

test("a tree that ends with a group gets its own upper tiles, though a larger one's run has passed there", async () => {
  const { site, files, writes } = inMemory();
  writes.left = 100;
  await expect(publish(site, await headAt(70_000), false)).rejects.toThrow("cut off");
  writes.left = Infinity;
  await publish(site, await headAt(16_384), false);
  expect(filesOf(16_384, false).filter((path) => !files.has(path))).toEqual([]);
});

test("nothing that the signed tree does not vouch for is published", async () => {
  for (const spoiled of ["tile/0/001", "tile/entries/001", "tile/1/000.p/3"]) {
    const { site, files } = inMemory();
    const lying: LogSource = {
      read: async (path) =>
        (await source.read(path))?.map((byte, i) => (path === spoiled && i === 5 ? byte ^ 1 : byte)),
    };
    await expect(publish(site, await headAt(1000), true, lying)).rejects.toMatchObject({ code: "bad_proof" });
    expect([files.has(spoiled), files.has("checkpoint")]).toEqual([false, false]);
  }
});

test("a checkpoint never goes back, even if another publisher comes between", async () => {
  const site = openFolder(tempDir());
  const [older, newer] = [await headAt(300), await headAt(600)];
  let overtaking: Promise<unknown> | undefined;
  const slow: Site = {
    ...site,
    replaceCheckpoint: async (...args) => (
      await (overtaking ??= publish(site, newer, false)),
      site.replaceCheckpoint(...args)
    ),
  };
  expect((await publish(slow, older, false)).head.note).toBe(newer.note);
  expect(String(await site.read("checkpoint"))).toBe(newer.note);
});

test("in a folder, entries are for its owner alone, and are neither dropped nor mixed with another log's", async () => {
  const dir = tempDir();
  await publish(openFolder(dir), await headAt(300), true);
  expect(statSync(join(dir, "tile/entries/000")).mode & 0o077).toBe(0);
  await expect(publish(openFolder(dir), await headAt(600), false)).rejects.toThrow("give --entries");
  await publish(openFolder(dir), await headAt(600), true);
  expect(readdirSync(join(dir, "tile/entries"))).toEqual(["000", "001", "002.p"]);

  writeFileSync(join(dir, "tile/0/063"), readFileSync(join(dir, "tile/0/000")));
  await expect(publish(openFolder(dir), await headAt(20_000), true)).rejects.toThrow("is not this log's");
  expect(existsSync(join(dir, "tile/0/002"))).toBe(false);
});
