import { HASH_BYTES, nodeHash } from "./hash.js";

// Tiles and entry bundles as c2sp.org/tlog-tiles defines them.

export const TILE_HEIGHT = 8;
export const TILE_WIDTH = 256;

/** Seven levels of tiles hold 2^56 leaves, more than a safe integer can count. */
export const LEVELS = [0, 1, 2, 3, 4, 5, 6];

export interface TileId {
  level: number;
  index: number;
  /** 1 to 256. */
  width: number;
}

/** How many leaves lie under one hash of a level. Looking it up is many times quicker than a power. */
const SPANS = [...LEVELS, LEVELS.length].map((level) => TILE_WIDTH ** level);

/** How many hashes a tree of `size` leaves has in a tile. */
export function tileWidth(size: number, level: number, index: number): number {
  const hashes = Math.floor(size / (SPANS[level] ?? Infinity));
  return Math.max(0, Math.min(TILE_WIDTH, hashes - index * TILE_WIDTH));
}

/** The index of the tile at `level` that covers a leaf. */
export function tileAbove(leaf: number, level: number): number {
  return Math.floor(leaf / (SPANS[level + 1] ?? Infinity));
}

export function formatTilePath({ index, width }: Omit<TileId, "level">): string {
  const digits = String(index);
  const groups = digits.padStart(Math.ceil(digits.length / 3) * 3, "0").replace(/\d{3}(?!$)/g, "x$&/");
  return width === TILE_WIDTH ? groups : `${groups}.p/${width}`;
}

/** Under a log's prefix. */
export function tileFile(level: number | "entries", place: Omit<TileId, "level">): string {
  return `tile/${level}/${formatTilePath(place)}`;
}

/** Reads `N` or `N.p/W`. Each tile has one path; any other spelling is undefined. */
export function parseTilePath(path: string): Omit<TileId, "level"> | undefined {
  const [, groups, partial] = /^(?!x000)((?:x\d{3}\/){0,4}\d{3})(?:\.p\/([1-9]\d{0,2}))?$/.exec(path) ?? [];
  if (groups === undefined || Number(partial) >= TILE_WIDTH) return undefined;
  return { index: Number(groups.replace(/\D/g, "")), width: Number(partial ?? TILE_WIDTH) };
}

/** Each entry after its length, in two big-endian bytes. */
export function joinEntries(entries: readonly Uint8Array[]): Uint8Array {
  const bundle = new Uint8Array(entries.reduce((length, entry) => length + 2 + entry.length, 0));
  let at = 0;
  for (const entry of entries) {
    bundle[at++] = entry.length >> 8;
    bundle[at++] = entry.length & 0xff;
    bundle.set(entry, at);
    at += entry.length;
  }
  return bundle;
}

/** Undefined if the last entry is cut short. */
export function splitEntries(bundle: Uint8Array): Uint8Array[] | undefined {
  const entries = [];
  let end = 0;
  while (end < bundle.length) {
    const start = end + 2;
    end = start + (bundle[end] ?? 0) * 256 + (bundle[end + 1] ?? 0);
    entries.push(bundle.subarray(start, end));
  }
  return end === bundle.length ? entries : undefined;
}

/**
 * Up to 256 hashes (row 0) and every complete subtree above them (rows 1 to 8).
 * A node never changes once written, so a reader of an older tree may share a tile that is still growing.
 */
export class Tile {
  readonly #nodes = new Uint8Array(2 * TILE_WIDTH * HASH_BYTES);
  #width = 0;

  constructor(hashes: Uint8Array = new Uint8Array()) {
    for (let at = 0; at < hashes.length; at += HASH_BYTES) this.push(hashes.subarray(at, at + HASH_BYTES));
  }

  get width(): number {
    return this.#width;
  }

  push(hash: Uint8Array): void {
    let row = 0;
    let column = this.#width++;
    let node = hash;
    this.#nodes.set(node, offsetOf(row, column));
    while (column % 2 === 1) {
      node = nodeHash(this.node(row, column - 1), node);
      column >>= 1;
      this.#nodes.set(node, offsetOf(++row, column));
    }
  }

  node(row: number, column: number): Uint8Array {
    const offset = offsetOf(row, column);
    return this.#nodes.subarray(offset, offset + HASH_BYTES);
  }

  /** The tile as it is served and stored. */
  hashes(width = this.#width): Uint8Array {
    return this.#nodes.subarray(0, width * HASH_BYTES);
  }
}

/** Rows lie one after another: 256 nodes, then 128, and so on. */
function offsetOf(row: number, column: number): number {
  return (2 * TILE_WIDTH - ((2 * TILE_WIDTH) >> row) + column) * HASH_BYTES;
}
