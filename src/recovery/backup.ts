import { existsSync } from "node:fs";
import { realpath, stat } from "node:fs/promises";
import { dirname } from "node:path";
import { type LogSource, ServedTree } from "../audit/served-tree.js";
import { openSignedHead, type SignedHead } from "../checkpoint/checkpoint.js";
import { parseTrust } from "../checkpoint/trust.js";
import { LoggedTimesReply, UNKNOWN_TIME } from "../client/api.js";
import { httpSource } from "../client/log-source.js";
import type { Transport } from "../client/transport.js";
import { equalBytes, textOf } from "../crypto/bytes.js";
import { awaitedLater, CounterfoilError, present, rethrowIfBug, within } from "../errors.js";
import { replaceFile, syncFolder } from "../keyfile/files.js";
import { loadSigner } from "../keyfile/keys.js";
import { withDatabase } from "../ledger/data.js";
import { openOwnCheckpoint, readUnbroken, requireSameHistory } from "../ledger/head.js";
import type { Paths } from "../ledger/paths.js";
import { TILE_WIDTH } from "../merkle/tile.js";
import { readStopped } from "../store/level-copy.js";
import {
  checkBackup,
  type Copy,
  type Entries,
  formatBackup,
  type OnProgress,
  openBackup,
  verified,
} from "./backup-file.js";
import { signedIn, storedEntries } from "./stored.js";

/** Entry bundles that are being fetched while an earlier one is written. */
const BUNDLES_AHEAD = 4;

/** The file replaces what is at `out` only once it has been synced, read back and verified. */
export async function writeBackup(copy: Copy, out: string, onProgress: OnProgress): Promise<void> {
  await checkReplaceable(out, copy.head);
  const path = existsSync(out) ? await realpath(out) : out;
  async function* entries(): Entries {
    let done = 0;
    for await (const some of copy.entries()) {
      yield some;
      onProgress((done += some.length), copy.head.size);
    }
  }
  const check = async (written: string) => {
    await checkBackup(await openBackup(written)).catch((error: unknown) => {
      rethrowIfBug(error);
      throw new CounterfoilError(
        error.code,
        `what was copied fails its check, so ${out} is as it was: ${error.message}`,
      );
    });
  };
  // It holds no secret, but what entries say is for readers only.
  await replaceFile(path, formatBackup({ ...copy, entries }), { mode: 0o600, check });
  await syncFolder(dirname(path));
}

/** A job that runs every night must not replace the one good copy with what a rolled-back ledger has. */
async function checkReplaceable(out: string, head: SignedHead): Promise<void> {
  const stats = await stat(out).catch(() => undefined);
  if (!stats || (stats.isFile() && stats.size === 0)) return;
  const old = stats.isFile() ? await openBackup(out).catch(() => undefined) : undefined;
  const refusal = (why: string) =>
    new CounterfoilError("usage", `${out} ${why}, so it is not replaced; name another file`);
  if (!old) throw refusal("is not a backup");
  if (old.head.origin !== head.origin) throw refusal(`is a backup of another log, ${old.head.origin}`);
  if (old.head.size > head.size)
    throw refusal(`holds ${old.head.size} entries, and the ledger only ${head.size}`);
}

/** A running ledger at a checkpoint that the caller has verified. The entries under it never change. */
export function servedCopy(transport: Transport, head: SignedHead, trust: string): Copy {
  async function loggedTimes(from: number, to: number) {
    const path = `v1/logged-times?from=${from}&to=${to}`;
    return (await transport.json(LoggedTimesReply, { path, withToken: true })).times;
  }
  return tiledCopy({ ...httpSource(transport), loggedTimes }, head, trust);
}

/** What `publish --entries` wrote. It is verified as `openBackup` verifies a file. */
export async function openPublished(source: LogSource, name: string, trust: string): Promise<Copy> {
  const note = await source.read("checkpoint");
  if (!note) throw new CounterfoilError("not_found", `${name} has no checkpoint, so it is not a log`);
  const head = within(name, () => openSignedHead(textOf(note), parseTrust(trust)));
  const copy = tiledCopy(source, head, trust);
  return { head, trust, entries: () => verified(copy.entries(), head, name) };
}

function tiledCopy(source: LogSource, head: SignedHead, trust: string): Copy {
  async function* entries(): Entries {
    const tree = await ServedTree.open(source, head);
    async function load(from: number) {
      const [leaves, times] = await Promise.all([
        tree.entries(from / TILE_WIDTH),
        source.loggedTimes?.(from, Math.min(from + TILE_WIDTH, head.size)),
      ]);
      return leaves.map((leaf, i) => ({ leaf, loggedAt: times ? (times[i] ?? NaN) : UNKNOWN_TIME }));
    }
    const ahead = [];
    for (let from = 0; from < head.size; from += TILE_WIDTH)
      if (ahead.push(awaitedLater(load(from))) > BUNDLES_AHEAD) yield await present(ahead.shift());
    for (const loading of ahead) yield await loading;
  }
  return { head, trust, entries };
}

/**
 * Lends what a stopped ledger has, even one that will not start: all up to any commit that it lost. A `caveat` says
 * what is left out.
 */
export async function withStoppedCopy<T>(
  paths: Paths,
  trust: string,
  work: (copy: Copy, caveat: string | undefined) => Promise<T>,
): Promise<T> {
  const publicKey = await logKeyOf(paths, trust);
  return readStopped(paths.data, async (store) => {
    const { head: stored } = await readUnbroken(store, publicKey);
    const { signed, cosigned } = await signedIn(paths, publicKey);
    if (signed?.size === stored.size) requireSameHistory(stored, signed);
    // A head that a crash kept out of last-checkpoint was never shown, and must not be shown here.
    const newest = signed?.isWhole && signed.size < stored.size ? signed : stored;
    const head = cosigned && equalBytes(cosigned.root, newest.root) ? cosigned : newest;
    const caveat =
      newest !== stored
        ? `This leaves out its last ${stored.size - head.size} entries, which last-checkpoint does not cover; to include them, start it first.`
        : signed && signed.largest > head.size
          ? `Its data has only ${head.size} of the ${signed.largest} entries that it signed.`
          : undefined;
    return work({ head, trust, entries: () => storedEntries(store, 0, head.size) }, caveat);
  });
}

/** The same for a database, whether or not nodes are running on it, or may. */
export async function withDatabaseCopy<T>(
  paths: Paths,
  url: string,
  trust: string,
  work: (copy: Copy, caveat: string | undefined) => Promise<T>,
): Promise<T> {
  const publicKey = await logKeyOf(paths, trust);
  const { signed } = await signedIn(paths, publicKey);
  return withDatabase(paths, url, (store) =>
    store.snapshot(async (rows, { cosigned: note }) => {
      const { head: stored } = await readUnbroken(rows, publicKey);
      const cosigned = note === null ? stored : openOwnCheckpoint(note, publicKey);
      const head = equalBytes(cosigned.root, stored.root) ? cosigned : stored;
      const caveat =
        signed && signed.size > head.size
          ? `It has only ${head.size} of the ${signed.size} entries that this node has shown.`
          : undefined;
      return work({ head, trust, entries: () => storedEntries(rows, 0, head.size) }, caveat);
    }),
  );
}

async function logKeyOf(paths: Paths, trust: string): Promise<Uint8Array> {
  return (existsSync(paths.logKey) ? await loadSigner(paths.logKey) : present(parseTrust(trust).logs[0]).key)
    .publicKey;
}
