import { existsSync } from "node:fs";
import { copyFile, link, mkdtemp, readdir, rm, symlink, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { CounterfoilError, ifGone, messageOf } from "../errors.js";
import { claim, openDatabase, readsOf } from "./level-database.js";
import { damagedTables } from "./level-table.js";
import type { Reads } from "./store.js";

// Opening a LevelDB changes it. It keeps what it can read of the write-ahead file and deletes that file, deletes the
// tables that a damaged manifest does not name, and compacts damaged tables into new ones with good checksums.
// So whatever may be damaged is opened as a copy, made of hard links, and the original stays as it was found.

const PREFIX = "copy-";

type Work<T> = (copy: Reads) => Promise<T>;

interface CopyOptions {
  /** The copy shares the original's lock, and so keeps every other process out. Not for one that holds it already. */
  locks: boolean;
  without?: ReadonlyMap<string, unknown>;
  /** If CURRENT is lost, take the newest manifest. */
  findsManifest?: boolean;
}

async function withCopy<T>(folder: string, options: CopyOptions, work: Work<T>): Promise<T> {
  const copy = await mkdtemp(join(folder, PREFIX));
  try {
    if (options.locks) await writeFile(join(folder, "LOCK"), "", { flag: "a" });
    // The manifest last: then a file that has gone meanwhile is either not needed, or missed.
    const names = (await readdir(folder)).sort();
    for (const name of names) await add(folder, name, copy, options).catch(ifGone);
    const manifest = names.findLast((name) => /^MANIFEST-\d+$/.test(name));
    if (options.findsManifest && manifest && !existsSync(join(copy, "CURRENT")))
      await writeFile(join(copy, "CURRENT"), `${manifest}\n`);
    const db = await openDatabase(copy, { name: folder });
    return await work(readsOf(db)).finally(() => db.close());
  } catch (cause) {
    if (existsSync(copy)) throw cause;
    const message = `${folder} was reopened or erased from while it was being read; run this again`;
    throw new CounterfoilError("bad_folder", message, { cause });
  } finally {
    await rm(copy, { recursive: true, force: true });
  }
}

/** LevelDB may write a manifest or a table under a name that is taken, and would write through a link. */
async function add(folder: string, name: string, copy: string, { locks, without }: CopyOptions) {
  const from = join(folder, name);
  if (/^(CURRENT|MANIFEST-\d+)$/.test(name)) return copyFile(from, join(copy, name));
  if (name === "LOCK" ? !locks : !/^\d+\.(log|ldb)$/.test(name) || without?.has(name)) return;
  // It reads tables under their old extension too, and never writes one.
  const to = join(copy, name.replace(/\.ldb$/, ".sst"));
  // Some file systems have no hard links. A copy of the lock would keep nobody out.
  await link(from, to).catch(() => (name === "LOCK" ? symlink(resolve(from), to) : copyFile(from, to)));
}

/**
 * Throws unless the tables pass their checksums, up to `bytes` of them, and a copy opens and passes `vet`.
 * The caller has claimed the folder.
 */
export async function tryOpening(
  folder: string,
  { bytes, locks }: { bytes: number; locks: boolean },
  vet: Work<unknown>,
): Promise<void> {
  // A crash can leave a table unfinished. If the database opens without it, it was no part of it.
  const without = await damagedTables(folder, bytes);
  await withCopy(folder, { locks, without }, vet).catch((error: unknown) => {
    throw [...without].find(([name]) => messageOf(error).includes(name))?.[1] ?? error;
  });
}

/** Reads a stopped database, however damaged, and changes none of its files. Nothing else can open it meanwhile. */
export async function readStopped<T>(folder: string, work: Work<T>): Promise<T> {
  const release = claim(folder);
  return withCopy(folder, { locks: true, findsManifest: true }, work).finally(release);
}

/** Throws unless every table of a stopped database passes its checksums, and it opens. */
export async function checkFiles(folder: string): Promise<void> {
  const release = claim(folder);
  await tryOpening(folder, { bytes: Infinity, locks: true }, () => Promise.resolve()).finally(release);
}

/** Those that a killed process left. Call it with the lock held. */
export async function removeCopies(folder: string): Promise<void> {
  for (const name of await readdir(folder))
    if (name.startsWith(PREFIX))
      await rm(join(folder, name), { recursive: true, force: true, maxRetries: 3 });
}

/** Reads a database as it stood a moment ago, while another process may be writing to it. */
export async function readRunning<T>(folder: string, work: Work<T>): Promise<T> {
  for (let attempt = 1; ; attempt++) {
    const copy = { hasOpened: false };
    try {
      return await withCopy(folder, { locks: false }, (reads) => ((copy.hasOpened = true), work(reads)));
    } catch (error) {
      // A compaction can replace a table while the copy is being made.
      if (copy.hasOpened || attempt === 5) throw error;
    }
  }
}
