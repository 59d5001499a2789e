import { LRUCache } from "lru-cache";
import { textOf, utf8 } from "../crypto/bytes.js";
import { CounterfoilError, messageOf } from "../errors.js";
import { sealed, unsealing } from "../store/seal.js";
import type { LevelStore } from "../store/level.js";
import type { Reads } from "../store/store.js";
import type { Key } from "./layout.js";

const CACHED_CHARACTERS = 16 << 20;
const PAGE_ROWS = 256;
const SHREDDED_AT_ONCE = 1000;
/** A row as JSON text, which no reader can alter. This one stands for no row. */
const ABSENT = "";

export interface Getter {
  get<Row>(key: Key<Row>): Promise<Row | undefined>;
}

export interface Transaction extends Getter {
  put<Row>(key: Key<Row>, row: NoInfer<Row>): void;
  delete(key: string): void;
}

/** The rows that are committed. */
export class Rows implements Getter {
  readonly #reads: Reads;

  constructor(store: Reads) {
    this.#reads = unsealing(store);
  }

  async get<Row>(key: Key<Row>): Promise<Row | undefined> {
    return rowOf(await this.text(key)) as Row | undefined;
  }

  /** The rows whose keys start with `prefix`, from the key `from` on. They may change between pages. */
  async *scan<Row>(
    prefix: Key<Row>,
    from: string = prefix,
    rows = PAGE_ROWS,
  ): AsyncGenerator<[Key<Row>, Row]> {
    for (let next: string | undefined = from; next !== undefined;) {
      const page = await this.#reads.scan({ from: utf8(next), to: utf8(`${prefix}\u{10ffff}`), limit: rows });
      next = undefined;
      for (const [bytes, row] of page) {
        const key = textOf(bytes);
        yield [key, rowOf(textOf(row)) as Row];
        if (page.length === rows) next = `${key}\0`;
      }
    }
  }

  protected async text(key: string): Promise<string> {
    const [row] = await this.#reads.get([utf8(key)]);
    return row ? textOf(row) : ABSENT;
  }
}

function rowOf(text: string): unknown {
  return text === ABSENT ? undefined : JSON.parse(text);
}

interface Queued {
  step: (transaction: Transaction) => unknown;
  resolve: (value: never) => void;
  reject: (error: unknown) => void;
}

/**
 * All of a gateway's state, and the one place where it changes. Steps run one at a time, so each sees all before it:
 * that is what makes limits exact and approvals single. Those that queued during one commit share the next.
 */
export class State extends Rows {
  readonly #store: LevelStore;
  /** Only steps and commits fill it, and those never overlap, so it cannot go stale. */
  readonly #cache = new LRUCache<string, string>({
    maxSize: CACHED_CHARACTERS,
    sizeCalculation: (text, key) => text.length + key.length + 100,
  });
  #queue: Queued[] = [];
  #running: Promise<void> | undefined;
  #needsReopening = false;
  #isClosed = false;

  constructor(store: LevelStore) {
    super(store);
    this.#store = store;
  }

  /**
   * Resolves once the step's writes are synced. A step that throws writes nothing.
   * After `halted` they may or may not be on disk; the next step finds out.
   */
  transact<T>(step: (transaction: Transaction) => T | Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.#isClosed) throw new CounterfoilError("halted", "the gateway is closed");
      this.#queue.push({ step, resolve, reject });
      this.#running ??= this.#run();
    });
  }

  /** Takes rows of one table out of the store's files, with all their earlier versions. It is safe to repeat. */
  async shred(keys: readonly string[]): Promise<void> {
    const sorted = keys.toSorted();
    const [first, last] = [sorted[0], sorted.at(-1)];
    if (first === undefined || last === undefined) return;
    const remove = (some: readonly string[]) =>
      this.transact((rows) => {
        for (const key of some) rows.delete(key);
      });
    await this.#store.compact(utf8(first), utf8(last));
    for (let at = 0; at < sorted.length; at += SHREDDED_AT_ONCE)
      await remove(sorted.slice(at, at + SHREDDED_AT_ONCE));
    await this.#store.compact(utf8(first), utf8(last));
    // Only a commit tells whether that failed.
    await remove([first]);
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#running;
    await this.#store.close();
  }

  protected override async text(key: string): Promise<string> {
    return this.#cache.get(key) ?? super.text(key);
  }

  async #run(): Promise<void> {
    // Not at once: a step that queues another must find this run under way.
    await Promise.resolve();
    while (this.#queue.length > 0) {
      const group = this.#queue;
      this.#queue = [];
      try {
        if (this.#needsReopening) await this.#store.reopen();
        this.#needsReopening = false;
        await this.#commit(group);
      } catch (cause) {
        this.#needsReopening = true;
        this.#cache.clear();
        const error = new CounterfoilError(
          "halted",
          `the gateway cannot write to its store: ${messageOf(cause)}`,
          { cause },
        );
        for (const { reject } of group) reject(error);
      }
    }
    this.#running = undefined;
  }

  async #commit(group: readonly Queued[]): Promise<void> {
    const written = new Map<string, string>();
    const settlers = [];
    for (const { step, resolve, reject } of group) {
      const own = new Map<string, string>();
      try {
        const value = await step({
          get: async <Row>(key: Key<Row>) =>
            rowOf(own.get(key) ?? written.get(key) ?? this.#cache.get(key) ?? (await this.#load(key))) as
              Row | undefined,
          put: (key, row) => own.set(key, JSON.stringify(row)),
          delete: (key) => own.set(key, ABSENT),
        });
        for (const [key, text] of own) written.set(key, text);
        settlers.push(() => resolve(value as never));
      } catch (error) {
        settlers.push(() => reject(error));
      }
    }
    if (written.size > 0) {
      await this.#store.commit(
        Array.from(written, ([key, text]) =>
          sealed({ key: utf8(key), value: text === ABSENT ? undefined : utf8(text) }),
        ),
      );
    }
    for (const [key, text] of written) this.#cache.set(key, text);
    for (const settle of settlers) settle();
  }

  async #load(key: string): Promise<string> {
    const text = await super.text(key);
    this.#cache.set(key, text);
    return text;
  }
}
