import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { leafHash } from "../src/merkle/hash.js";
import { joinEntries, parseTilePath, splitEntries, type TileId, tileWidth } from "../src/merkle/tile.js";
import { Tree } from "../src/merkle/tree.js";
import { checkConsistency, checkInclusion, type Memo } from "../src/merkle/verify.js";
import { NaiveTree } from "./support/naive-tree.js";
import { range, thrownBy } from "./support/receipts.js";

const entry = (index: number) => Buffer.from(`entry ${index}`);
const naive = new NaiveTree(entry);
const hex = (bytes: Uint8Array) => Buffer.from(bytes).toString("hex");

/** A tree that saves its tiles to a Map, and can be reopened from it. */
function storedTree() {
  const tiles = new Map<string, Uint8Array>();
  const source = ({ level, index }: TileId) => Promise.resolve(tiles.get(`${level}/${index}`));
  const tree = Tree.empty(source);
  function growTo(size: number): void {
    while (tree.size < size) tree.append(leafHash(entry(tree.size)));
    for (const { level, index, tile } of tree.unsaved())
      tiles.set(`${level}/${index}`, tile.hashes().slice());
    tree.markSaved();
  }
  return { tree, tiles, growTo, reopen: () => Tree.open(source, naive.head(tree.size)) };
}

function flipped(hash: Uint8Array, bit = 0): Buffer {
  const copy = Buffer.from(hash);
  copy[bit >> 3] = copy.readUInt8(bit >> 3) ^ (1 << (bit & 7));
  return copy;
}

/** The proof with each hash flipped in turn, with each left out, and with one too many. */
function damaged(proof: string[]): string[][] {
  return [
    ...proof.map((hash, i) =>
      proof.with(i, flipped(Buffer.from(hash, "base64"), (i * 37) % 256).toString("base64")),
    ),
    ...proof.map((_, i) => proof.toSpliced(i, 1)),
    [...proof, naive.hash(0, 1).toString("base64")],
  ];
}

function refusesAll(checks: (() => void)[]): boolean {
  return checks.every((check) => (thrownBy(check) as { code: string }).code === "bad_proof");
}

describe("every tree of up to 64 leaves", () => {
  const { tree, growTo } = storedTree();
  growTo(64);

  test("each inclusion proof verifies, and fails with any hash flipped", async () => {
    for (const size of range(64, 1)) {
      const prover = await tree.prover(size, range(size));
      const head = naive.head(size);
      // Shared, so that what a true proof left in it is shown to be of no help to a false one.
      const memo: Memo = [];
      for (const index of range(size)) {
        const proof = prover.inclusion(index);
        const leaf = leafHash(entry(index));
        expect(proof).toEqual(naive.inclusion(index, size));
        checkInclusion(leaf, index, proof, head, memo);
        const forgeries = [
          ...damaged(proof).map((bad) => () => checkInclusion(leaf, index, bad, head, memo)),
          ...[index - 1, index + 1, size, 0.5].map(
            (other) => () => checkInclusion(leaf, other, proof, head, memo),
          ),
          () => checkInclusion(flipped(leaf), index, proof, head, memo),
          () => checkInclusion(leaf, index, proof, { size, root: flipped(head.root) }, memo),
        ];
        expect(refusesAll(forgeries), `leaf ${index} of ${size}`).toBe(true);
      }
    }
  });

  test("each consistency proof verifies, and fails with any hash flipped", async () => {
    for (const size of range(64, 1)) {
      const prover = await tree.prover(size, range(size));
      for (const first of range(size, 1)) {
        const proof = prover.consistency(first);
        const [older, newer] = [naive.head(first), naive.head(size)];
        expect(proof).toEqual(naive.consistency(first, size));
        checkConsistency(older, newer, proof);
        const forgeries = [
          ...damaged(proof).map((bad) => () => checkConsistency(older, newer, bad)),
          () => checkConsistency({ ...older, root: flipped(older.root) }, newer, proof),
          () => checkConsistency(older, { ...newer, root: flipped(newer.root) }, proof),
        ];
        expect(refusesAll(forgeries), `${first} to ${size}`).toBe(true);
      }
    }
  });
});

async function expectToAgree(
  tree: Tree,
  reference: NaiveTree,
  size: number,
  points: number[],
): Promise<void> {
  for (const index of points.filter((point) => point < size)) {
    // One leaf at a time, so that a tile which the prover forgot to load is missed.
    const prover = await tree.prover(size, [index]);
    expect(hex(prover.root())).toBe(hex(reference.hash(0, size)));
    expect(prover.inclusion(index)).toEqual(reference.inclusion(index, size));
    expect(prover.consistency(index + 1)).toEqual(reference.consistency(index + 1, size));
    checkInclusion(reference.hash(index, index + 1), index, prover.inclusion(index), reference.head(size));
    checkConsistency(reference.head(index + 1), reference.head(size), prover.consistency(index + 1));
  }
}

const around = (...centres: number[]) => centres.flatMap((centre) => range(4, centre - 2));

test("proofs and tiles agree with the naive tree across 256 and 65,536 leaves, fresh and reopened", async () => {
  const { tree, growTo, reopen } = storedTree();
  const sizes = [...around(256, 512, 65_536), 65_536 + 256, 70_000];
  for (const size of sizes) {
    growTo(size);
    for (const subject of [tree, await reopen()]) {
      expect(hex(subject.root())).toBe(hex(naive.hash(0, size)));
      await expectToAgree(subject, naive, size, [0, 40_000, size - 1, ...sizes]);
    }
  }

  const reopened = await reopen();
  for (const size of sizes) await expectToAgree(reopened, naive, size, [0, size - 1, 255, 256]);
  let tiles = 0;
  for (const level of range(3)) {
    for (let index = 0, width; (width = tileWidth(70_000, level, index)) > 0; index++, tiles++) {
      expect(hex((await reopened.tile(level, index)).hashes())).toBe(
        hex(naive.tile({ level, index, width })),
      );
    }
  }
  expect(tiles).toBe(274 + 2 + 1);
});

test.each([2 ** 32, 2 ** 40, 2 ** 52])(
  "the tree grows past %i leaves, reading only a few tiles",
  async (edge) => {
    const repeating = (index: number) => entry(index % 1024);
    const reference = new NaiveTree(repeating, 1024);
    let reads = 0;
    const tree = await Tree.open(
      (id) => (reads++, Promise.resolve(reference.tile(id))),
      reference.head(edge - 3),
    );
    while (tree.size < edge + 300) tree.append(leafHash(repeating(tree.size)));

    expect(hex(tree.root())).toBe(hex(reference.hash(0, edge + 300)));
    for (const size of [edge - 1, edge, edge + 1, edge + 300]) {
      await expectToAgree(tree, reference, size, [0, 2 ** 31 + 7, edge - 1, edge, edge + 299]);
    }
    expect(reads).toBeLessThan(25);
  },
);

test("a stored tile that the root does not vouch for is never used", async () => {
  const { tiles, growTo, reopen } = storedTree();
  growTo(600);
  const good = new Map(tiles);

  tiles.set("0/1", flipped(good.get("0/1") ?? new Uint8Array(), 999));
  const tree = await reopen();
  await expect(tree.prover(600, [300])).rejects.toMatchObject({ code: "damaged" });
  expect((await tree.prover(600, [3])).inclusion(3)).toEqual(naive.inclusion(3, 600));

  tiles.set("1/0", flipped(good.get("1/0") ?? new Uint8Array()));
  await expect(reopen()).rejects.toMatchObject({ code: "damaged" });
  tiles.delete("1/0");
  await expect(reopen()).rejects.toMatchObject({ code: "damaged" });
});

test("a tile has one path", () => {
  expect(parseTilePath("005")).toEqual({ index: 5, width: 256 });
  expect(parseTilePath("x001/x234/067.p/255")).toEqual({ index: 1_234_067, width: 255 });
  const others = [
    "5",
    "0005",
    "x000/005",
    "x001",
    "001/002",
    "005.p/0",
    "005.p/256",
    "005.p/07",
    "005.p/",
    "005/",
    "005\n",
    "",
  ];
  expect(others.filter((path) => parseTilePath(path))).toEqual([]);
});

test("an entry bundle splits into what was joined, and shows when it is cut short", () => {
  fc.assert(
    fc.property(
      fc.array(fc.uint8Array({ minLength: 1, maxLength: 600, size: "max" }), { minLength: 1 }),
      (entries) => {
        const bundle = joinEntries(entries);
        expect(splitEntries(bundle)?.map(hex)).toEqual(entries.map(hex));
        expect(splitEntries(bundle.subarray(0, -1))).toBeUndefined();
      },
    ),
  );
});
