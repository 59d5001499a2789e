import { existsSync } from "node:fs";
import { mkdir, rename } from "node:fs/promises";
import * as v from "valibot";
import { CounterfoilError, newerFormat, within } from "../errors.js";
import { createFile, readText, syncFolder } from "../keyfile/files.js";
import { parseJsonText } from "../receipt/json.js";
import { shaped } from "../receipt/shape.js";
import { openLevelStore } from "../store/level.js";
import type { PostgresStore } from "../store/postgres.js";
import type { Store } from "../store/store.js";
import { type CheckpointRecord, lastCheckpointAt } from "./last-checkpoint.js";
import type { Paths } from "./paths.js";

// Where a folder's data is: in its own LevelDB, or in a database that other folders' nodes share. The name of its
// record of checkpoints says which, so one rename moves the right to sign.

const FORMAT = 1;
const DatabaseFile = v.object({ format: v.number(), id: v.string() });

/** `pg` loads only here. */
const postgres = async () => (await import("../store/postgres.js")).PostgresStore;

export function isShared(paths: Paths): boolean {
  return existsSync(paths.lastSeen);
}

export function recordOf(paths: Paths, logKey: Uint8Array): CheckpointRecord {
  return isShared(paths)
    ? lastCheckpointAt(paths.lastSeen, logKey, { isShared: true })
    : lastCheckpointAt(paths.lastCheckpoint, logKey);
}

/** From now on the folder signs only on the database that `paths.database` names. */
export async function share(paths: Paths): Promise<void> {
  await rename(paths.lastCheckpoint, paths.lastSeen);
  await syncFolder(paths.secrets);
}

export async function createLevelData(folder: string): Promise<Store> {
  // Entries are for readers with a token, not for every user of the machine.
  await mkdir(folder, { mode: 0o700 });
  return openLevelStore(folder, { create: true });
}

/** Creates the data, at `url` or else in the folder, and closes it once filled. A failure leaves a database empty. */
export async function createData<T>(
  paths: Paths,
  url: string | undefined,
  fill: (store: Store) => Promise<T>,
): Promise<T> {
  if (url === undefined) {
    const store = await createLevelData(paths.data);
    return fill(store).finally(() => store.close());
  }
  const store = await (await postgres()).create(url);
  try {
    await mkdir(paths.secrets, { recursive: true, mode: 0o700 });
    await createFile(paths.database, `${JSON.stringify({ format: FORMAT, id: store.id })}\n`);
    return await fill(store);
  } catch (error) {
    await store.discard().catch(() => undefined);
    throw error;
  } finally {
    await store.close();
  }
}

/** Throws unless `url` is given exactly if the folder's data is in a database. */
export function requireEngine(paths: Paths, url: string | undefined): void {
  if (isShared(paths) === (url !== undefined)) return;
  throw new CounterfoilError(
    "usage",
    url === undefined
      ? "this ledger's data is in PostgreSQL; name the database with --store or COUNTERFOIL_STORE"
      : `this ledger's data is not in PostgreSQL, so leave out --store and unset COUNTERFOIL_STORE. To move it there, stop it, run "counterfoil backup", and then "counterfoil restore --store"`,
  );
}

/** The folder's own database. It can be read even where nodes may not sign. */
export async function openDatabase(paths: Paths, url: string): Promise<PostgresStore> {
  const text = await readText(paths.database, "which database is this folder's");
  const parsed = within(paths.database, () => parseJsonText(text), "bad_folder");
  const { format, id } = shaped(DatabaseFile, parsed, paths.database, "bad_folder");
  if (format > FORMAT) throw newerFormat(paths.database, format, FORMAT);
  return (await postgres()).open(url, id);
}

export async function withDatabase<T>(
  paths: Paths,
  url: string,
  work: (store: PostgresStore) => Promise<T>,
): Promise<T> {
  const store = await openDatabase(paths, url);
  return work(store).finally(() => store.close());
}
