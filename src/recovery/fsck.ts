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
import { createData, requireLedger } from "../ledger/folder.js";
import { readHead, requireSameHistory } from "../ledger/head.js";
import { lastCheckpointAt } from "../ledger/last-checkpoint.js";
import * as layout from "../ledger/layout.js";
import type { Paths } from "../ledger/paths.js";
import type { Tree } from "../merkle/tree.js";
import { checkFiles, readStopped, removeCopies } from "../store/level-copy.js";
import type { Reads, Store } from "../store/store.js";
import { checkBackup, type Entries, type OnProgress, openBackup } from "./backup-file.js";
import { rebuild } from "./rebuild.js";
import { storedEntries } from "./stored.js";

const ROWS_AT_ONCE = 4096;
/** How reading a damaged store fails. */
const UNREADABLE = ["damaged", "internal"] as const;

export interface FsckOptions {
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
  /** Where the old data is, if it was replaced. */
  kept: string | undefined;
}

/** Builds the store anew from its entries, beside the old one, and compares. Only `reindex` changes any data. */
export async function fsck(dir: string, options: FsckOptions): Promise<Verdict> {
  const paths = requireLedger(dir);
  // A link to another disk stays one.
  const data = lstatSync(paths.data).isSymbolicLink() ? await realpath(paths.data) : paths.data;
  const rebuilding = `${data}.rebuilding`;
  const problems = new Problems();
  let head: SignedHead | undefined;
  let kept: string | undefined;
  let opens = false;
  const removeRebuilt = () => rm(rebuilding, { recursive: true, force: true });

  async function check(stored: Reads): Promise<void> {
    opens = true;
    await removeRebuilt();
    const rebuilt = await createData(rebuilding);
    try {
      head = await replay(paths, stored, rebuilt, problems, options).catch(
        problems.note(...UNREADABLE, "bad_folder"),
      );
      if (head) await compareDerived(stored, rebuilt).catch(problems.note(...UNREADABLE));
    } finally {
      await rebuilt.close();
    }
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
  return { problems: [...problems.found.values()], opens, head, kept };
}

class Problems {
  /** By message, since two steps may meet one fault. */
  readonly found = new Map<string, Failure>();

  add(message: string): void {
    this.found.set(message, { code: "damaged", message });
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
  paths: Paths,
  stored: Reads,
  rebuilt: Store,
  problems: Problems,
  options: FsckOptions,
): Promise<SignedHead> {
  const { publicKey } = await loadSigner(paths.logKey);
  const record = lastCheckpointAt(paths.lastCheckpoint, publicKey);
  const signed = await record.read();
  if (!signed.isWhole) problems.add("one of the two slots of last-checkpoint is spoiled");
  // Where the stored checkpoint is what was hit, last-checkpoint covers all that anyone was shown.
  const head = await readHead(stored, publicKey, signed.largest).catch((error: unknown) => {
    if (!signed.isWhole) throw error;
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
  if (options.reindex && !signed.isWhole) await record.write(head.note);
  return head;
}

async function compareDerived(stored: Reads, rebuilt: Reads): Promise<void> {
  const [version] = await stored.get([layout.DERIVED_VERSION_KEY]);
  // Opening rebuilds it then.
  if (!version || readUint64(version) !== layout.DERIVED_VERSION) return;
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
