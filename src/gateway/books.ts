import { setMaxListeners } from "node:events";
import { unwatchFile, watchFile } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { LedgerClient } from "../client/client.js";
import { isInProcess, type Signer } from "../crypto/index.js";
import { CounterfoilError, messageOf } from "../errors.js";
import { signerOf } from "../keyfile/keys.js";
import { impatient, tried } from "../keyfile/outside.js";
import { signKeyToken } from "../receipt/key-token.js";
import { describeKey, formatKey, keyOf } from "../receipt/keys.js";
import { type LevelStore, openLevelStore } from "../store/level.js";
import { InUse } from "../store/level-database.js";
import type { GatewayFolder } from "./folder.js";
import { Journal } from "./journal.js";
import { DELIVERED, HEAD } from "./layout.js";
import { type OnNotice, warnProcess } from "./notices.js";
import { Outbox } from "./outbox.js";
import { Rows, State } from "./state.js";

const LEDGER_TIMEOUT_MS = 10_000;
/** How long a gateway that is closing tries to empty its outbox. The rest goes at the next start. */
const LAST_DELIVERY_MS = 3000;

export interface BooksOptions {
  /** Signs in place of the folder's key, within 5 seconds. */
  signer?: Signer | undefined;
  /** The default passes all but good news to `process.emitWarning`. */
  onNotice?: OnNotice | undefined;
  /** Unix milliseconds. */
  now?: (() => number) | undefined;
}

/** A gateway's store, its chain of receipts and its way to the ledger. They know no policy. */
export interface Books {
  readonly folder: GatewayFolder;
  readonly state: State;
  readonly journal: Journal;
  readonly outbox: Outbox;
  readonly ledger: LedgerClient;
  readonly now: () => number;
  readonly onNotice: OnNotice;
  close(): Promise<void>;
}

export function openStore({ paths }: GatewayFolder): Promise<LevelStore> {
  // With a vet, a copy is opened first: opening a damaged LevelDB deletes what could still be exported.
  return openLevelStore(paths.data, { vet: (found) => new Rows(found).get(HEAD) });
}

/** A folder that was made for a key elsewhere takes no other, nor that one without its companion. */
async function checkGiven(signer: Signer, path: string): Promise<void> {
  const own = await signerOf(path).catch(() => undefined);
  if (own && !isInProcess(own) && formatKey(keyOf(own)) !== formatKey(keyOf(signer)))
    throw new CounterfoilError("usage", `the signer's key is not the one in ${path}`);
}

/** Undefined while a gateway is running on it. */
export function openStoreIfFree(folder: GatewayFolder): Promise<LevelStore | undefined> {
  return openStore(folder).catch((error: unknown) => {
    if (error instanceof InUse) return undefined;
    throw error;
  });
}

/** It closes `store` if it fails. */
export async function openBooks(
  folder: GatewayFolder,
  store: LevelStore,
  options: BooksOptions = {},
): Promise<Books> {
  const { now = Date.now, onNotice = warnProcess } = options;
  const { origin, trust, paths, settings } = folder;
  const state = new State(store);
  try {
    const signer = impatient(await signerOf(options.signer ?? paths.key));
    if (options.signer) await checkGiven(signer, paths.key);
    const journal = new Journal({ origin, signer, now, onNotice, onAppend: () => outbox.wake() });
    const closing = new AbortController();
    setMaxListeners(0, closing.signal);
    const ledger = new LedgerClient({
      url: settings.url,
      trust,
      checkpoint: (await state.get(DELIVERED(origin)))?.checkpoint,
      token: () => signKeyToken(journal.signer, origin),
      retryMs: 0,
      timeoutMs: LEDGER_TIMEOUT_MS,
      signal: closing.signal,
    });
    const outbox: Outbox = new Outbox({ state, ledger, origin, onNotice });
    await state.transact((rows) => journal.signWith(rows, signer));
    outbox.wake();

    // A rotation replaces the file while the gateway runs.
    let retry: NodeJS.Timeout | undefined;
    function takeUpKey(): void {
      clearTimeout(retry);
      signerOf(paths.key)
        .then(tried)
        .then((next) => state.transact((rows) => journal.signWith(rows, next)))
        .then(
          () =>
            onNotice(`signing with the key ${describeKey(keyOf(journal.signer).publicKey)}`, "key_changed"),
          (error: unknown) => {
            if (closing.signal.aborted) return;
            onNotice(
              `the key file changed, and the old key still signs: ${messageOf(error)}`,
              "upkeep_failed",
            );
            retry = setTimeout(takeUpKey, 5000).unref();
          },
        );
    }
    if (!options.signer) watchFile(paths.key, { interval: 250, persistent: false }, takeUpKey);

    async function close(): Promise<void> {
      unwatchFile(paths.key, takeUpKey);
      clearTimeout(retry);
      await Promise.race([
        outbox.flush().catch(() => undefined),
        sleep(LAST_DELIVERY_MS, undefined, { ref: false }),
      ]);
      closing.abort();
      await outbox.stop();
      await state.close();
    }
    return { folder, state, journal, outbox, ledger, now, onNotice, close };
  } catch (error) {
    await state.close();
    throw error;
  }
}
