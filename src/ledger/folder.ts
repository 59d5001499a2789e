import { existsSync } from "node:fs";
import { mkdir, rm, rmdir } from "node:fs/promises";
import { dirname } from "node:path";
import { ED25519, formatVerifierKey, isKeyName, noteKey } from "../checkpoint/note.js";
import { formatLogTrust } from "../checkpoint/trust.js";
import { base64url, equalBytes, hex, utf8 } from "../crypto/bytes.js";
import { randomBytes, type Signer } from "../crypto/index.js";
import { CounterfoilError, present } from "../errors.js";
import { createFile, readIfThere, syncFolder } from "../keyfile/files.js";
import { createKeyFile, type GivenKey, kindOf, loadSigner, referTo, signerOf } from "../keyfile/keys.js";
import { tried, trySigning } from "../keyfile/outside.js";
import { type Change, LOG_FORMAT_VERSION, newReaderToken } from "../receipt/control.js";
import type { Entry } from "../receipt/entry.js";
import { signControl } from "../receipt/sign.js";
import { shellWord } from "../rules/mend.js";
import { openLevelStore } from "../store/level.js";
import type { Reads } from "../store/store.js";
import { createData, isShared, openDatabase, recordOf, requireEngine, share } from "./data.js";
import { readHead } from "./head.js";
import { createLastCheckpoint, lastCheckpointAt } from "./last-checkpoint.js";
import { Ledger, type LedgerOptions, type LedgerParts } from "./ledger.js";
import { Log } from "./log.js";
import { type Paths, pathsIn } from "./paths.js";

/** The limit of an ML-DSA cosignature, which some witnesses use. */
export const MAX_ORIGIN_BYTES = 255;

export interface NewLedger {
  origin: string;
  /** The log's public key, as the trust file lists it. */
  verifierKey: string;
}

/** Witnesses tell logs apart by origin, so the default is unique. */
function newOrigin(): string {
  return `counterfoil.local/${hex.encode(randomBytes(8))}`;
}

export function checkOrigin(origin: string): void {
  if (isKeyName(origin) && !origin.includes("://") && utf8(origin).length <= MAX_ORIGIN_BYTES) return;
  throw new CounterfoilError(
    "usage",
    `an origin is a URL without its scheme, such as ledger.example.com/prod: no spaces, no "+", at most ${MAX_ORIGIN_BYTES} bytes`,
  );
}

export interface InStore {
  /** A postgres:// URL, for data that is not in the folder. */
  store?: string | undefined;
}

/** Creates a ledger folder: keys, a trust file, and a log of genesis and the grant of `secrets/reader.token`. */
export async function initLedger(
  dir: string,
  { origin = newOrigin(), store: url, ...given }: { origin?: string | undefined } & InStore & GivenKeys = {},
): Promise<NewLedger> {
  checkOrigin(origin);
  const paths = pathsIn(dir);
  const taken = [paths.data, paths.secrets, paths.trust].find((path) => existsSync(path));
  if (taken !== undefined)
    throw badFolder(`${taken} already exists, and init replaces nothing; use another --dir`);

  const isNew = !existsSync(dir);
  const { key, entries, ...secrets } = await createSecrets(dir, origin, {}, given);
  try {
    await createFile(paths.trust, formatLogTrust(key), 0o644);
    await createData(paths, url, (store) =>
      Log.create({ ...secrets, store, now: Date.now }, origin, entries),
    );
    if (url !== undefined) await share(paths);
  } catch (error) {
    // Nothing of it was shown to anyone, and all three were made just now.
    await Promise.all(
      [paths.data, paths.secrets, paths.trust].map((path) => rm(path, { recursive: true, force: true })),
    );
    if (isNew) await rmdir(dir).catch(() => undefined);
    throw error;
  }
  await Promise.all([dir, dirname(dir)].map(syncFolder));
  return { origin, verifierKey: formatVerifierKey(key) };
}

type Lineage = Pick<Extract<Change, { type: "ledger.genesis.v1" }>, "predecessor" | "earlier_origins">;

/** Keys that are kept elsewhere. For each that is not given, a new one is made in the folder. */
export interface GivenKeys {
  logKey?: GivenKey | undefined;
  adminKey?: GivenKey | undefined;
}

/** A new log's secrets, and its first entries. An admin whose key is kept elsewhere gets no file. */
export async function createSecrets(
  dir: string,
  origin: string,
  lineage: Lineage,
  { logKey, adminKey }: GivenKeys,
) {
  const paths = pathsIn(dir);
  // Before anything is created, so that a key which cannot sign leaves no half of a folder.
  const [log, given] = await Promise.all(
    [logKey, adminKey].map(async (key) => (key === undefined ? key : signerOf(key))),
  );
  if (log && kindOf(log) !== "Ed25519")
    throw new CounterfoilError("usage", "a log's key is Ed25519 alone, as witnesses and C2SP clients need");
  if (log && given && equalBytes(log.publicKey, given.publicKey))
    throw new CounterfoilError("usage", "the log and its admin each need a key of their own");
  if (log) await trySigning(log);
  const reader = newReaderToken();
  const early = given && (await firstEntries(origin, lineage, given, reader.hash));

  await mkdir(dir, { recursive: true });
  // Not recursive, so that of two at once, one fails here.
  await mkdir(paths.secrets, { mode: 0o700 });
  if (log) await referTo(paths.logKey, present(logKey), log);
  const signer = log ?? (await createKeyFile(paths.logKey));
  const admin = given ?? (await createKeyFile(paths.adminKey));
  await createFile(paths.readerToken, `${reader.token}\n`);
  await createLastCheckpoint(paths.lastCheckpoint);
  return {
    signer,
    admin,
    key: noteKey(origin, ED25519, signer.publicKey),
    record: lastCheckpointAt(paths.lastCheckpoint, signer.publicKey),
    entries: early ?? (await firstEntries(origin, lineage, admin, reader.hash)),
  };
}

export interface OpenOptions extends LedgerOptions, InStore {
  /** Signs with the log's key, where the folder holds only its public half. */
  signer?: Signer | undefined;
}

/** Opens a ledger folder. It never creates or repairs one: a log that starts afresh under an old key is a fork. */
export async function openLedger(dir: string, options: OpenOptions = {}): Promise<Ledger> {
  const paths = requireLedger(dir, options.store);
  try {
    const damage = await readIfThere(paths.damage);
    if (damage !== undefined)
      throw new CounterfoilError("damaged", `the ledger found damage when it last ran: ${damage.trim()}`);
    return await Ledger.open(await openParts(dir, options), options);
  } catch (cause) {
    if (!(cause instanceof CounterfoilError && cause.code === "damaged")) throw cause;
    const advice = `"counterfoil fsck --dir ${shellWord(dir)}" says what can be done`;
    throw new CounterfoilError("damaged", `${cause.message}; ${advice}`, { cause });
  }
}

/** Throws unless the folder has all of a ledger's parts. */
export function requireLedger(dir: string, url?: string): Paths {
  const paths = pathsIn(dir);
  const [hasKey, hasData] = [existsSync(paths.logKey), existsSync(paths.data) || isShared(paths)];
  const lacks = (what: string, path: string) =>
    badFolder(`${dir} has ${what}. Put ${path} back, or continue from a backup with "counterfoil restore"`);
  if (!hasKey && !hasData)
    throw badFolder(`there is no ledger in ${dir}; create one with "counterfoil init --dir ${dir}"`);
  if (!hasData && existsSync(`${paths.data}.rebuilding`))
    throw badFolder(
      `an fsck was cut off after moving ${paths.data} aside; rename ${paths.data}.rebuilding to that`,
    );
  if (!hasData)
    throw lacks("a log key but no data, and starting empty would sign a second history", paths.data);
  if (!hasKey) throw lacks("data but no log key, so nothing can be signed", paths.logKey);
  requireEngine(paths, url);
  if (existsSync(paths.moved) && url === undefined)
    throw badFolder(`${paths.data} was moved to PostgreSQL, and never signs again`);
  if (!existsSync(paths.lastCheckpoint) && url === undefined)
    throw lacks("no last-checkpoint, so nothing shows that its data is the newest", paths.lastCheckpoint);
  return paths;
}

export async function openParts(
  dir: string,
  { signer: given, store: url }: OpenOptions = {},
): Promise<LedgerParts> {
  const paths = pathsIn(dir);
  const own = await loadSigner(paths.logKey);
  const signer = await tried(given ? await signerOf(given) : own);
  if (!equalBytes(signer.publicKey, own.publicKey))
    throw new CounterfoilError("usage", `the signer's key is not the one in ${paths.logKey}`);
  const record = recordOf(paths, signer.publicKey);
  const vet = async (found: Reads) => readHead(found, signer.publicKey, (await record.read()).largest);
  const store = await (url === undefined ? openLevelStore(paths.data, { vet }) : openDatabase(paths, url));
  return { paths, signer, record, store, now: Date.now };
}

async function firstEntries(
  origin: string,
  lineage: Lineage,
  admin: Signer,
  tokenHash: string,
): Promise<Entry[]> {
  const genesis = await signControl(
    {
      type: "ledger.genesis.v1",
      format_version: LOG_FORMAT_VERSION,
      admin_key: base64url.encode(admin.publicKey),
      ...lineage,
    },
    origin,
    undefined,
    admin,
  );
  const grant = await signControl(
    { type: "ledger.reader.v1", action: "add", name: "operator", token_hash: tokenHash },
    origin,
    { sequence: 0, receipt_hash: genesis.hash },
    admin,
  );
  return [genesis, grant];
}

function badFolder(message: string): CounterfoilError {
  return new CounterfoilError("bad_folder", message);
}
