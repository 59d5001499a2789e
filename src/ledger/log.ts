import pLimit from "p-limit";
import { signCheckpoint, type SignedHead } from "../checkpoint/checkpoint.js";
import { equalBytes, readUint64, uint64, utf8 } from "../crypto/bytes.js";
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
import { readHead } from "./head.js";
import * as layout from "./layout.js";
import { BLOCK, SearchIndex } from "./search-index.js";

/** The newest signed checkpoint, kept apart from the store so that a store that went back in time shows. */
export interface CheckpointRecord {
  read(): Promise<SignedHead>;
  /** Synced before it resolves. A failure leaves the previous one readable. */
  write(note: string): Promise<void>;
  close(): Promise<void>;
}

export interface LogParts {
  store: Store;
  record: CheckpointRecord;
  /** The log's own key. */
  signer: Signer;
  /** Unix milliseconds. */
  now: () => number;
}

export async function closeParts({ store, record }: LogParts): Promise<void> {
  await Promise.all([store.close(), record.close()]);
}

/** The stored log: entries, what is derived from them, and the signed head. */
export class Log implements Derived {
  // These three run ahead of `head` during a commit; readers keep to `head`'s size.
  readonly tree: Tree;
  readonly registry: Registry;
  readonly search = new SearchIndex();
  /** The store, for everyone but the sequencer. */
  readonly reads: Reads;
  readonly #parts: LogParts;
  #head: SignedHead;
  #loggedAt = 0;

  private constructor(parts: LogParts, reads: Reads, tree: Tree, head: SignedHead) {
    this.tree = tree;
    this.registry = new Registry(head.origin);
    this.reads = reads;
    this.#parts = parts;
    this.#head = head;
  }

  /** Writes a log's first entries to an empty store. */
  static async create(parts: LogParts, origin: string, entries: readonly Entry[]): Promise<void> {
    const derived = emptyDerived(parts.store, origin);
    await commit(parts, derived, await Draft.of(parts.store, derived, entries), parts.now(), [
      { key: layout.PRIMARY_VERSION_KEY, value: uint64(layout.PRIMARY_VERSION) },
      { key: layout.DERIVED_VERSION_KEY, value: uint64(layout.DERIVED_VERSION) },
    ]);
  }

  static async open(parts: LogParts): Promise<Log> {
    const { store, record, signer } = parts;
    const head = await readHead(store, signer);
    const recorded = await record.read();
    if (recorded.size > head.size)
      throw rolledBack(`is behind last-checkpoint: it has ${head.size} entries`, recorded);

    const [derivedVersion] = await store.get([layout.DERIVED_VERSION_KEY]);
    if (!derivedVersion || readUint64(derivedVersion) !== layout.DERIVED_VERSION)
      await rebuildDerived(store, head);

    const reads = limited(store);
    const log = new Log(parts, reads, await Tree.open(storedTiles(reads), head), head);
    if (recorded.origin !== head.origin || !(await log.contains(recorded)))
      throw rolledBack("differs from last-checkpoint: it holds another history", recorded);
    // A crash between a commit and its record leaves the store ahead. Nobody has seen that head, but now they will.
    if (recorded.size < head.size) await record.write(head.note);

    // The stored time is unsigned; held to the signed second, damage to it cannot throw the clock forward for good.
    const signedAt = (head.time ?? 0) * 1000;
    log.#loggedAt = Math.min(Math.max((await log.entry(head.size - 1)).loggedAt, signedAt), signedAt + 999);
    await log.#replayControl();
    await log.#indexLastBlock();
    return log;
  }

  /** The newest checkpoint that is safe to show. */
  get head(): SignedHead {
    return this.#head;
  }

  /** Whether this is the log's tree, or was. */
  async contains({ size, root }: TreeHead): Promise<boolean> {
    return size <= this.#head.size && equalBytes((await this.tree.prover(size, [])).root(), root);
  }

  /** For proofs that the tree of size `second` extends that of size `first`. */
  prefixProver(first: number, second: number): Promise<Prover> {
    return this.tree.prover(second, [Math.max(first - 1, 0)]);
  }

  /** One at a time. It does not queue behind readers. */
  draft(entries: readonly Hashed[]): Promise<Draft> {
    return Draft.begin(this.#parts.store, this, entries);
  }

  /** After a rejection, never draft again: memory is ahead of what may be stored. */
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
    const [index = Infinity] = await indexesOf(this.reads, [hash]);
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
    const [count] = await this.reads.get([layout.CONTROL_COUNT_KEY]);
    const rows = await this.reads.scan({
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
  extra: Write[],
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

function rolledBack(how: string, recorded: SignedHead): CounterfoilError {
  return new CounterfoilError(
    "bad_folder",
    `the data ${how}, and this key has signed a log of ${recorded.size}. Going on would sign two histories. ` +
      'Put the newest data back, or keep this folder as evidence and start a new log in another with "counterfoil init"',
  );
}
