import { existsSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { Level } from "level";
import { codeOf, CounterfoilError, messageOf } from "../errors.js";
import type { Reads } from "./store.js";

export type Database = Level<Uint8Array, Uint8Array>;

export class InUse extends CounterfoilError {
  constructor(folder: string) {
    super("bad_folder", `${folder} is in use by another process; stop that one first`);
  }
}

/** A second open in one process fails, but releases the first one's lock as it does, so it must never be tried. */
const claimed = new Set<string>();

/** Keeps the rest of this process out of a folder. Returns what lets it in again. */
export function claim(folder: string): () => void {
  const path = realpathSync(folder);
  if (claimed.has(path)) throw new InUse(folder);
  claimed.add(path);
  return () => void claimed.delete(path);
}

/** With `create`, `path` must hold no database yet. Errors call it `name`. */
export async function openDatabase(path: string, { create = false, name = path } = {}): Promise<Database> {
  if (!create && !existsSync(join(path, "CURRENT")))
    throw new CounterfoilError("damaged", `${name} holds no database: it has no CURRENT file`);
  const db: Database = new Level(path, {
    keyEncoding: "view",
    valueEncoding: "view",
    // Asked to create where only CURRENT is missing, LevelDB deletes the tables.
    createIfMissing: create,
    errorIfExists: create,
    // Fewer, larger files keep compaction from stalling commits as the log grows.
    writeBufferSize: 64 << 20,
    maxFileSize: 8 << 20,
  });
  try {
    await db.open();
    return db;
  } catch (error) {
    const { cause = error } = error as { cause?: unknown };
    if (codeOf(cause) === "LEVEL_LOCKED") throw new InUse(name);
    throw new CounterfoilError(
      codeOf(cause) === "LEVEL_CORRUPTION" ? "damaged" : "bad_folder",
      `cannot open ${name}: ${messageOf(cause).replaceAll(path, name)}`,
      { cause },
    );
  }
}

export function readsOf(db: Database): Reads {
  return {
    get: (keys) => db.getMany(keys).catch(unreadable),
    scan: ({ from, to, limit }) =>
      db
        .iterator({ gte: from, lt: to, limit, highWaterMarkBytes: 1 << 20 })
        .all()
        .catch(unreadable),
  };
}

function unreadable(cause: unknown): never {
  // Any other failure may pass, as a shortage of file descriptors does.
  const code = codeOf(cause) === "LEVEL_CORRUPTION" ? "damaged" : "internal";
  throw new CounterfoilError(code, `cannot read the database: ${messageOf(cause)}`, { cause });
}
