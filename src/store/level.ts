import { existsSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { Level } from "level";
import { CounterfoilError, messageOf } from "../errors.js";
import type { Store } from "./store.js";

/** A second open in one process fails, but releases the first one's lock as it does, so it must never be tried. */
const openHere = new Set<string>();

/** The folder must exist. With `create`, it must hold no database yet. */
export async function openLevelStore(folder: string, { create = false } = {}): Promise<Store> {
  const path = realpathSync(folder);
  const inUse = new CounterfoilError(
    "bad_folder",
    `${folder} is in use by another process; stop that one first`,
  );
  if (openHere.has(path)) throw inUse;
  if (!create && !existsSync(join(path, "CURRENT"))) {
    throw new CounterfoilError(
      "bad_folder",
      `${folder} holds no database (it has no CURRENT file); nothing was changed`,
    );
  }

  openHere.add(path);
  const db = new Level<Uint8Array, Uint8Array>(path, {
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
  } catch (error) {
    openHere.delete(path);
    const { cause = error } = error as { cause?: { code?: string } };
    if ((cause as { code?: string }).code === "LEVEL_LOCKED") throw inUse;
    throw new CounterfoilError("damaged", `cannot open ${folder}: ${messageOf(cause)}`, { cause });
  }

  return {
    get: (keys) => db.getMany(keys),
    scan: ({ from, to, limit }) =>
      db.iterator({ gte: from, lt: to, limit, highWaterMarkBytes: 1 << 20 }).all(),
    async commit(writes) {
      // A chained batch costs the main thread an eighth of what an array does.
      const batch = db.batch();
      for (const { key, value } of writes) {
        if (value) batch.put(key, value);
        else batch.del(key);
      }
      await batch.write({ sync: true });
    },
    async close() {
      await db.close();
      openHere.delete(path);
    },
  };
}
