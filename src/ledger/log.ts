import pLimit from "p-limit";
import { signCheckpoint, type SignedHead } from "../checkpoint/checkpoint.js";
import { equalBytes, readUint64, textOf, utf8 } from "../crypto/bytes.js";
import type { Signer } from "../crypto/index.js";
import { CounterfoilError, present, within } from "../errors.js";
import { leafHash } from "../merkle/hash.js";
import type { Prover } from "../merkle/prover.js";
import { Tree } from "../merkle/tree.js";
import type { TreeHead } from "../merkle/verify.js";
import type { Entry } from "../receipt/entry.js";
import { hashOf } from "../receipt/json.js";
import { facetsOf } from "../rules/filter.js";
import type { Grant } from "../rules/keys.js";
import { admittedKeyOf, Registry } from "../rules/registry.js";
import type { Reads, Store, Writable, Write } from "../store/store.js";
import { type Derived, Draft, emptyDerived, rebuildDerived, storedTiles } from "./derived.js";
import { parseStored, pickStored, readStored, type StoredEntry } from "./entries.js";
import { indexesOf } from "./facts.js";
import { objectOn, readHead, requireSameHistory } from "./head.js";
import type { CheckpointRecord } from "./last-checkpoint.js";
import * as layout from "./layout.js";
import { unsealing } from "../store/seal.js";
import { BLOCK, SearchIndex } from "./search-index.js";

export interface LogParts {
  store: Store;
  record: CheckpointRecord;
  /** The log's own key. */
  signer: Signer;
  /** Unix milliseconds. */
  now: () => number;
}

/** The stored log: entries, what is derived from them, and the signed head. */
export class Log implements Derived {
  // These three run ahead of `head` during a commit; readers keep to `head`'s size. Reopening replaces them.
  tree: Tree;
  registry: Registry;
  search = new SearchIndex();
  /** Once set, nothing is answered from an index. */
  isDamaged = false;
  /** The store, for everyone but the sequencer. */
  readonly reads: Reads;
  readonly #indexes: Reads;
  readonly #parts: LogParts;
  #head: SignedHead;
  #loggedAt = 0;

  private constructor(parts: LogParts, reads: Reads, tree: Tree, head: SignedHead) {
    this.tree = tree;
    this.registry = new Registry(head.origin);
    this.reads = reads;
    this.#indexes = unsealing(reads);
    this.#parts = parts;
    this.#head = head;
  }

  /** Writes a log's first entries to an empty store. */
  static async create(parts: LogParts, origin: string, entries: readonly Entry[]): Promise<void> {
    const derived = emptyDerived(parts.store, origin);
    const draft = await Draft.of(parts.store, derived, entries);
    await commit(parts, derived, draft, parts.now(), layout.VERSIONS);
  }

  static async open(parts: LogParts, reads = limited(parts.store)): Promise<Log> {
    const { store, record } = parts;
    const log = await Log.#load(parts, reads).catch(objectOn(store));
    await store.shared?.join();
    // After a crash or a failed write, the record may be behind the store, or up to date but not synced.
    await record.write(log.head.note);
    return log;
  }

  static async #load(parts: LogParts, reads: Reads): Promise<Log> {
    const { store, record, signer } = parts;
    const recorded = await record.read();
    const head = await readHead(store, signer.publicKey, recorded.largest);

    const [primary, derived] = await store.get(VERSION_KEYS);
    if (store.shared) requireOwnVersions([primary, derived]);
    // Format 1's rows are all valid in format 2. It is a release of format 1 that must keep away from now on.
    if (!primary || readUint64(primary) !== layout.PRIMARY_VERSION)
      await store.commit(layout.VERSIONS.slice(0, 1));
    if (!derived || readUint64(derived) !== layout.DERIVED_VERSION) await rebuildDerived(store, head);

    const log = new Log(parts, reads, await Tree.open(storedTiles(reads), head), head);
    requireSameHistory({ ...head, root: await log.tree.rootAt(recorded.size) }, recorded);
    await log.#learn(head, await log.entries(lastBlockOf(head.size), head.size));
    return log;
  }

  /** After a failed `append`, and with no draft under way: drops what is in memory for what the store really has. */
  async reopen(): Promise<void> {
    await this.#parts.store.reopen();
    const found = await Log.open(this.#parts, this.reads);
    if (!(await found.contains(this.#head)))
      throw new CounterfoilError("damaged", "the reopened data lacks entries that were acknowledged");
    ({ tree: this.tree, registry: this.registry, search: this.search, head: this.#head } = found);
    this.#loggedAt = Math.max(this.#loggedAt, found.#loggedAt);
  }

  /**
   * With no draft under way: takes in what other nodes have committed, and returns their head, which is not yet safe
   * to show. After a rejection, reopen.
   */
  async catchUp(): Promise<SignedHead> {
    const { store, signer } = this.#parts;
    const known = this.#head;
    const [unchanged, ...versions] = await store.get([layout.checkpointKey(known.size), ...VERSION_KEYS]);
    requireOwnVersions(versions);
    if (unchanged && textOf(unchanged) === known.note) return known;

    const head = await readHead(store, signer.publicKey, known.size);
    const isFar = head.size - known.size > 2 * BLOCK;
    const entries = await readStored(store, isFar ? lastBlockOf(head.size) : known.size, head.size);
    if (isFar) {
      const tree = await Tree.open(storedTiles(this.reads), head);
      requireSameHistory({ ...head, root: await tree.rootAt(known.size) }, known);
      this.tree = tree;
      await this.#checked(entries);
    } else {
      for (const { leaf } of entries) this.tree.append(leafHash(leaf));
      requireSameHistory({ ...head, root: this.tree.root() }, head);
      this.tree.markSaved();
    }
    await this.#learn(head, entries);
    return head;
  }

  /** What `catchUp` returned, once it is durable. */
  async show(head: SignedHead): Promise<void> {
    await this.#parts.record.write(head.note);
    this.#head = head;
  }

  /** The part of the store that is neither entries nor tiles. */
  get indexes(): Reads {
    if (!this.isDamaged) return this.#indexes;
    throw new CounterfoilError("damaged", "the ledger's data is damaged, so its indexes may be wrong");
  }

  /** The newest checkpoint that is safe to show. */
  get head(): SignedHead {
    return this.#head;
  }

  /** Whether this is the log's tree, or was. */
  async contains({ size, root }: TreeHead): Promise<boolean> {
    return size <= this.#head.size && equalBytes(await this.tree.rootAt(size), root);
  }

  /** For proofs that the tree of size `second` extends that of size `first`. */
  prefixProver(first: number, second: number): Promise<Prover> {
    return this.tree.prover(second, [Math.max(first - 1, 0)]);
  }

  /** After a rejection, never draft again before reopening: memory is ahead of what may be stored. */
  async append(draft: Draft, store: Writable): Promise<void> {
    this.#loggedAt = Math.max(this.#loggedAt, this.#parts.now());
    this.#head = await commit({ ...this.#parts, store }, this, draft, this.#loggedAt, []);
  }

  /** Entries below the head's size, each checked against the tree. */
  async entries(from: number, to: number): Promise<StoredEntry[]> {
    return this.#checked(await readStored(this.reads, from, to));
  }

  /** The same for any indexes, in the order given. */
  async pick(indexes: readonly number[]): Promise<StoredEntry[]> {
    return this.#checked(await pickStored(this.reads, indexes));
  }

  async entry(index: number): Promise<StoredEntry> {
    return present((await this.entries(index, index + 1))[0]);
  }

  /** The entry with this receipt hash among the first `size`. */
  async find(hash: string, size: number): Promise<StoredEntry | undefined> {
    const [index = Infinity] = await indexesOf(this.indexes, [hash]);
    if (index >= size) return undefined;
    const entry = await this.entry(index);
    if (hashOf(entry.leaf) === hash) return entry;
    throw new CounterfoilError("damaged", `the hash index is wrong about ${hash}`);
  }

  /** The grant under which a logged entry was admitted. Genesis made its own. */
  grantOf(entry: Entry, index: number): Grant {
    const { keys } = this.registry;
    return present(keys.grantAt(admittedKeyOf(entry, keys), Math.max(index, 1)));
  }

  async #checked(entries: StoredEntry[]): Promise<StoredEntry[]> {
    const hashes = await Promise.all(entries.map(({ index }) => this.tree.leaf(index)));
    for (const [i, { index, leaf }] of entries.entries()) {
      if (!equalBytes(leafHash(leaf), present(hashes[i])))
        throw new CounterfoilError("damaged", `stored entry ${index} does not match the signed tree`);
    }
    return entries;
  }

  /**
   * Brings the rest of memory up to the tree. `entries` end at the head, and begin no later than its last block does,
   * or else where the search index ends.
   */
  async #learn({ size, time = 0 }: SignedHead, entries: readonly StoredEntry[]): Promise<void> {
    await this.#replayControl(size);
    const { loggedAt } = entries.at(-1) ?? (await this.entry(size - 1));
    // The stored time is unsigned; held to the signed second, damage to it cannot throw the clock forward for good.
    this.#loggedAt = Math.min(Math.max(loggedAt, time * 1000), time * 1000 + 999);

    // Whoever completed a block has stored its index.
    const start = lastBlockOf(size);
    if ((entries[0]?.index ?? start) <= start) this.search = new SearchIndex();
    for (const stored of entries.filter(({ index }) => index >= start)) {
      const entry = parseStored(stored);
      this.search.add(stored.index, facetsOf({ ...entry, signer: this.grantOf(entry, stored.index) }));
    }
  }

  /** The registry is not stored: it is what the rules make of the control entries, each checked against the tree. */
  async #replayControl(size: number): Promise<void> {
    const known = this.registry.controlChain(Infinity).length;
    // In this order, since another node may add one in between.
    const [count] = await this.indexes.get([layout.CONTROL_COUNT_KEY]);
    const rows = await this.indexes.scan({
      from: layout.controlKey(known),
      to: layout.controlKey(Number.MAX_SAFE_INTEGER),
      limit: Infinity,
    });
    // A lost row could be a revocation.
    if (!count || known + rows.length < readUint64(count))
      throw new CounterfoilError("damaged", "the list of control entries is incomplete");

    const indexes = rows.map(([, value]) => readUint64(value)).filter((index) => index < size);
    for (const stored of indexes.length > 0 ? await this.pick(indexes) : []) {
      const [{ index }, entry] = [stored, parseStored(stored)];
      if (!entry.claims.control)
        throw new CounterfoilError("damaged", "the list of control entries names a receipt");
      // The tree shows that these are the bytes whose signature was checked on admission.
      const signedBy = admittedKeyOf(entry, this.registry.keys);
      within(`control entry ${index}`, () => this.registry.admit({ ...entry, signedBy }, index), "damaged");
    }
  }
}

const VERSION_KEYS = layout.VERSIONS.map(({ key }) => key);

/** Nodes do not migrate a store that others may be using. */
function requireOwnVersions(found: (Uint8Array | undefined)[]): void {
  if (layout.VERSIONS.every(({ value }, i) => value && found[i] && equalBytes(found[i], value))) return;
  throw new CounterfoilError(
    "unsupported_version",
    'the database is in another release\'s format; upgrade every node, then run "counterfoil fsck --reindex"',
  );
}

function lastBlockOf(size: number): number {
  return size - (size % BLOCK);
}

/** Reads and commits share a few threads. Unbounded readers would make a commit wait hundreds of milliseconds. */
function limited(store: Store): Reads {
  const limit = pLimit(2);
  return { get: (keys) => limit(() => store.get(keys)), scan: (range) => limit(() => store.scan(range)) };
}

async function commit(
  { store, record, signer }: Omit<LogParts, "store"> & { store: Writable },
  { tree, registry }: Derived,
  draft: Draft,
  loggedAt: number,
  extra: readonly Write[],
): Promise<SignedHead> {
  const { first, leaves } = draft;
  const time = Math.floor(loggedAt / 1000);
  const head = await signCheckpoint(registry.origin, { size: tree.size, root: tree.root() }, time, signer);
  await draft.commit(store, [
    ...layout.encodeRuns({ first, loggedAt, leaves }),
    { key: layout.checkpointKey(first), value: undefined },
    { key: layout.checkpointKey(head.size), value: utf8(head.note) },
    ...extra,
  ]);
  // A crash here loses only the replies; retries find their receipts.
  // Showing the head before it is recorded would let a rolled-back store sign a second root for this size.
  await record.write(head.note);
  return head;
}
