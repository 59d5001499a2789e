import pLimit from "p-limit";
import {
  openCheckpoint,
  parseCheckpointText,
  signCheckpoint,
  type SignedHead,
} from "../checkpoint/checkpoint.js";
import { ED25519, noteKey, parseNote } from "../checkpoint/note.js";
import { trustInLog } from "../checkpoint/trust.js";
import { equalBytes, readUint64, textOf, uint64, utf8 } from "../crypto/bytes.js";
import type { Signer } from "../crypto/index.js";
import { CounterfoilError, present, within } from "../errors.js";
import { leafHash } from "../merkle/hash.js";
import { Tree } from "../merkle/tree.js";
import { hashOf } from "../receipt/json.js";
import type { Store, Write } from "../store/store.js";
import { derive, type Indexed, type NewEntry, rebuildDerived, storedTiles } from "./derived.js";
import { readStored, type StoredEntry } from "./entries.js";
import { readHashRows } from "./hash-index.js";
import * as layout from "./layout.js";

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

/** The stored log: entries, their tree and its signed head. It knows nothing of who may write. */
export class Log {
  /** Runs ahead of `head` during a commit; readers keep to `head`'s size. */
  readonly tree: Tree;
  readonly #parts: LogParts;
  readonly #reads: Reads;
  #head: SignedHead;
  #loggedAt = 0;

  private constructor(parts: LogParts, reads: Reads, tree: Tree, head: SignedHead) {
    this.#parts = parts;
    this.#reads = reads;
    this.tree = tree;
    this.#head = head;
  }

  /** Writes a log's first entries to an empty store. */
  static async create(parts: LogParts, origin: string, entries: readonly NewEntry[]): Promise<void> {
    await commit(
      parts,
      origin,
      Tree.empty(storedTiles(parts.store)),
      await readHashRows(parts.store, entries),
      parts.now(),
      [
        { key: layout.PRIMARY_VERSION_KEY, value: uint64(layout.PRIMARY_VERSION) },
        { key: layout.DERIVED_VERSION_KEY, value: uint64(layout.DERIVED_VERSION) },
      ],
    );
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
    const tree = await Tree.open(storedTiles(reads), head);
    if (
      recorded.origin !== head.origin ||
      !equalBytes((await tree.prover(recorded.size, [])).root(), recorded.root)
    ) {
      throw rolledBack("differs from last-checkpoint: it holds another history", recorded);
    }
    // A crash between a commit and its record leaves the store ahead. Nobody has seen that head, but now they will.
    if (recorded.size < head.size) await record.write(head.note);

    const log = new Log(parts, reads, tree, head);
    // The stored time is unsigned; held to the signed second, damage to it cannot throw the clock forward for good.
    const signedAt = (head.time ?? 0) * 1000;
    log.#loggedAt = Math.min(Math.max((await log.entry(head.size - 1)).loggedAt, signedAt), signedAt + 999);
    return log;
  }

  /** The newest checkpoint that is safe to show. */
  get head(): SignedHead {
    return this.#head;
  }

  /** For the sequencer, which must not queue behind readers. */
  withHashRows<Entry extends NewEntry>(entries: readonly Entry[]): Promise<Indexed<Entry>[]> {
    return readHashRows(this.#parts.store, entries);
  }

  /** One call at a time. After a rejection, never call it again: the tree is ahead of what may be stored. */
  async append(entries: readonly Indexed[]): Promise<void> {
    this.#loggedAt = Math.max(this.#loggedAt, this.#parts.now());
    this.#head = await commit(this.#parts, this.#head.origin, this.tree, entries, this.#loggedAt, []);
  }

  /** Entries below the head's size, each checked against the tree. */
  async entries(from: number, to: number): Promise<StoredEntry[]> {
    const entries = await readStored(this.#reads, from, to);
    for (const { index, leaf } of entries) {
      if (!equalBytes(leafHash(leaf), await this.tree.leaf(index))) {
        throw new CounterfoilError("damaged", `stored entry ${index} does not match the signed tree`);
      }
    }
    return entries;
  }

  async entry(index: number): Promise<StoredEntry> {
    return present((await this.entries(index, index + 1))[0]);
  }

  /** The entry with this receipt hash among the first `size`. */
  async find(hash: string, size: number): Promise<StoredEntry | undefined> {
    const [found] = await readHashRows(this.#reads, [{ hash }]);
    for (const index of present(found).row.indexes) {
      const entry = index < size ? await this.entry(index) : undefined;
      if (entry && hashOf(entry.leaf) === hash) return entry;
    }
    return undefined;
  }

  /** The indexes of the control entries, in order. */
  async controlIndexes(): Promise<number[]> {
    const [count = 0] = layout.decodeIndexes((await this.#reads.get([layout.CONTROL_COUNT_KEY]))[0]);
    const rows = await this.#reads.scan({
      from: layout.controlKey(0),
      to: layout.controlKey(this.#head.size),
      limit: Infinity,
    });
    // A lost row could be a revocation.
    if (count === 0 || rows.length !== count)
      throw new CounterfoilError("damaged", "the list of control entries is incomplete");
    return rows.map(([, value]) => readUint64(value));
  }
}

type Reads = Pick<Store, "get" | "scan">;

/** Reads and commits share a few threads. Unbounded readers would make a commit wait hundreds of milliseconds. */
function limited(store: Store): Reads {
  const limit = pLimit(2);
  return { get: (keys) => limit(() => store.get(keys)), scan: (range) => limit(() => store.scan(range)) };
}

async function commit(
  { store, record, signer }: LogParts,
  origin: string,
  tree: Tree,
  entries: readonly Indexed[],
  loggedAt: number,
  extra: Write[],
): Promise<SignedHead> {
  const previous = { key: layout.checkpointKey(tree.size), value: undefined };
  const runs = layout.encodeRuns({
    first: tree.size,
    loggedAt,
    leaves: entries.map(({ entry }) => entry.leaf),
  });
  const derived = derive(tree, entries);
  const head = await signCheckpoint(
    origin,
    { size: tree.size, root: tree.root() },
    Math.floor(loggedAt / 1000),
    signer,
  );
  await store.commit([
    ...runs,
    ...derived,
    previous,
    { key: layout.checkpointKey(head.size), value: utf8(head.note) },
    ...extra,
  ]);
  tree.markSaved();
  // A crash here loses only the replies; retries find their receipts.
  // Showing the head before it is recorded would let a rolled-back store sign a second root for this size.
  await record.write(head.note);
  return head;
}

async function readHead(store: Store, signer: Signer): Promise<SignedHead> {
  const [version] = await store.get([layout.PRIMARY_VERSION_KEY]);
  if (version && readUint64(version) > layout.PRIMARY_VERSION) {
    throw new CounterfoilError(
      "unsupported_version",
      `the data has format version ${readUint64(version)}, and this release reads version ${layout.PRIMARY_VERSION}; upgrade Counterfoil`,
    );
  }
  const [checkpoint, later] = await store.scan({ ...layout.CHECKPOINTS, limit: 2 });
  if (!version || !checkpoint) {
    throw new CounterfoilError("bad_folder", "the database holds no log: it has no version or no checkpoint");
  }
  const [key, note] = checkpoint;
  if (later) {
    throw new CounterfoilError(
      "damaged",
      `the data has lost the commit that began at entry ${readUint64(key, 1)}, though it has later ones`,
    );
  }
  const place = "the data is damaged, or belongs to another log key";
  return within(place, () => openOwnCheckpoint(textOf(note), signer.publicKey), "bad_folder");
}

/** Verifies a checkpoint under the log's key, whatever origin it names. */
export function openOwnCheckpoint(note: string, publicKey: Uint8Array): SignedHead {
  const { origin } = parseCheckpointText(parseNote(note).text);
  return openCheckpoint(note, trustInLog(noteKey(origin, ED25519, publicKey)));
}

function rolledBack(how: string, recorded: SignedHead): CounterfoilError {
  return new CounterfoilError(
    "bad_folder",
    `the data ${how}, and this key has signed a log of ${recorded.size}. Going on would sign two histories. ` +
      'Put the newest data back, or keep this folder as evidence and start a new log in another with "counterfoil init"',
  );
}
