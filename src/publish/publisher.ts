import pLimit from "p-limit";
import { LogFault, type LogSource, ServedTree } from "../audit/served-tree.js";
import type { SignedHead } from "../checkpoint/checkpoint.js";
import { equalBytes, textOf, utf8 } from "../crypto/bytes.js";
import { CounterfoilError, messageOf, present, within } from "../errors.js";
import { leafHash } from "../merkle/hash.js";
import {
  joinEntries,
  LEVELS,
  type Tile,
  TILE_WIDTH,
  tileAbove,
  tileFile,
  tileWidth,
} from "../merkle/tile.js";

/**
 * Level-0 tiles go out in groups. A group's last file is written after all its others, and before any of the next
 * group's. So that one file shows how far an interrupted run got, and the copy needs no other state.
 */
const GROUP = 64;
const AT_ONCE = 8;
const ATTEMPTS = 5;

/** Where a static copy is kept. A write is durable when it resolves, and never seen in part. */
export interface Site extends LogSource {
  write(path: string, content: Uint8Array): Promise<void>;
  readCheckpoint(): Promise<{ bytes: Uint8Array; version: string } | undefined>;
  /** False if it is no longer at that version. */
  replaceCheckpoint(content: Uint8Array, version: string | undefined): Promise<boolean>;
  /** The partial tiles in this folder. */
  remove(folder: string): Promise<void>;
}

export interface PublishOptions {
  /** The ledger. */
  source: LogSource;
  site: Site;
  withEntries: boolean;
  /** Verifies a checkpoint of the log, and throws unless it is of one history with the ledger's. */
  accept: (note: string) => Promise<SignedHead>;
  onProgress: (done: number, total: number) => void;
  onWarning: (message: string) => void;
}

export interface Published {
  /** What the copy's checkpoint now is. */
  head: SignedHead;
  /** How many were written. */
  files: number;
}

/** Keeps a copy of a log as c2sp.org/tlog-tiles lays it out. It writes nothing that the signed root does not vouch for. */
export class Publisher {
  readonly #options: PublishOptions;
  #prunes = true;

  constructor(options: PublishOptions) {
    this.#options = options;
  }

  /** For a checkpoint that `accept` has passed. The copy's own never goes back, even if others publish to it. */
  async publish(head: SignedHead): Promise<Published> {
    const { site, accept } = this.#options;
    for (let files = 0, attempt = 0; attempt < ATTEMPTS; attempt++) {
      const found = await site.readCheckpoint();
      const old = found && (await accept(within("the copy's checkpoint", () => textOf(found.bytes))));
      const newest = old && old.size > head.size ? old : head;
      files += await this.#writeTiles(newest, old?.size ?? 0);
      if (newest.note === old?.note) return { head: newest, files };
      if (!(await site.replaceCheckpoint(utf8(head.note), found?.version))) continue;
      await this.#prune(old?.size ?? 0, head.size);
      return { head, files: files + 1 };
    }
    throw new CounterfoilError(
      "overloaded",
      "the copy's checkpoint keeps changing, or its server refuses every conditional write",
    );
  }

  /** The copy has all hash tiles of the tree of `oldSize`. */
  async #writeTiles(head: SignedHead, oldSize: number): Promise<number> {
    const { source, site, withEntries, onProgress } = this.#options;
    const oldLast = tileAbove(oldSize - 1, 0);
    const hasEntries =
      oldSize > 0 &&
      (await site.read(tileFile("entries", { index: oldLast, width: tileWidth(oldSize, 0, oldLast) }))) !==
        undefined;
    if (hasEntries && !withEntries)
      throw new CounterfoilError(
        "usage",
        "this copy has entries, and would no longer be whole; give --entries",
      );
    const whole = withEntries && !hasEntries ? 0 : oldSize;
    if (whole === head.size) return 0;

    const tree = await ServedTree.open(source, head);
    const end = Math.ceil(head.size / TILE_WIDTH);
    const start = await this.#resume(tree, tileAbove(whole, 0));
    const limit = pLimit(AT_ONCE);
    let count = 0;
    const write = ([path, content]: File) => (count++, site.write(path, content));
    for (let from = start, to; from < end; from = to) {
      // The old tree's last bundle ends a group too, since it stands for all before it.
      to = Math.min(from - (from % GROUP) + GROUP, from <= oldLast ? oldLast + 1 : end, end);
      let last: File | undefined;
      const indexes = Array.from({ length: to - from }, (_, i) => from + i);
      const lastIndex = to - 1;
      await limit
        .map(indexes, async (index) => {
          const files = await this.#filesAt(tree, index, oldSize);
          if (index === lastIndex) last = files.pop();
          for (const file of files) await write(file);
        })
        .finally(() => limit.clearQueue());
      if (last) await write(last);
      onProgress(Math.min(to * TILE_WIDTH, head.size), head.size);
    }
    return count;
  }

  /** The first level-0 tile, from `first` on, of a group that no run has finished. The last group has this tree's own edge. */
  async #resume(tree: ServedTree, first: number): Promise<number> {
    const { site, withEntries } = this.#options;
    let [low, high] = [Math.floor(first / GROUP), Math.floor(tileAbove(tree.size - 1, 0) / GROUP)];
    while (low < high) {
      const middle = Math.floor((low + high) / 2);
      const place = { index: (middle + 1) * GROUP - 1, width: TILE_WIDTH };
      const hashes = await site.read(tileFile(0, place));
      if (hashes && !equalBytes(hashes, present((await pathOf(tree, place.index))[0]).hashes()))
        throw new CounterfoilError(
          "usage",
          `the copy's ${tileFile(0, place)} is not this log's; publish elsewhere`,
        );
      if (hashes && (!withEntries || (await site.read(tileFile("entries", place))))) low = middle + 1;
      else high = middle;
    }
    return Math.max(first, low * GROUP);
  }

  /** The new tiles that end with this level-0 tile, the highest first, and then its bundle. */
  async #filesAt(tree: ServedTree, index: number, oldSize: number): Promise<File[]> {
    const [path, entries] = await Promise.all([
      pathOf(tree, index),
      this.#options.withEntries ? tree.entries(index) : undefined,
    ]);
    const [first, isLast] = [index * TILE_WIDTH, (index + 1) * TILE_WIDTH >= tree.size];
    const files: File[] = [];
    for (const [level, tile] of path.entries()) {
      const place = { index: tileAbove(first, level), width: tile.width };
      const ends = isLast || (index + 1) % TILE_WIDTH ** level === 0;
      if (ends && tile.width > tileWidth(oldSize, level, place.index))
        files.unshift([tileFile(level, place), tile.hashes()]);
    }
    if (!entries) return files;
    const leaves = present(path[0]);
    if (
      entries.length < leaves.width ||
      entries.some((each, i) => !equalBytes(leafHash(each), leaves.node(0, i)))
    )
      throw new LogFault("bad_proof", "the ledger served others than it signed", first, first + leaves.width);
    return [...files, [tileFile("entries", { index, width: leaves.width }), joinEntries(entries)]];
  }

  /** Readers of an older checkpoint fall back on the full tile (c2sp.org/tlog-tiles, "Partial Tiles"). */
  async #prune(oldSize: number, size: number): Promise<void> {
    const { site, withEntries, onWarning } = this.#options;
    const filled = LEVELS.flatMap((level) => {
      const index = tileAbove(oldSize, level);
      if (tileWidth(oldSize, level, index) === 0 || tileWidth(size, level, index) < TILE_WIDTH) return [];
      const kinds = level === 0 && withEntries ? ([0, "entries"] as const) : [level];
      return kinds.map((kind) => `${tileFile(kind, { index, width: TILE_WIDTH })}.p`);
    });
    try {
      if (this.#prunes) for (const folder of filled) await site.remove(folder);
    } catch (error) {
      // Credentials that cannot delete are a sound choice.
      this.#prunes = !(error instanceof CounterfoilError && error.code === "forbidden");
      onWarning(`old partial tiles stay: ${messageOf(error)}`);
    }
  }
}

type File = [path: string, content: Uint8Array];

async function pathOf(tree: ServedTree, index: number): Promise<Tile[]> {
  const { tiles, fault } = await tree.path(index * TILE_WIDTH);
  if (fault) throw fault;
  return tiles;
}
