import { concat, equalBytes, uint64 } from "../crypto/bytes.js";
import { CounterfoilError, within } from "../errors.js";
import { HASH_BYTES, leafHash } from "../merkle/hash.js";
import { TILE_WIDTH } from "../merkle/tile.js";
import { type TileSource, Tree } from "../merkle/tree.js";
import type { TreeHead } from "../merkle/verify.js";
import type { Entry } from "../receipt/entry.js";
import type { Hashed } from "../rules/check.js";
import { facetsOf } from "../rules/filter.js";
import { admittedKeyOf, Registry } from "../rules/registry.js";
import { known, Rulebook } from "../rules/rulebook.js";
import type { Reads, Store, Writable, Write } from "../store/store.js";
import { parseStored, readStored } from "./entries.js";
import { Facts } from "./facts.js";
import { rulingWrite } from "./findings.js";
import * as layout from "./layout.js";
import { sealed, unsealing } from "../store/seal.js";
import { SearchIndex } from "./search-index.js";

// Everything that follows from the entries: tiles, findings and indexes. Appending and rebuilding share this code.

/** The part that is in memory. It runs ahead of the store during a commit. */
export interface Derived {
  tree: Tree;
  registry: Registry;
  search: SearchIndex;
}

export function emptyDerived(store: Reads, origin: string): Derived {
  return { tree: Tree.empty(storedTiles(store)), registry: new Registry(origin), search: new SearchIndex() };
}

/** One commit in the making. There is only ever one. */
export class Draft {
  readonly first: number;
  readonly leaves: Uint8Array[] = [];
  /** The entries whose findings it writes. */
  readonly ruled = new Set<number>();
  readonly #derived: Derived;
  readonly #facts: Facts;
  readonly #rulebook: Rulebook;
  readonly #writes: Write[] = [];

  private constructor(derived: Derived, facts: Facts) {
    this.first = derived.tree.size;
    this.#derived = derived;
    this.#facts = facts;
    this.#rulebook = new Rulebook(facts, derived.registry);
  }

  /** Any of `entries` may then be added. */
  static async begin(store: Reads, derived: Derived, entries: readonly Hashed[]): Promise<Draft> {
    return new Draft(derived, await Facts.neededBy(unsealing(store), entries));
  }

  /** For entries that were admitted once, or that the ledger has just signed itself. */
  static async of(store: Reads, derived: Derived, entries: readonly Entry[]): Promise<Draft> {
    const hashed = entries.map((entry) => ({ ...entry, leafHash: leafHash(entry.leaf) }));
    const draft = await Draft.begin(store, derived, hashed);
    for (const entry of hashed) {
      const add = () => draft.add(entry, admittedKeyOf(entry, derived.registry.keys));
      within(`stored entry ${derived.tree.size}`, add, "damaged");
    }
    return draft;
  }

  /** Where the entry with this hash is, in the log or in this draft. */
  indexOf(hash: string): number | undefined {
    return known(this.#facts.get(hash))?.index;
  }

  /** Admits a new entry and returns its index, or throws its refusal and changes nothing. */
  add({ leaf, leafHash, hash, claims }: Hashed, signedBy: string): number {
    const { tree, registry, search } = this.#derived;
    const index = tree.size;
    const entry = { index, hash, claims, signer: registry.admit({ hash, claims, signedBy }, index) };

    for (const ruling of this.#rulebook.judge(entry)) {
      this.ruled.add(ruling.index);
      this.#writes.push(rulingWrite(ruling));
    }
    if (claims.control) {
      const { sequence } = claims.control;
      this.#writes.push({ key: layout.controlKey(sequence), value: uint64(index) });
      this.#writes.push({ key: layout.CONTROL_COUNT_KEY, value: uint64(sequence + 1) });
    }
    search.add(index, facetsOf(entry));
    tree.append(leafHash);
    this.leaves.push(leaf);
    return index;
  }

  /** Writes what it derived and the `primary` data, all or nothing. */
  async commit(store: Writable, primary: readonly Write[]): Promise<void> {
    const { tree, search } = this.#derived;
    const tiles = tree
      .unsaved()
      .filter(({ level, tile }) => isStored(level, tile.width))
      .map(({ level, index, tile }) => ({ key: layout.tileKey(level, index), value: tile.hashes() }));
    const indexes = [...this.#writes, ...this.#facts.writes(), ...search.unsaved()].map(sealed);
    await store.commit([...primary, ...indexes, ...tiles]);
    tree.markSaved();
    search.markSaved();
  }
}

/** The unfinished tile of leaf hashes changes with every commit, so it is recomputed on opening instead. */
function isStored(level: number, width: number): boolean {
  return level > 0 || width === TILE_WIDTH;
}

export function storedTiles(store: Reads): TileSource {
  return async ({ level, index, width }) => {
    // Another node may have made it wider.
    if (isStored(level, width))
      return (await store.get([layout.tileKey(level, index)]))[0]?.subarray(0, width * HASH_BYTES);
    const entries = await readStored(store, index * TILE_WIDTH, index * TILE_WIDTH + width);
    return concat(entries.map(({ leaf }) => leafHash(leaf)));
  };
}

const REBUILD_STEP = 1024;

/** Replaces all derived data. Its version goes first and comes back last, so a crash only starts it again. */
export async function rebuildDerived(store: Store, head: TreeHead & { origin: string }): Promise<void> {
  await store.commit([{ key: layout.DERIVED_VERSION_KEY, value: undefined }]);
  for (let { from } = layout.DERIVED; ;) {
    const rows = await store.scan({ from, to: layout.DERIVED.to, limit: REBUILD_STEP });
    const last = rows.at(-1);
    if (!last) break;
    await store.commit(rows.map(([key]) => ({ key, value: undefined })));
    [from] = last;
  }

  const derived = emptyDerived(store, head.origin);
  const { tree } = derived;
  while (tree.size < head.size) {
    const stored = await readStored(store, tree.size, Math.min(tree.size + REBUILD_STEP, head.size));
    await (await Draft.of(store, derived, stored.map(parseStored))).commit(store, []);
  }
  if (!equalBytes(tree.root(), head.root)) {
    throw new CounterfoilError("damaged", "the stored entries do not have their checkpoint's root");
  }
  await store.commit([{ key: layout.DERIVED_VERSION_KEY, value: uint64(layout.DERIVED_VERSION) }]);
}
