import { existsSync } from "node:fs";
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { CounterfoilError, messageOf } from "../errors.js";
import { removeCopies, tryOpening } from "./level-copy.js";
import { claim, type Database, openDatabase, readsOf } from "./level-database.js";
import { checkTable } from "./level-table.js";
import type { Reads, Store } from "./store.js";

/** About half a million entries. The scrub checks the rest. */
const CHECKED_ON_OPENING = 256 << 20;

/** Each opening replays the write-ahead file twice, so closing turns one of this size into a table. */
const FLUSHED_ON_CLOSING = 4 << 20;

const NO_KEY = Uint8Array.of(0);

interface LevelOptions {
  /** The folder must then hold no database yet. */
  create?: boolean;
  /** Sees what each opening would find, before any file is changed, and throws to refuse it. */
  vet?: (found: Reads) => Promise<unknown>;
}

export interface LevelStore extends Store {
  /**
   * Rewrites the files that hold this range, ends included. A deleted value leaves them when its deletion comes down
   * upon it from a newer file, so compact, then delete, then compact again. It reports no failure, but the next commit does.
   */
  compact(first: Uint8Array, last: Uint8Array): Promise<void>;
}

/** What LevelDB has beyond the interface that `level` declares. */
interface Engine {
  getProperty(name: string): string;
  compactRange(first: Uint8Array, last: Uint8Array): Promise<void>;
}

/** The folder must exist. */
export async function openLevelStore(
  folder: string,
  { create, vet }: LevelOptions = {},
): Promise<LevelStore> {
  const release = claim(folder);
  const tryFirst = async (locks: boolean) =>
    vet && tryOpening(folder, { bytes: CHECKED_ON_OPENING, locks }, vet);
  let db: Database;
  try {
    await tryFirst(true);
    db = await openDatabase(folder, { create });
  } catch (error) {
    release();
    throw error;
  }
  // Another process that is just finding the folder in use may still be writing to its copy.
  await removeCopies(folder).catch(() => undefined);

  let reads = readsOf(db);
  /** Bytes committed since the opening. NaN after a failure, when nothing more may be written. */
  let committed = 0;
  const engine = () => db as unknown as Engine;
  const tables = () =>
    Array.from(
      engine()
        .getProperty("leveldb.sstables")
        .matchAll(/^ (\d+):/gm),
      ([, number = ""]) => `${number.padStart(6, "0")}.ldb`,
    );
  return {
    get: (keys) => reads.get(keys),
    scan: (range) => reads.scan(range),

    async commit(writes) {
      // A chained batch costs the main thread an eighth of what an array does.
      const batch = db.batch();
      for (const { key, value } of writes) {
        if (value) batch.put(key, value);
        else batch.del(key);
        committed += value?.length ?? 0;
      }
      await batch.write({ sync: true }).catch((error: unknown) => {
        committed = NaN;
        throw error;
      });
    },

    async reopen() {
      // While the disk is still full this fails, and the old handle goes on reading. That handle may also be
      // compacting, so what looks like damage counts only once it is closed.
      if (db.status === "open") {
        await tryFirst(false).catch((error: unknown) => {
          if (!(error instanceof CounterfoilError && error.code === "damaged")) throw error;
        });
      }
      const reopening = (async () => {
        await db.close();
        await tryFirst(true);
        committed = 0;
        return (reads = readsOf((db = await openDatabase(folder))));
      })();
      reads = onceThere(reopening);
      await reopening;
    },

    async *scrub() {
      if (db.status !== "open") return;
      for (const name of tables()) yield* checkTable(join(folder, name));
    },

    async compact(first, last) {
      await engine().compactRange(first, last);
      // A table that was being read when it was replaced stays until the next flush. Those still being written are newer.
      const live = tables();
      const isStale = (name: string) =>
        name.endsWith(".ldb") && !live.includes(name) && live.some((each) => parseInt(each) > parseInt(name));
      const stale = (await readdir(folder)).filter(isStale);
      for (
        let tries = 0;
        stale.some((name) => existsSync(join(folder, name)) && !tables().includes(name));
        tries++
      ) {
        if (tries === 100)
          throw new CounterfoilError("timed_out", `old tables in ${folder} are still being read`);
        await sleep(50);
        await engine().compactRange(NO_KEY, NO_KEY);
      }
    },

    async close() {
      if (db.status === "open" && committed >= FLUSHED_ON_CLOSING)
        await engine().compactRange(NO_KEY, NO_KEY);
      await db.close();
      release();
    },
  };
}

function onceThere(reopening: Promise<Reads>): Reads {
  const there = () =>
    reopening.catch((cause: unknown) => {
      throw new CounterfoilError("halted", `the store could not be reopened: ${messageOf(cause)}`, { cause });
    });
  return {
    get: async (keys) => (await there()).get(keys),
    scan: async (range) => (await there()).scan(range),
  };
}
