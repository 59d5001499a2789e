import { equalBytes } from "../crypto/bytes.js";
import { CounterfoilError, type ErrorCode, present } from "../errors.js";
import { HASH_BYTES } from "../merkle/hash.js";
import { Prover } from "../merkle/prover.js";
import * as tiles from "../merkle/tile.js";
import { Tile, TILE_HEIGHT, TILE_WIDTH } from "../merkle/tile.js";
import type { Proof, TreeHead } from "../merkle/verify.js";

/** A log as c2sp.org/tlog-tiles lays it out: a server, or a folder. Nothing that it returns is believed. */
export interface LogSource {
  /** `checkpoint`, or a path under `tile/`. Undefined if there is no such file. */
  read(path: string): Promise<Uint8Array | undefined>;
  /** A server's newest checkpoint, which its quorum may not have seen. Undefined unless the server is a ledger. */
  newest?(): Promise<string | undefined>;
  /** When the operator says that these entries were logged, if it says. */
  loggedTimes?(from: number, to: number): Promise<number[] | undefined>;
}

/** Something wrong with a log, and the entries that it lies among. */
export class LogFault extends CounterfoilError {
  readonly index: number;
  /** Exclusive. */
  readonly end: number;

  constructor(code: ErrorCode, message: string, index: number, end = index + 1, conflict?: string) {
    super(code, `${end === index + 1 ? `entry ${index}` : `entries ${index} to ${end - 1}`}: ${message}`, {
      conflict,
    });
    this.index = index;
    this.end = end;
  }
}

/** The tiles above one leaf, the lowest first. The signed root vouches for them all unless there is a `fault`. */
export interface TilePath {
  tiles: Tile[];
  fault: LogFault | undefined;
}

/**
 * A signed tree, as a source serves it. Every inner node is computed here. Tiles are checked from the leaves
 * upwards, so that a fault is pinned to as few entries as the hashes allow.
 */
export class ServedTree {
  readonly size: number;
  readonly #source: LogSource;
  /** Read once: a second copy could differ from the one that gave the root. */
  #edge: Tile[] = [];
  #hasSignedRoot = false;
  readonly #lastRead: { index: number; tile: Promise<Tile> }[] = [];

  private constructor(source: LogSource, size: number) {
    this.size = size;
    this.#source = source;
  }

  static async open(source: LogSource, { size, root }: TreeHead): Promise<ServedTree> {
    const tree = new ServedTree(source, size);
    tree.#edge = await Promise.all(
      tiles.LEVELS.map((level) => tree.#read(level, tiles.tileAbove(size, level))),
    );
    tree.#hasSignedRoot = equalBytes(new Prover(size, (level) => present(tree.#edge[level])).root(), root);
    return tree;
  }

  async path(leaf: number): Promise<TilePath> {
    const path = await Promise.all(
      tiles.LEVELS.map((level) => this.#tile(level, tiles.tileAbove(leaf, level))),
    );
    for (const [level, tile] of path.entries()) {
      if (tile.width < TILE_WIDTH) break;
      const index = tiles.tileAbove(leaf, level);
      if (equalBytes(tile.node(TILE_HEIGHT, 0), present(path[level + 1]).node(0, index % TILE_WIDTH)))
        continue;
      const span = TILE_WIDTH ** (level + 1);
      const fault = new LogFault(
        "bad_proof",
        `they ${UNSIGNED} tile above`,
        index * span,
        (index + 1) * span,
      );
      return { tiles: path, fault };
    }
    const fault = this.#hasSignedRoot
      ? undefined
      : new LogFault("bad_proof", `they ${UNSIGNED} signed checkpoint`, 0, this.size);
    return { tiles: path, fault };
  }

  /** What `prefixRoot` needs, for 0 < size < this tree's. It throws if the tiles are not the signed tree's. */
  async prefix(size: number): Promise<Proof> {
    const { tiles: path, fault } = await this.path(size - 1);
    if (fault) throw fault;
    const tileAt = (level: number, index: number) =>
      present((index === tiles.tileAbove(size - 1, level) ? path : this.#edge)[level]);
    return new Prover(this.size, tileAt).prefix(size);
  }

  /** The entries under a level-0 tile, as served: they may be too few. */
  async entries(index: number): Promise<Uint8Array[]> {
    const width = tiles.tileWidth(this.size, 0, index);
    const { bytes, served } = await this.#file("entries", index, width);
    const entries = tiles.splitEntries(bytes);
    if (entries && entries.length <= served) return entries.slice(0, width);
    const first = index * TILE_WIDTH;
    throw new LogFault(
      "bad_proof",
      "their entry bundle is cut short, or holds too much",
      first,
      first + width,
    );
  }

  #tile(level: number, index: number): Promise<Tile> {
    if (index === tiles.tileAbove(this.size, level)) return Promise.resolve(present(this.#edge[level]));
    let last = this.#lastRead[level];
    if (last?.index !== index) last = this.#lastRead[level] = { index, tile: this.#read(level, index) };
    return last.tile;
  }

  async #read(level: number, index: number): Promise<Tile> {
    const width = tiles.tileWidth(this.size, level, index);
    if (width === 0) return new Tile();
    const { bytes, served, path } = await this.#file(level, index, width);
    if (bytes.length === served * HASH_BYTES) return new Tile(bytes.subarray(0, width * HASH_BYTES));
    const [first, span] = [index * TILE_WIDTH, TILE_WIDTH ** level];
    throw new LogFault("bad_proof", `${path} has the wrong length`, first * span, (first + width) * span);
  }

  /** A log may drop a partial tile once the full one exists. */
  async #file(level: number | "entries", index: number, width: number) {
    for (const served of new Set([width, TILE_WIDTH])) {
      const path = tiles.tileFile(level, { index, width: served });
      const bytes = await this.#source.read(path);
      if (bytes) return { bytes, served, path };
    }
    const path = tiles.tileFile(level, { index, width });
    const advice =
      '. A copy has entries only if it was published with --entries; "audit --hashes-only" needs none';
    throw new CounterfoilError(
      "not_found",
      `the log signed a tree of ${this.size} entries, but does not have its ${path}${level === "entries" ? advice : ""}`,
    );
  }
}

const UNSIGNED = "were changed, or a tile is damaged: their hashes do not give the one in the";
