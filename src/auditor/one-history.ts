import { areInConflict, formatConflict } from "../audit/conflict.js";
import { LogFault, type LogSource, ServedTree } from "../audit/served-tree.js";
import type { SignedHead } from "../checkpoint/checkpoint.js";
import { concat } from "../crypto/bytes.js";
import { CounterfoilError, present, rethrowIfBug } from "../errors.js";
import { HASH_BYTES } from "../merkle/hash.js";
import { parseTilePath, Tile, TILE_HEIGHT, TILE_WIDTH } from "../merkle/tile.js";

export type Signed = Pick<SignedHead, "size" | "root" | "note">;

/** The entries that an audit has replayed. */
export interface Replayed {
  replayed: number;
  /** Those of a level-0 tile, as they were then. */
  leafHashes: (tile: number) => Uint8Array | undefined;
}

/**
 * Throws a fork, with its proof, unless one of two signed trees extends the other. It returns false if `other` is
 * the larger and the source does not have it. `whose` says where `other` comes from.
 */
export async function checkOneHistory(
  source: LogSource,
  past: Replayed,
  head: Signed,
  other: Signed,
  whose: string,
): Promise<boolean> {
  const [older, newer] = other.size > head.size ? [head, other] : [other, head];
  async function compareThrough(tiles: LogSource): Promise<true> {
    const isTrivial = older.size === 0 || older.size === newer.size;
    const proof = isTrivial ? [] : await (await ServedTree.open(tiles, newer)).prefix(older.size);
    if (!areInConflict(older, newer, proof)) return true;
    const message = `the log has forked: its tree of ${head.size} entries does not fit the one of ${other.size} that ${whose}`;
    const [from, to] = await whereTheyPart(source, past, head, older.size);
    throw new LogFault("inconsistent_log", message, from, to, formatConflict([other, head], proof));
  }
  try {
    return await compareThrough(source);
  } catch (error) {
    if (newer === head || !(error instanceof CounterfoilError && error.code === "not_found")) throw error;
  }
  // The log has dropped the larger tree. If that is the one that was replayed, a fork can still be proved.
  if (other.size <= past.replayed) {
    await compareThrough(tilesOf(past)).catch((error: unknown) => {
      if (!isTileFault(error)) throw error;
    });
  }
  return false;
}

/** Tiles that do not give the signed root, so that nothing can be told from them. */
export function isTileFault(error: unknown): error is LogFault {
  return error instanceof LogFault && error.code === "bad_proof";
}

/** The first entry that differs from what was replayed, or else the range that the difference lies in. */
async function whereTheyPart(
  source: LogSource,
  past: Replayed,
  head: Signed,
  size: number,
): Promise<[number, number]> {
  try {
    const tree = await ServedTree.open(source, head);
    for (let first = 0; first < Math.min(past.replayed, size); first += TILE_WIDTH) {
      const now = present((await tree.path(first)).tiles[0]).hashes();
      const before = (past.leafHashes(first / TILE_WIDTH) ?? now).subarray(0, now.length);
      const at = before.findIndex((byte, i) => byte !== now[i]);
      const index = first + Math.floor(at / HASH_BYTES);
      if (at >= 0) return [index, index + 1];
    }
  } catch (error) {
    // The fork is proved already; tiles that are withheld must not hide it.
    rethrowIfBug(error);
  }
  return [0, Math.max(size, 1)];
}

/** The tiles of what was replayed. Upper ones are computed, which takes one hash for each entry. */
function tilesOf({ leafHashes }: Replayed): LogSource {
  function hashes(level: number, index: number, width: number): Uint8Array {
    if (level === 0) return present(leafHashes(index)).subarray(0, width * HASH_BYTES);
    const rootOf = (i: number) =>
      new Tile(hashes(level - 1, index * TILE_WIDTH + i, TILE_WIDTH)).node(TILE_HEIGHT, 0);
    return concat(Array.from({ length: width }, (_, i) => rootOf(i)));
  }
  return {
    read(path) {
      const [, level, rest = ""] = /^tile\/(\d)\/(.+)$/.exec(path) ?? [];
      const { index, width } = present(parseTilePath(rest));
      return Promise.resolve(hashes(Number(level), index, width));
    },
  };
}
