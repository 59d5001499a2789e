import { concat, equalBytes, uint64 } from "../crypto/bytes.js";
import { CounterfoilError } from "../errors.js";
import { leafHash } from "../merkle/hash.js";
import { TILE_WIDTH } from "../merkle/tile.js";
import { type TileSource, Tree } from "../merkle/tree.js";
import type { TreeHead } from "../merkle/verify.js";
import type { Claims } from "../receipt/entry.js";
import type { Store, Write } from "../store/store.js";
import { parseStored, readStored } from "./entries.js";
import { type HashRow, readHashRows } from "./hash-index.js";
import * as layout from "./layout.js";

// Everything that follows from the entries: tiles and indexes. Appending and rebuilding share this code.

export interface NewEntry {
  leaf: Uint8Array;
  leafHash: Uint8Array;
  /** The `receipt_hash`. */
  hash: string;
  claims: Claims;
}

export interface Indexed<Entry = NewEntry> {
  entry: Entry;
  row: HashRow;
}

/** Appends the entries to the tree, and returns their tiles and indexes. Once those are committed, tell the tree. */
export function derive(tree: Tree, entries: readonly Indexed[]): Write[] {
  const writes: Write[] = [];
  for (const { entry, row } of entries) {
    const { leafHash, claims } = entry;
    writes.push(row.add(tree.size));
    if (claims.control) {
      const { sequence } = claims.control;
      writes.push({ key: layout.controlKey(sequence), value: uint64(tree.size) });
      writes.push({ key: layout.CONTROL_COUNT_KEY, value: uint64(sequence + 1) });
    }
    tree.append(leafHash);
  }
  for (const { level, index, tile } of tree.unsaved()) {
    if (isStored(level, tile.width)) writes.push({ key: layout.tileKey(level, index), value: tile.hashes() });
  }
  return writes;
}

/** The unfinished tile of leaf hashes changes with every commit, so it is recomputed on opening instead. */
function isStored(level: number, width: number): boolean {
  return level > 0 || width === TILE_WIDTH;
}

export function storedTiles(store: Pick<Store, "get" | "scan">): TileSource {
  return async ({ level, index, width }) => {
    if (isStored(level, width)) return (await store.get([layout.tileKey(level, index)]))[0];
    const entries = await readStored(store, index * TILE_WIDTH, index * TILE_WIDTH + width);
    return concat(entries.map(({ leaf }) => leafHash(leaf)));
  };
}

const REBUILD_STEP = 1024;

/** Replaces all derived data. Its version goes first and comes back last, so a crash only starts it again. */
export async function rebuildDerived(store: Store, head: TreeHead): Promise<void> {
  await store.commit([{ key: layout.DERIVED_VERSION_KEY, value: undefined }]);
  for (let { from } = layout.DERIVED; ;) {
    const rows = await store.scan({ from, to: layout.DERIVED.to, limit: REBUILD_STEP });
    const last = rows.at(-1);
    if (!last) break;
    await store.commit(rows.map(([key]) => ({ key, value: undefined })));
    [from] = last;
  }

  const tree = Tree.empty(storedTiles(store));
  while (tree.size < head.size) {
    const stored = await readStored(store, tree.size, Math.min(tree.size + REBUILD_STEP, head.size));
    const entries = stored.map((entry) => ({ ...parseStored(entry), leafHash: leafHash(entry.leaf) }));
    await store.commit(derive(tree, await readHashRows(store, entries)));
    tree.markSaved();
  }
  if (!equalBytes(tree.root(), head.root)) {
    throw new CounterfoilError("damaged", "the stored entries do not have their checkpoint's root");
  }
  await store.commit([{ key: layout.DERIVED_VERSION_KEY, value: uint64(layout.DERIVED_VERSION) }]);
}
