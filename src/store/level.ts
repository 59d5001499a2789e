import { join } from "node:path";
import { CounterfoilError, messageOf } from "../errors.js";
import { removeCopies, tryOpening } from "./level-copy.js";
import { claim, type Database, openDatabase, readsOf } from "./level-database.js";
import { checkTable } from "./level-table.js";
import type { Reads, Store } from "./store.js";

/** About half a million entries. The scrub checks the rest. */
const CHECKED_ON_OPENING = 256 << 20;

interface LevelOptions {
  /** The folder must then hold no database yet. */
  create?: boolean;
  /** Sees what each opening would find, before any file is changed, and throws to refuse it. */
  vet?: (found: Reads) => Promise<unknown>;
}

/** The folder must exist. */
export async function openLevelStore(folder: string, { create, vet }: LevelOptions = {}): Promise<Store> {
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
  return {
    get: (keys) => reads.get(keys),
    scan: (range) => reads.scan(range),

    async commit(writes) {
      // A chained batch costs the main thread an eighth of what an array does.
      const batch = db.batch();
      for (const { key, value } of writes) {
        if (value) batch.put(key, value);
        else batch.del(key);
      }
      await batch.write({ sync: true });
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
        return (reads = readsOf((db = await openDatabase(folder))));
      })();
      reads = onceThere(reopening);
      await reopening;
    },

    async *scrub() {
      if (db.status !== "open") return;
      const listing = (db as unknown as { getProperty(name: string): string }).getProperty(
        "leveldb.sstables",
      );
      for (const [, number = ""] of listing.matchAll(/^ (\d+):/gm))
        yield* checkTable(join(folder, `${number.padStart(6, "0")}.ldb`));
    },

    async close() {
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
