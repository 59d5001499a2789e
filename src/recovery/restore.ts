import { existsSync, lstatSync } from "node:fs";
import { mkdir, readFile, rename, rm } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { openSignedHead, type SignedHead } from "../checkpoint/checkpoint.js";
import { ED25519, noteKey } from "../checkpoint/note.js";
import type { Trust } from "../checkpoint/trust.js";
import { equalBytes, hex, utf8 } from "../crypto/bytes.js";
import { isInProcess, randomBytes } from "../crypto/index.js";
import { CounterfoilError, messageOf, within } from "../errors.js";
import { createFile, readIfThere, replaceFile, syncFolder, unusedPath } from "../keyfile/files.js";
import { type GivenKey, holderOf, loadSigner } from "../keyfile/keys.js";
import { createData, isShared, share } from "../ledger/data.js";
import { checkOrigin, type GivenKeys, type InStore, MAX_ORIGIN_BYTES } from "../ledger/folder.js";
import { type Paths, pathsIn } from "../ledger/paths.js";
import { DROP } from "../store/postgres-standing.js";
import { checkBackup, type Copy, type OnProgress } from "./backup-file.js";
import { oldDatabase, oldFolderData } from "./move.js";
import { rebuild } from "./rebuild.js";
import { signedIn } from "./stored.js";
import { createSuccessor, type Successor } from "./successor.js";
import { writeTiles } from "./tile-folder.js";

const SECRETS = ["logKey", "adminKey", "readerToken", "lastCheckpoint", "database", "lastSeen"] as const;

export interface RestoreOptions extends GivenKeys, InStore {
  /** The database that the folder's log is to be moved from. */
  from?: string | undefined;
  /** Any but the backup's own asks for a successor. */
  origin?: string | undefined;
  onProgress: OnProgress;
}

export interface Restored {
  head: SignedHead;
  /** Whether an old store was retired. */
  isMove?: boolean;
  succession?: Pick<Successor, "signers"> & {
    /** Why the old log could not go on. */
    reason: string;
    /** The newest that it is known to have signed. */
    last: SignedHead;
    /** Where its history is. */
    predecessor: string;
  };
}

/** Into a folder that has no data, or from one store to another. Nothing is changed until the new data is whole. */
export async function restore(backup: Copy, dir: string, options: RestoreOptions): Promise<Restored> {
  const paths = pathsIn(dir);
  const { head } = backup;
  if (options.origin !== undefined) checkOrigin(options.origin);
  const keepsOrigin = (options.origin ?? head.origin) === head.origin;
  const old = oldStoreOf(paths, head, keepsOrigin, options);
  await old?.check();
  const { last, doubt } = await judge(paths, head);
  const reason = doubt ?? (keepsOrigin ? undefined : "you named another origin");
  if (old && reason !== undefined)
    throw new CounterfoilError("usage", `the log cannot be moved under its own origin: ${reason}`);
  if (reason !== undefined) await checkCustody(paths, options.logKey);
  await checkBackup(backup);
  const onProgress = (done: number) => options.onProgress(Math.min(done, head.size), head.size);

  await mkdir(dir, { recursive: true });
  // Not recursive, so that of two restores at once, one fails here.
  const staged = pathsIn(paths.restoring);
  await mkdir(paths.restoring, { mode: 0o700 }).catch(async (cause: unknown) => {
    if (!existsSync(paths.restoring)) throw cause;
    // No node can have opened a database that only the staged folder names.
    const [filled, own] = await Promise.all([staged.database, paths.database].map(readIfThere));
    const isOrphan = filled !== undefined && !(filled === own && isShared(paths));
    const more = isOrphan ? `, and in the database that it was filling, run: ${DROP}` : "";
    const message = `${paths.restoring} exists; if no other restore is running, remove it${more}`;
    throw new CounterfoilError("bad_folder", message, { cause });
  });
  try {
    if (reason === undefined) {
      await createData(staged, options.store, async (store) => {
        await rebuild(store, {
          origin: head.origin,
          entries: backup.entries(),
          headOf: () => last,
          onProgress,
        });
        await store.shared?.keepCosigned(head);
        await old?.retire();
      });
      // A crash from here on leaves a folder that signs nowhere, and can be restored again.
      if (!existsSync(paths.trust)) await createFile(paths.trust, backup.trust, 0o644);
      if (options.store === undefined) {
        if (old) await replaceFile(paths.cosigned, [head.note]);
        await rename(staged.data, paths.data);
      } else {
        await replaceFile(paths.database, [await readFile(staged.database)], { mode: 0o600 });
        await share(paths);
        await rm(paths.cosigned, { force: true });
      }
      return { head, isMove: old !== undefined };
    }

    const { origin = successorOrigin(head.origin) } = options;
    const { signers, ...successor } = await createSuccessor(paths.restoring, {
      backup,
      last,
      origin,
      store: options.store,
      keys: options,
      onProgress,
    });
    const predecessor = await handOver(backup, dir);
    return { ...successor, succession: { signers, reason, last, predecessor } };
  } finally {
    await rm(paths.restoring, { recursive: true, force: true });
    await Promise.all([dir, dirname(dir)].map(syncFolder));
  }
}

function oldStoreOf(paths: Paths, head: SignedHead, keepsOrigin: boolean, { store, from }: RestoreOptions) {
  if (lstatSync(paths.data, { throwIfNoEntry: false })) {
    if (store !== undefined && from === undefined && !isShared(paths)) return oldFolderData(paths, head);
    throw new CounterfoilError(
      "bad_folder",
      `${paths.data} exists, and restore replaces nothing. "counterfoil fsck" may mend it; ` +
        "otherwise stop the ledger and move that aside",
    );
  }
  if (from !== undefined) {
    if (isShared(paths)) return oldDatabase(paths, from, head);
    throw new CounterfoilError("usage", "this folder's log is not in PostgreSQL, so leave out --from");
  }
  if (!isShared(paths) || !keepsOrigin) return undefined;
  throw new CounterfoilError(
    "usage",
    "this folder's log is in PostgreSQL, where other nodes may sign. To move it, name that database with --from. " +
      "If that is lost or stopped for good, stop every node, and name a successor log with --origin",
  );
}

/** A successor's key must not come to lie in the folder unasked, nor be one that is about to be moved aside. */
async function checkCustody(paths: Paths, logKey: GivenKey | undefined): Promise<void> {
  const holder = typeof logKey === "string" ? await holderOf(logKey) : undefined;
  if (holder !== undefined && dirname(holder) === resolve(paths.secrets))
    throw new CounterfoilError(
      "usage",
      `--log-key must be outside ${paths.secrets}, whose keys a successor retires`,
    );
  if (logKey === undefined && existsSync(paths.logKey) && !isInProcess(await loadSigner(paths.logKey))) {
    throw new CounterfoilError(
      "usage",
      `this takes a successor log, and the old one's key is held elsewhere; name the new one's with --log-key, or move ${paths.logKey} aside to have a file made`,
    );
  }
}

/** The old log may go on only if its own folder shows that the backup's checkpoint is the last that it signed. */
async function judge(
  paths: Paths,
  head: SignedHead,
): Promise<{ last: SignedHead; doubt: string | undefined }> {
  if (!existsSync(paths.logKey)) return { last: head, doubt: "the folder does not have the log's key" };
  const { publicKey } = await loadSigner(paths.logKey).catch((cause: unknown) => {
    const message = `${paths.logKey} cannot be read as a key; put it back, or move it aside to go on in a successor log`;
    throw new CounterfoilError("bad_folder", message, { cause });
  });
  const trust: Pick<Trust, "logs"> = { logs: [{ key: noteKey(head.origin, ED25519, publicKey) }] };
  const belongs = () => openSignedHead(head.note, trust);
  within(`${paths.logKey} is the key of another log; restore into another --dir`, belongs, "bad_folder");

  const { signed, cosigned } = await signedIn(paths, publicKey);
  // Of equal sizes last-checkpoint's wins, which has only the log's own lines, as a stored checkpoint must.
  const last = [cosigned, signed].reduce<SignedHead>(
    (most, each) => (each && each.size >= most.size ? each : most),
    head,
  );

  if (last.size > head.size)
    return { last, doubt: `it has signed ${last.size} entries, and the backup has ${head.size}` };
  if (!signed?.isWhole) return { last, doubt: "last-checkpoint is missing or damaged" };
  // One that is older than the backup is a stale copy, and shows nothing.
  if (!equalBytes(signed.root, head.root))
    return { last, doubt: "last-checkpoint is not the backup's checkpoint" };
  return {
    last,
    doubt: existsSync(paths.conflict)
      ? `${paths.conflict} shows that its key signed another tree`
      : undefined,
  };
}

/**
 * Puts the successor in place, and keeps the old log's history and files where they can be audited, but not served.
 * All that needs room comes first, so that a full or dead disk leaves the folder as it was; the rest only renames.
 */
async function handOver(backup: Copy, dir: string): Promise<string> {
  const predecessor = unusedPath(join(dir, "predecessor"));
  const paths = pathsIn(dir);
  const [staged, history] = [pathsIn(paths.restoring), join(paths.restoring, "predecessor")];
  await mkdir(history, { mode: 0o700 });
  await writeTiles(history, backup);
  await createFile(pathsIn(history).trust, backup.trust, 0o644);

  // File by file, since the secrets may be on a disk of their own.
  await mkdir(paths.secrets, { recursive: true, mode: 0o700 }).catch((cause: unknown) => {
    throw new CounterfoilError(
      "bad_folder",
      `${paths.secrets} cannot be written to; mend or remove it: ${messageOf(cause)}`,
    );
  });
  const secrets = SECRETS.filter((part) => existsSync(staged[part]));
  for (const part of secrets) {
    await rm(`${paths[part]}.successor`, { force: true });
    await createFile(`${paths[part]}.successor`, await readFile(staged[part]));
  }

  await rename(history, predecessor);
  for (const part of SECRETS)
    if (existsSync(paths[part]))
      await rename(paths[part], unusedPath(`${paths[part]}.${basename(predecessor)}`));
  for (const part of ["trust", "cosigned", "conflict"] as const)
    if (existsSync(paths[part])) await rename(paths[part], pathsIn(predecessor)[part]);
  await rename(staged.trust, paths.trust);
  if (existsSync(staged.data)) await rename(staged.data, paths.data);
  for (const part of secrets) await rename(`${paths[part]}.successor`, paths[part]);
  await syncFolder(paths.secrets);
  return predecessor;
}

/** Random, since two restores of one backup must not share an origin. It replaces an earlier such ending. */
function successorOrigin(origin: string): string {
  const stem = Array.from(origin.replace(/~[0-9a-f]{8}$/, ""));
  while (utf8(stem.join("")).length > MAX_ORIGIN_BYTES - 9) stem.pop();
  return `${stem.join("")}~${hex.encode(randomBytes(4))}`;
}
