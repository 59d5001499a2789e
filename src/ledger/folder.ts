import { existsSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { dirname } from "node:path";
import { ED25519, formatVerifierKey, isKeyName, noteKey } from "../checkpoint/note.js";
import { formatLogTrust } from "../checkpoint/trust.js";
import { base64url, hex, utf8 } from "../crypto/bytes.js";
import { randomBytes, type Signer } from "../crypto/index.js";
import { CounterfoilError } from "../errors.js";
import { createFile, syncFolder } from "../keyfile/files.js";
import { createKeyFile, loadSigner } from "../keyfile/keys.js";
import { LOG_FORMAT_VERSION, newReaderToken } from "../receipt/control.js";
import type { Entry } from "../receipt/entry.js";
import { signControl } from "../receipt/sign.js";
import { openLevelStore } from "../store/level.js";
import { createLastCheckpoint, openLastCheckpoint } from "./last-checkpoint.js";
import { Ledger, type LedgerOptions, type LedgerParts } from "./ledger.js";
import { closeParts, Log } from "./log.js";
import { pathsIn } from "./paths.js";

/** The limit of an ML-DSA cosignature, which some witnesses use. */
const MAX_ORIGIN_BYTES = 255;

export interface NewLedger {
  origin: string;
  /** The log's public key, as the trust file lists it. */
  verifierKey: string;
}

/** Creates a ledger folder: keys, a trust file, and a log of genesis and the grant of `secrets/reader.token`. */
export async function initLedger(
  dir: string,
  options: { origin?: string | undefined } = {},
): Promise<NewLedger> {
  // Witnesses tell logs apart by origin, so the default is unique.
  const { origin = `counterfoil.local/${hex.encode(randomBytes(8))}` } = options;
  if (!isKeyName(origin) || origin.includes("://") || utf8(origin).length > MAX_ORIGIN_BYTES) {
    throw new CounterfoilError(
      "usage",
      `an origin is a URL without its scheme, such as ledger.example.com/prod: no spaces, no "+", at most ${MAX_ORIGIN_BYTES} bytes`,
    );
  }
  const paths = pathsIn(dir);
  const taken = [paths.data, paths.secrets, paths.trust].find((path) => existsSync(path));
  if (taken !== undefined)
    throw badFolder(`${taken} already exists, and init replaces nothing; use another --dir`);

  await mkdir(dir, { recursive: true });
  // Not recursive, so that of two inits at once, one fails here.
  await mkdir(paths.secrets, { mode: 0o700 });
  const signer = await createKeyFile(paths.logKey);
  const admin = await createKeyFile(paths.adminKey);
  const reader = newReaderToken();
  const key = noteKey(origin, ED25519, signer.publicKey);
  await createFile(paths.readerToken, `${reader.token}\n`);
  await createLastCheckpoint(paths.lastCheckpoint);
  await createFile(paths.trust, formatLogTrust(key), 0o644);

  // Entries are for readers with a token, not for every user of the machine.
  await mkdir(paths.data, { mode: 0o700 });
  const parts = await openParts(dir, { create: true });
  try {
    await Log.create(parts, origin, await firstEntries(origin, admin, reader.hash));
  } finally {
    await closeParts(parts);
  }
  await Promise.all([dir, dirname(dir)].map(syncFolder));
  return { origin, verifierKey: formatVerifierKey(key) };
}

/** Opens a ledger folder. It never creates or repairs one: a log that starts afresh under an old key is a fork. */
export async function openLedger(dir: string, options?: LedgerOptions): Promise<Ledger> {
  const paths = pathsIn(dir);
  const [hasKey, hasData] = [existsSync(paths.logKey), existsSync(paths.data)];
  const orStartAgain = 'or start a new log in another folder with "counterfoil init"';
  if (!hasKey && !hasData)
    throw badFolder(`there is no ledger in ${dir}; create one with "counterfoil init --dir ${dir}"`);
  if (!hasData) {
    throw badFolder(
      `${dir} has a log key but no data, and starting empty would sign a second history. Put ${paths.data} back, ${orStartAgain}`,
    );
  }
  if (!hasKey)
    throw badFolder(
      `${dir} has data but no log key, so nothing can be signed. Put ${paths.logKey} back, ${orStartAgain}`,
    );
  if (!existsSync(paths.lastCheckpoint)) {
    throw badFolder(
      `${dir} has no last-checkpoint, so nothing shows that its data is the newest. Put ${paths.lastCheckpoint} back, ${orStartAgain}`,
    );
  }
  return Ledger.open(await openParts(dir), options);
}

export async function openParts(dir: string, { create = false } = {}): Promise<LedgerParts> {
  const paths = pathsIn(dir);
  const signer = await loadSigner(paths.logKey);
  const record = await openLastCheckpoint(paths.lastCheckpoint, signer.publicKey);
  try {
    return { paths, signer, record, store: await openLevelStore(paths.data, { create }), now: Date.now };
  } catch (error) {
    await record.close();
    throw error;
  }
}

async function firstEntries(origin: string, admin: Signer, tokenHash: string): Promise<Entry[]> {
  const genesis = await signControl(
    {
      type: "ledger.genesis.v1",
      format_version: LOG_FORMAT_VERSION,
      admin_key: base64url.encode(admin.publicKey),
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
