import pLimit from "p-limit";
import { signCheckpoint, type SignedHead } from "../checkpoint/checkpoint.js";
import { equalBytes, readUint64, utf8 } from "../crypto/bytes.js";
import type { Signer } from "../crypto/index.js";
import { CounterfoilError, present, within } from "../errors.js";
import { leafHash } from "../merkle/hash.js";
import type { Prover } from "../merkle/prover.js";
import { Tree } from "../merkle/tree.js";
import type { TreeHead } from "../merkle/verify.js";
import type { Entry } from "../receipt/entry.js";
import { hashOf } from "../receipt/json.js";
import type { Hashed } from "../rules/check.js";
import { facetsOf } from "../rules/filter.js";
import type { Grant } from "../rules/keys.js";
import { admittedKeyOf, Registry } from "../rules/registry.js";
import type { Reads, Store, Write } from "../store/store.js";
import { type Derived, Draft, emptyDerived, rebuildDerived, storedTiles } from "./derived.js";
import { parseStored, pickStored, readStored, type StoredEntry } from "./entries.js";
import { indexesOf } from "./facts.js";
import { readHead, requireSameHistory } from "./head.js";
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
    const { store, record, signer } = parts;
    const recorded = await record.read();
    const head = await readHead(store, signer.publicKey, recorded.largest);

    const [primary, derived] = (await store.get(layout.VERSIONS.map(({ key }) => key))).map(
      (version) => version && readUint64(version),
    );
    // Format 1's rows are all valid in format 2. It is a release of format 1 that must keep away from now on.
    if (primary !== layout.PRIMARY_VERSION) await store.commit(layout.VERSIONS.slice(0, 1));
    if (derived !== layout.DERIVED_VERSION) await rebuildDerived(store, head);

    const log = new Log(parts, reads, await Tree.open(storedTiles(reads), head), head);
    requireSameHistory({ ...head, root: await log.tree.rootAt(recorded.size) }, recorded);
    // After a crash or a failed write, the record may be behind the store, or up to date but not synced.
    await record.write(head.note);

    // The stored time is unsigned; held to the signed second, damage to it cannot throw the clock forward for good.
    const signedAt = (head.time ?? 0) * 1000;
    log.#loggedAt = Math.min(Math.max((await log.entry(head.size - 1)).loggedAt, signedAt), signedAt + 999);
    await log.#replayControl();
    await log.#indexLastBlock();
    return log;
  }

  /** After a failed `append`, and with no draft under way: drops what is in memory for what the store really has. */
  async reopen(): Promise<void> {
    await this.#parts.store.reopen();
    const found = await Log.open(this.#parts, this.reads);
    if (!(await found.contains(this.#head)))
      throw new CounterfoilError("damaged", "the reopened data lacks entries that were acknowledged");
    ({ tree: this.tree, registry: this.registry, search: this.search, head: this.#head } = found);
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

  /** One at a time. It does not queue behind readers. */
  draft(entries: readonly Hashed[]): Promise<Draft> {
    return Draft.begin(this.#parts.store, this, entries);
  }

  /** After a rejection, never draft again before reopening: memory is ahead of what may be stored. */
  async append(draft: Draft): Promise<void> {
    this.#loggedAt = Math.max(this.#loggedAt, this.#parts.now());
    this.#head = await commit(this.#parts, this, draft, this.#loggedAt, []);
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

  /** The registry is not stored: it is what the rules make of the control entries, each checked against the tree. */
  async #replayControl(): Promise<void> {
    const [count] = await this.indexes.get([layout.CONTROL_COUNT_KEY]);
    const rows = await this.indexes.scan({
      from: layout.controlKey(0),
      to: layout.controlKey(this.#head.size),
      limit: Infinity,
    });
    // A lost row could be a revocation.
    if (!count || rows.length !== readUint64(count))
      throw new CounterfoilError("damaged", "the list of control entries is incomplete");

    for (const index of rows.map(([, value]) => readUint64(value))) {
      const entry = parseStored(await this.entry(index));
      if (!entry.claims.control)
        throw new CounterfoilError("damaged", "the list of control entries names a receipt");
      // The tree shows that these are the bytes whose signature was checked on admission.
      const signedBy = admittedKeyOf(entry, this.registry.keys);
      within(`control entry ${index}`, () => this.registry.admit({ ...entry, signedBy }, index), "damaged");
    }
  }

  async #indexLastBlock(): Promise<void> {
    const { size } = this.#head;
    for (const stored of await this.entries(size - (size % BLOCK), size)) {
      const entry = parseStored(stored);
      this.search.add(stored.index, facetsOf({ ...entry, signer: this.grantOf(entry, stored.index) }));
    }
  }
}

/** Reads and commits share a few threads. Unbounded readers would make a commit wait hundreds of milliseconds. */
function limited(store: Store): Reads {
  const limit = pLimit(2);
  return { get: (keys) => limit(() => store.get(keys)), scan: (range) => limit(() => store.scan(range)) };
}

async function commit(
  { store, record, signer }: LogParts,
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
