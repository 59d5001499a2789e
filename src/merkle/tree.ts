import { LRUCache } from "lru-cache";
import { equalBytes } from "../crypto/bytes.js";
import { CounterfoilError, present } from "../errors.js";
import { HASH_BYTES } from "./hash.js";
import { type Encoded, Prover } from "./prover.js";
import { LEVELS, Tile, TILE_HEIGHT, TILE_WIDTH, tileAbove, type TileId, tileWidth } from "./tile.js";
import type { TreeHead } from "./verify.js";

/** 64 MiB: every tile of a million leaves. */
const CACHED_TILES = 4096;

/** Returns what is stored for a tile. The tree checks it before use. */
export type TileSource = (id: TileId) => Promise<Uint8Array | undefined>;

export interface PlacedTile {
  level: number;
  index: number;
  tile: Tile;
}

/**
 * A growing RFC 6962 tree. Only its right edge, one unfinished tile per level, has to be in memory.
 * The edge is checked against the root on opening and every other tile against its parent on loading,
 * so no hash leaves here that the root does not vouch for.
 */
export class Tree {
  readonly #source: TileSource;
  readonly #edge: Tile[];
  readonly #cache = new LRUCache<number, Tile | Promise<Tile>>({ max: CACHED_TILES });
  /** Tiles that the source does not have yet, and that therefore must not be evicted. */
  readonly #unsaved = new Map<number, PlacedTile>();
  #size: number;
  /** The requests of one commit each ask for a prover, all of the same size. */
  #lastProved: { size: number; encoded: Encoded } | undefined;

  private constructor(source: TileSource, size: number, edge: Tile[]) {
    this.#source = source;
    this.#size = size;
    this.#edge = edge;
  }

  /** With no source, it cannot give the tiles that have left its cache. */
  static empty(source: TileSource = () => Promise.resolve(undefined)): Tree {
    return new Tree(
      source,
      0,
      LEVELS.map(() => new Tile()),
    );
  }

  static async open(source: TileSource, { size, root }: TreeHead): Promise<Tree> {
    const edge = LEVELS.map(async (level) => {
      const index = tileAbove(size, level);
      const width = tileWidth(size, level, index);
      return width === 0 ? new Tile() : readTile(source, { level, index, width });
    });
    const tree = new Tree(source, size, await Promise.all(edge));
    if (!equalBytes(tree.root(), root)) {
      throw new CounterfoilError(
        "damaged",
        `the stored tree of size ${size} does not have its checkpoint's root`,
      );
    }
    return tree;
  }

  get size(): number {
    return this.#size;
  }

  root(): Uint8Array {
    // A root needs only the complete subtrees of the right edge.
    return new Prover(this.#size, (level) => present(this.#edge[level])).root();
  }

  /** The root as it was at `size`. */
  async rootAt(size: number): Promise<Uint8Array> {
    return (await this.prover(size, [])).root();
  }

  append(leafHash: Uint8Array): void {
    let hash = leafHash;
    for (const level of LEVELS) {
      const tile = present(this.#edge[level]);
      const index = tileAbove(this.#size, level);
      tile.push(hash);
      this.#unsaved.set(keyOf(level, index), { level, index, tile });
      if (tile.width < TILE_WIDTH) break;
      this.#edge[level] = new Tile();
      hash = tile.node(TILE_HEIGHT, 0);
    }
    this.#size++;
  }

  /** The tiles that changed since `markSaved`. */
  unsaved(): PlacedTile[] {
    return [...this.#unsaved.values()];
  }

  /** The source now has every tile that `unsaved` lists. */
  markSaved(): void {
    for (const [key, { tile }] of this.#unsaved) {
      if (tile.width === TILE_WIDTH) this.#cache.set(key, tile);
    }
    this.#unsaved.clear();
  }

  /** A tile that has at least one hash, or the edge tile of its level. Most are at hand, and cost no promise. */
  tile(level: number, index: number): Tile | Promise<Tile> {
    if (index === tileAbove(this.#size, level)) return present(this.#edge[level]);
    const key = keyOf(level, index);
    const held = this.#unsaved.get(key)?.tile ?? this.#cache.get(key);
    if (held) return held;
    const loading = this.#load(level, index);
    this.#cache.set(key, loading);
    loading.then(
      (tile) => this.#cache.set(key, tile),
      () => this.#cache.delete(key),
    );
    return loading;
  }

  async leaf(index: number): Promise<Uint8Array> {
    return (await this.tile(0, tileAbove(index, 0))).node(0, index % TILE_WIDTH);
  }

  /**
   * A prover for the tree as it was at `size`, able to give the paths of `leaves`.
   * A consistency proof from size m follows the path of leaf m - 1.
   */
  async prover(size: number, leaves: readonly number[]): Promise<Prover> {
    const tiles = new Map<number, Tile | undefined>();
    const loading = [];
    for (const leaf of [size, ...leaves]) {
      for (let level = 0; level < LEVELS.length; level++) {
        const index = tileAbove(leaf, level);
        const key = keyOf(level, index);
        // The tiles above a wanted tile are wanted already.
        if (tiles.has(key)) break;
        const tile = tileWidth(size, level, index) > 0 ? this.tile(level, index) : undefined;
        if (tile instanceof Promise) loading.push(tile.then((loaded) => tiles.set(key, loaded)));
        tiles.set(key, tile instanceof Promise ? undefined : tile);
      }
    }
    if (loading.length > 0) await Promise.all(loading);
    if (this.#lastProved?.size !== size) this.#lastProved = { size, encoded: [] };
    return new Prover(
      size,
      (level, index) => present(tiles.get(keyOf(level, index))),
      this.#lastProved.encoded,
    );
  }

  async #load(level: number, index: number): Promise<Tile> {
    const tile = await readTile(this.#source, { level, index, width: TILE_WIDTH });
    const parent = await this.tile(level + 1, Math.floor(index / TILE_WIDTH));
    if (!equalBytes(tile.node(TILE_HEIGHT, 0), parent.node(0, index % TILE_WIDTH))) {
      throw new CounterfoilError(
        "damaged",
        `stored tile ${index} of level ${level} does not match the signed tree`,
      );
    }
    return tile;
  }
}

async function readTile(source: TileSource, id: TileId): Promise<Tile> {
  const hashes = await source(id);
  if (hashes?.length !== id.width * HASH_BYTES) {
    throw new CounterfoilError(
      "damaged",
      `stored tile ${id.index} of level ${id.level} is missing or incomplete`,
    );
  }
  return new Tile(hashes);
}

function keyOf(level: number, index: number): number {
  return index * 8 + level;
}
