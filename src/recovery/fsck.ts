import { lstatSync } from "node:fs";
import { realpath, rename, rm } from "node:fs/promises";
import { dirname } from "node:path";
import type { SignedHead } from "../checkpoint/checkpoint.js";
import { ED25519, noteKey } from "../checkpoint/note.js";
import { equalBytes, readUint64 } from "../crypto/bytes.js";
import {
  CounterfoilError,
  type ErrorCode,
  type Failure,
  failureOf,
  present,
  rethrowIfBug,
} from "../errors.js";
import { syncFolder, unusedPath } from "../keyfile/files.js";
import { loadSigner } from "../keyfile/keys.js";
import { createLevelData, recordOf, withDatabase } from "../ledger/data.js";
import { type InStore, requireLedger } from "../ledger/folder.js";
import { readHead, requireSameHistory } from "../ledger/head.js";
import type { Recorded } from "../ledger/last-checkpoint.js";
import * as layout from "../ledger/layout.js";
import type { Paths } from "../ledger/paths.js";
import type { Tree } from "../merkle/tree.js";
import { checkFiles, readStopped, removeCopies } from "../store/level-copy.js";
import type { PostgresStore, Rows } from "../store/postgres.js";
import type { Reads, Store } from "../store/store.js";
import { checkBackup, type Entries, type OnProgress, openBackup } from "./backup-file.js";
import { rebuild } from "./rebuild.js";
import { storedEntries } from "./stored.js";

const ROWS_AT_ONCE = 4096;
/** Fewer, since a run of entries may have 100 kB. */
const ROWS_COPIED_AT_ONCE = 512;
/** How reading a damaged store fails. */
const UNREADABLE = ["damaged", "internal"] as const;

export interface FsckOptions extends InStore {
  reindex?: boolean | undefined;
  /** With `reindex`: a backup, whose entries stand in for the stored ones as far as it goes. */
  backup?: string | undefined;
  onProgress: OnProgress;
}

export interface Verdict {
  problems: Failure[];
  /** False if LevelDB cannot open it at all. */
  opens: boolean;
  /** Present if every entry is whole, so that all else can be rebuilt. */
  head: SignedHead | undefined;
  isRebuilt: boolean;
  /** Where a folder's old data then is. */
  kept?: string | undefined;
}

/** Builds the store anew from its entries, beside the old one, and compares. Only `reindex` changes any data. */
export async function fsck(dir: string, options: FsckOptions): Promise<Verdict> {
  const paths = requireLedger(dir, options.store);
  const problems = new Problems();
  const verdict = await (options.store === undefined
    ? checkFolder(paths, problems, options)
    : withDatabase(paths, options.store, (store) => checkDatabase(store, paths, problems, options)));
  return { problems: [...problems.found.values()], ...verdict };
}

type Outcome = Omit<Verdict, "problems">;

async function checkFolder(paths: Paths, problems: Problems, options: FsckOptions): Promise<Outcome> {
  // A link to another disk stays one.
  const data = lstatSync(paths.data).isSymbolicLink() ? await realpath(paths.data) : paths.data;
  const rebuilding = `${data}.rebuilding`;
  let head: SignedHead | undefined;
  let kept: string | undefined;
  let opens = false;
  const removeRebuilt = () => rm(rebuilding, { recursive: true, force: true });

  async function check(stored: Reads): Promise<void> {
    opens = true;
    await removeRebuilt();
    const rebuilt = await createLevelData(rebuilding);
    head = await compare(paths, (work) => work(stored), rebuilt, problems, options).finally(() =>
      rebuilt.close(),
    );
    if (head && options.reindex) {
      kept = unusedPath(`${data}.old`);
      await rename(data, kept);
      // A crash here leaves a folder with no data, which does not start; either copy can be put in its place.
      await rename(rebuilding, data);
      await Promise.all([syncFolder(dirname(data)), removeCopies(kept)]);
    } else if (problems.found.size === 0) {
      await rm(paths.damage, { force: true });
    }
  }
  await checkFiles(paths.data).catch(problems.note("damaged"));
  await readStopped(paths.data, (stored) => check(stored).finally(removeRebuilt)).catch(
    problems.note("damaged"),
  );
  return { opens, head, isRebuilt: kept !== undefined, kept };
}

/** Nodes may go on meanwhile, unless it is to be rebuilt. */
async function checkDatabase(
  store: PostgresStore,
  paths: Paths,
  problems: Problems,
  options: FsckOptions,
): Promise<Outcome> {
  const scratch = `${paths.data}.checking`;
  const remove = () => rm(scratch, { recursive: true, force: true });
  await remove();
  const rebuilt = await createLevelData(scratch);
  try {
    const head = await compare(paths, (work) => store.snapshot(work), rebuilt, problems, options);
    const toRebuild = options.reindex ? head : undefined;
    if (toRebuild ?? problems.found.size === 0) {
      await store.amend(async (rows, { stopped }) => {
        if (toRebuild) await replaceRows(rows, rebuilt, toRebuild);
        else if (stopped && stopped.kind !== "damaged")
          problems.add(`the database is stopped: ${stopped.reason}`, "bad_folder");
        return stopped?.kind === "damaged" ? null : stopped;
      });
    }
    return { opens: true, head, isRebuilt: toRebuild !== undefined };
  } finally {
    await rebuilt.close().finally(remove);
  }
}

async function replaceRows(rows: Rows, rebuilt: Reads, { size }: SignedHead): Promise<void> {
  if (!(await rows.get([layout.checkpointKey(size)]))[0])
    throw new CounterfoilError("usage", "the log has grown meanwhile; stop every node, and run this again");
  await rows.clear();
  for (let from: Uint8Array = new Uint8Array(); ;) {
    const page = await rebuilt.scan({ from, to: layout.DERIVED.to, limit: ROWS_COPIED_AT_ONCE });
    await rows.write(page.map(([key, value]) => ({ key, value })));
    if (page.length < ROWS_COPIED_AT_ONCE) return;
    [from] = present(page.at(-1));
  }
}

/** Returns the head if every entry is whole. */
async function compare(
  paths: Paths,
  withStored: <T>(work: (stored: Reads) => Promise<T>) => Promise<T>,
  rebuilt: Store,
  problems: Problems,
  options: FsckOptions,
): Promise<SignedHead | undefined> {
  const { publicKey } = await loadSigner(paths.logKey);
  const record = recordOf(paths, publicKey);
  // First, since a running node may move it past the rows.
  const signed = await record.read().catch(problems.note("bad_folder"));
  if (!signed) return undefined;
  if (!signed.isWhole) problems.add("one of the two slots of last-checkpoint is spoiled");
  return withStored(async (stored) => {
    const head = await replay({ publicKey, signed }, stored, rebuilt, problems, options).catch(
      problems.note(...UNREADABLE, "bad_folder"),
    );
    if (!head) return undefined;
    if (options.reindex && !signed.isWhole) await record.write(head.note);
    await compareDerived(stored, rebuilt, options).catch(problems.note(...UNREADABLE));
    return head;
  });
}

class Problems {
  /** By message, since two steps may meet one fault. */
  readonly found = new Map<string, Failure>();

  add(message: string, code: ErrorCode = "damaged"): void {
    this.found.set(message, { code, message });
  }

  /** For `catch`. Any other error means that there is no verdict. */
  note(...codes: ErrorCode[]): (error: unknown) => undefined {
    return (error) => {
      rethrowIfBug(error);
      if (!codes.includes(error.code)) throw error;
      this.found.set(error.message, failureOf(error));
    };
  }
}

async function replay(
  { publicKey, signed }: { publicKey: Uint8Array; signed: Recorded },
  stored: Reads,
  rebuilt: Store,
  problems: Problems,
  options: FsckOptions,
): Promise<SignedHead> {
  // Where the stored checkpoint is what was hit, last-checkpoint covers all that anyone was shown. One node's does not.
  const head = await readHead(stored, publicKey, signed.largest).catch((error: unknown) => {
    if (!signed.isWhole || options.store !== undefined) throw error;
    problems.note(...UNREADABLE)(error);
    return signed;
  });
  const { origin, size } = head;

  const logs = [{ key: noteKey(origin, ED25519, publicKey) }];
  const backup = options.backup === undefined ? undefined : await openBackup(options.backup, { logs });
  if (backup) await checkBackup(backup);
  let times = 0;
  async function* entries(): Entries {
    if (backup) yield* backup.entries();
    yield* storedEntries(stored, backup?.head.size ?? 0, size, () => times++);
    if (times > 0)
      problems.add(
        `the logging times of ${times} entries fail their checksum; a rebuild gives them the time before`,
      );
  }
  async function headOf(tree: Tree): Promise<SignedHead> {
    if (equalBytes(tree.root(), head.root))
      requireSameHistory({ origin, root: await tree.rootAt(signed.size) }, signed);
    return head;
  }
  await rebuild(rebuilt, {
    origin,
    entries: entries(),
    headOf,
    onProgress: (done) => options.onProgress(done, size),
  });
  return head;
}

async function compareDerived(stored: Reads, rebuilt: Reads, { store }: InStore): Promise<void> {
  const [version] = await stored.get([layout.DERIVED_VERSION_KEY]);
  // Opening a folder rebuilds it then.
  if (store === undefined && (!version || readUint64(version) !== layout.DERIVED_VERSION)) return;
  for (let { from } = layout.DERIVED; ;) {
    const range = { from, to: layout.DERIVED.to, limit: ROWS_AT_ONCE };
    const [found, right] = await Promise.all([stored.scan(range), rebuilt.scan(range)]);
    const rights = right.flat();
    if (
      found.length !== right.length ||
      found.flat().some((bytes, i) => !equalBytes(bytes, present(rights[i])))
    )
      throw new CounterfoilError(
        "damaged",
        "the stored tiles, indexes or findings are not those that the entries give",
      );
    if (right.length < ROWS_AT_ONCE) return;
    [from] = present(right.at(-1));
  }
}
