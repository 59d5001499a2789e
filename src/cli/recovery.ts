import { existsSync, statSync } from "node:fs";
import { type Checkpoint, openCheckpoint, type SignedHead } from "../checkpoint/checkpoint.js";
import { formatVerifierKey } from "../checkpoint/note.js";
import { parseTrust } from "../checkpoint/trust.js";
import { History } from "../client/history.js";
import { Transport } from "../client/transport.js";
import { WitnessWait } from "../client/witnessed.js";
import { count, CounterfoilError, present, rethrowIfBug } from "../errors.js";
import { readText } from "../keyfile/files.js";
import { loadSigner } from "../keyfile/keys.js";
import { isShared } from "../ledger/data.js";
import type { InStore } from "../ledger/folder.js";
import { pathsIn } from "../ledger/paths.js";
import { openSite } from "../publish/site.js";
import { acceptStore as accept } from "../recovery/accept.js";
import {
  openPublished,
  servedCopy,
  withDatabaseCopy,
  withStoppedCopy,
  writeBackup,
} from "../recovery/backup.js";
import { checkBackup, type Copy, type OnProgress, openBackup } from "../recovery/backup-file.js";
import { fsck as checkFolder } from "../recovery/fsck.js";
import { restore as restoreInto, type Restored } from "../recovery/restore.js";
import { shellWord } from "../rules/mend.js";
import { InUse } from "../store/level-database.js";
import { connect, type ConnectOptions, locate } from "./connect.js";
import { type CommonOptions, DEFAULT_DIR, readTrust } from "./inputs.js";
import { describeHead, EXIT, headOf, report, warn } from "./output.js";
import { askPassphrase } from "./prompt.js";
import { startProgress } from "./progress.js";

export async function backup(
  options: ConnectOptions & InStore & { out?: string; check?: string; wait: number },
): Promise<void> {
  const { out, check } = options;
  if (check !== undefined) {
    const copy = await openTrusted(check, options);
    await withProgress((onProgress) => checkBackup(copy, onProgress));
    report(options, { file: check, ...headOf(copy.head) }, [
      `${check} holds ${describeHead(copy.head)}, whole.`,
    ]);
    return;
  }
  if (out === undefined)
    throw new CounterfoilError("usage", "give --out FILE to make a backup, or --check FILE");

  const write = async (copy: Copy) => {
    await withProgress((onProgress) => writeBackup(copy, out, onProgress));
    const { quorumMet } = openCheckpoint(copy.head.note, parseTrust(copy.trust));
    if (!quorumMet)
      warn("The witnesses' quorum has not cosigned this backup's checkpoint. It restores all the same.");
    report(options, { file: out, ...headOf(copy.head) }, [
      `Wrote ${describeHead(copy.head)} to ${out}, and verified it.`,
    ]);
  };
  const writeFrom = (where: string) => (copy: Copy, caveat: string | undefined) => {
    warn(`The ledger is not running, so this reads ${where}.`, ...(caveat === undefined ? [] : [caveat]));
    return write(copy);
  };
  const { url, trust, token, folder } = await locate(options, { asReader: true });
  const trustText = await readText(
    options.trust ?? pathsIn(options.dir ?? DEFAULT_DIR).trust,
    "the trust file",
  );
  let newest: Checkpoint;
  try {
    newest = present((await connect(options, { asReader: true })).client.checkpoint);
  } catch (error) {
    rethrowIfBug(error);
    if (options.url !== undefined || !folder) throw error;
    if (isShared(folder)) {
      if (options.store === undefined)
        throw new CounterfoilError(error.code, `${error.message}; or name its database with --store`);
      await withDatabaseCopy(folder, options.store, trustText, writeFrom("its database"));
      return;
    }
    if (!existsSync(folder.data)) throw error;
    await withStoppedCopy(folder, trustText, writeFrom("its folder")).catch((cause: unknown) => {
      // It is running after all, and the first failure says why it cannot be asked.
      throw cause instanceof InUse ? error : cause;
    });
    return;
  }

  const transport = new Transport({ url, token });
  const wait = new WitnessWait(transport, new History(transport, trust, newest.note), options.wait * 1000);
  // A witness that is down must not cost a backup.
  const head = await wait.covering(newest.size).catch((error: unknown) => {
    if (error instanceof CounterfoilError && error.code === "quorum_not_met") return newest;
    throw error;
  });
  await write(servedCopy(transport, head, trustText));
}

interface RestoreOptions extends CommonOptions, InStore {
  from?: string;
  trust?: string;
  origin?: string;
  adminKey?: string;
  logKey?: string;
}

export async function restore(file: string, options: RestoreOptions): Promise<void> {
  const { dir = DEFAULT_DIR, origin, adminKey, logKey, store, from } = options;
  const copy = await openTrusted(file, options);
  const admin = adminKey === undefined ? undefined : await loadSigner(adminKey, askPassphrase);
  const { head, isMove, succession } = await withProgress((onProgress) =>
    restoreInto(copy, dir, { origin, adminKey: admin, logKey, store, from, onProgress }),
  );
  const predecessor = succession && {
    ...headOf(copy.head),
    signed_size: succession.last.size,
    reason: succession.reason,
    dir: succession.predecessor,
  };
  report(
    options,
    { dir, ...headOf(head), moved: isMove, predecessor },
    succession
      ? successionLines(copy, head, succession, dir)
      : [
          isMove
            ? `Moved ${describeHead(head)}, to ${store === undefined ? pathsIn(dir).data : "the database"}. The old copy never signs again.`
            : `Restored ${describeHead(head)} in ${dir}. It goes on under its origin, since nothing later was signed.`,
          `Next: ${serveCommand(dir)}`,
        ],
  );
}

/** The database's address stays out, since it may hold a password. */
function serveCommand(dir: string): string {
  const store = isShared(pathsIn(dir))
    ? " --store URL, and the same on each node with a new copy of that folder"
    : "";
  return `counterfoil serve --dir ${shellWord(dir)}${store}`;
}

function successionLines(
  copy: Copy,
  head: SignedHead,
  succession: NonNullable<Restored["succession"]>,
  dir: string,
) {
  const { reason, signers, predecessor } = succession;
  const inDir = `--dir ${shellWord(dir)}`;
  const { trust, adminKey } = pathsIn(dir);
  const hasWitnesses = parseTrust(copy.trust).witnesses.length > 0;
  const steps = [
    serveCommand(dir),
    `Add any key that came after the backup. Now active: ${signers.join(", ") || "none"}`,
    `counterfoil submit FILE... ${inDir}, with the gateways' own files, to bring back the later receipts`,
    "Only then revoke again any key that was revoked after the backup. If it was stolen, submit nothing that it signed since",
    `Give ${trust} to gateways and auditors${hasWitnesses ? ", and to each witness, which must add this log" : ""}`,
    `counterfoil reader add NAME ${inDir}, for each reader: the old tokens have ended`,
    ...(existsSync(adminKey) ? [`Move ${adminKey}, which is now the only admin key, off the server`] : []),
  ];
  return [
    `${copy.head.origin} is never signed again: ${reason}.`,
    `Created its successor, ${describeHead(head)}, in ${dir}. It holds the backup's receipts and keys.`,
    "Next:",
    ...steps.map((step, i) => `  ${i + 1}. ${step}`),
    "The old history stays verifiable:",
    `  counterfoil audit --tiles ${shellWord(predecessor)} --trust ${shellWord(pathsIn(predecessor).trust)}`,
  ];
}

export async function fsck(
  options: CommonOptions & InStore & { reindex?: boolean; backup?: string },
): Promise<void> {
  const { dir = DEFAULT_DIR, reindex, backup: file, store } = options;
  if (file !== undefined && !reindex) throw new CounterfoilError("usage", "--backup goes with --reindex");
  const { problems, opens, head, isRebuilt, kept } = await withProgress((onProgress) =>
    checkFolder(dir, { reindex, backup: file, store, onProgress }),
  );
  const isSound = problems.length === 0 || isRebuilt;
  const again = `counterfoil fsck --dir ${shellWord(dir)}${store === undefined ? "" : " --store URL"} --reindex`;

  function verdict(): string[] {
    // Those say what to do themselves.
    if (problems.some(({ code }) => code === "bad_folder")) return [];
    if (!head) {
      return [
        ...(opens && file === undefined
          ? [`If a backup has the damaged entries, this mends them: ${again} --backup FILE`]
          : []),
        `Where it cannot be mended, ${store === undefined ? "move the data aside" : "stop every node"} and run "counterfoil restore" with your newest backup.`,
      ];
    }
    if (kept !== undefined)
      return [`Rebuilt ${describeHead(head)}. The old data is in ${kept}; remove it when you like.`];
    if (isRebuilt) return [`Rebuilt ${describeHead(head)}.`];
    if (isSound) return [`${describeHead(head)}: sound.`];
    return [`All ${count(head.size, "entry", "entries")} are whole, so this mends the rest: ${again}`];
  }
  report(options, { sound: isSound, problems, ...(head && headOf(head)), old_data: kept }, [
    ...problems.map(({ message }) => `FAULT: ${message}`),
    ...verdict(),
  ]);
  if (!isSound) process.exitCode = EXIT.false;
}

export async function acceptStore(options: CommonOptions & InStore): Promise<void> {
  if (options.store === undefined) throw new CounterfoilError("usage", "name the database with --store");
  const { head, unasked } = await accept(options.dir ?? DEFAULT_DIR, options.store);
  warn(...unasked.map((why) => `This witness could not be asked, so it rules nothing out: ${why}`));
  report(options, { ...headOf(head), witnesses_unasked: unasked }, [
    `Nodes may sign ${describeHead(head)}, on this database.`,
    "Never promote or serve a server that did not follow this one.",
  ]);
}

/** Under --trust, or the folder's trust file. A machine that was lost has neither. */
async function openTrusted(file: string, { trust, dir = DEFAULT_DIR }: RestoreOptions): Promise<Copy> {
  const path = trust ?? [pathsIn(dir).trust].find((own) => existsSync(own));
  if (file.includes("://") || statSync(file, { throwIfNoEntry: false })?.isDirectory()) {
    if (path === undefined)
      throw new CounterfoilError("no_trusted_key", "a published copy holds no trust file; pass --trust FILE");
    await readTrust(path);
    return openPublished(openSite(file), file, await readText(path, path));
  }
  if (path !== undefined)
    return { ...(await openBackup(file, await readTrust(path))), trust: await readText(path, path) };
  const copy = await openBackup(file);
  const keys = parseTrust(copy.trust).logs.map(({ key }) => formatVerifierKey(key));
  warn(`With no --trust, this takes the backup's word that the log's key is ${keys.join(" or ")}`);
  return copy;
}

async function withProgress<T>(work: (onProgress: OnProgress) => Promise<T>): Promise<T> {
  const progress = await startProgress("entries");
  return work((done, total) => progress.show(done, total)).finally(() => progress.clear());
}
