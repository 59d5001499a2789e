import { Level } from "level";
import { codeOf, CounterfoilError, messageOf } from "../errors.js";

// Maps too large for memory. Reads are synchronous, so that code written for a Map runs on them unchanged.

type Database = Level;
type Key = string | number;

interface Row<Value> {
  value: Value | undefined;
  isChanged: boolean;
  /** Known not to be on disk, so that deleting it need not be written. */
  isNew: boolean;
}

/** JSON values, under text or under whole numbers. A value that was changed in place must be `set` again. */
export class Table<Value> {
  readonly #db: Database;
  readonly #name: string;
  /** What was read or written since the last flush. */
  readonly #rows = new Map<Key, Row<Value>>();

  constructor(db: Database, name: string) {
    this.#db = db;
    this.#name = name;
  }

  get(key: Key): Value | undefined {
    let row = this.#rows.get(key);
    if (!row) {
      const value = this.peek(key);
      this.#rows.set(key, (row = { value, isChanged: false, isNew: value === undefined }));
    }
    return row.value;
  }

  /** As of the last flush. It holds on to nothing. */
  peek(key: Key): Value | undefined {
    const text = this.#db.getSync(this.#pathOf(key));
    return text === undefined ? undefined : (JSON.parse(text) as Value);
  }

  set(key: Key, value: Value | undefined): void {
    this.#rows.set(key, { value, isChanged: true, isNew: this.#rows.get(key)?.isNew ?? false });
  }

  delete(key: Key): void {
    this.set(key, undefined);
  }

  /** In the order of their keys, as of the last flush. */
  async *values(): AsyncGenerator<Value> {
    const iterator = this.#db.values(this.#range());
    try {
      for (let page; (page = await iterator.nextv(1000)).length > 0;) {
        for (const text of page) yield JSON.parse(text) as Value;
      }
    } finally {
      await iterator.close();
    }
  }

  /** At once, and not as part of a flush. */
  async clear(): Promise<void> {
    this.#rows.clear();
    await this.#db.clear(this.#range());
  }

  /** For `Scratch.flush`. */
  drainInto(batch: ReturnType<Database["batch"]>): void {
    for (const [key, { value, isChanged, isNew }] of this.#rows) {
      if (!isChanged) continue;
      if (value !== undefined) batch.put(this.#pathOf(key), JSON.stringify(value));
      else if (!isNew) batch.del(this.#pathOf(key));
    }
    this.#rows.clear();
  }

  #pathOf(key: Key): string {
    return `${this.#name}:${typeof key === "number" ? String(key).padStart(16, "0") : key}`;
  }

  #range() {
    return { gte: `${this.#name}:`, lt: `${this.#name};` };
  }
}

export class Scratch {
  readonly #db: Database;
  readonly #tables: Pick<Table<unknown>, "drainInto">[] = [];

  private constructor(db: Database) {
    this.#db = db;
  }

  /** With `create`, the folder must hold no database yet. */
  static async open(folder: string, { create }: { create: boolean }): Promise<Scratch> {
    const db = new Level(folder, {
      createIfMissing: create,
      writeBufferSize: 32 << 20,
      maxFileSize: 8 << 20,
    });
    await db.open().catch((error: unknown) => {
      const { cause = error } = error as { cause?: unknown };
      const isLocked = codeOf(cause) === "LEVEL_LOCKED";
      const why = isLocked ? "another process is using it" : messageOf(cause);
      throw new CounterfoilError("bad_folder", `cannot open ${folder}: ${why}`, { cause });
    });
    return new Scratch(db);
  }

  /** Once for each name. */
  table<Value>(name: string): Table<Value> {
    const table = new Table<Value>(this.#db, name);
    this.#tables.push(table);
    return table;
  }

  /** Writes every table's changes, all or nothing, and frees their memory. Touch no table until it resolves. */
  async flush({ sync = false } = {}): Promise<void> {
    const batch = this.#db.batch();
    for (const table of this.#tables) table.drainInto(batch);
    await batch.write({ sync });
  }

  /** What was not flushed is lost. */
  close(): Promise<void> {
    return this.#db.close();
  }
}
