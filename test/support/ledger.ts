import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { type ClientOptions, LedgerClient, loadSigner } from "../../src/index.js";
import { openParts } from "../../src/ledger/folder.js";
import { Ledger, type LedgerOptions } from "../../src/ledger/ledger.js";
import type { LogParts } from "../../src/ledger/log.js";
import { pathsIn } from "../../src/ledger/paths.js";
import { initLedger, serveLedger } from "../../src/server/index.js";
import { newStoreUrl } from "./engine.js";
import { addKey, type TestKey } from "./receipts.js";

export const ORIGIN = "ledger.example/test";

export function tempDir(): string {
  const dir = mkdtempSync(join(tmpdir(), "counterfoil-"));
  onTestFinished(() => rmSync(dir, { recursive: true, force: true }));
  return dir;
}

const stores = new Map<string, string | undefined>();

/** Where `newFolder` put a folder's data. */
export const storeOf = (dir: string) => stores.get(dir);

/** On the project's engine, unless a database is given. */
export async function newFolder(given?: string): Promise<string> {
  const dir = join(tempDir(), "ledger");
  const store = given ?? (await newStoreUrl());
  await initLedger(dir, { origin: ORIGIN, store });
  stores.set(dir, store);
  return dir;
}

interface StartOptions extends LedgerOptions {
  port?: number;
  dir?: string;
  store?: string | undefined;
  gateways?: TestKey[];
  /** Replaces some of the ledger's parts, to pause or fail them. */
  wrap?: (parts: LogParts) => Partial<LogParts>;
}

/** A real ledger behind a real server, stopped when the test ends. */
export async function startLedger({
  dir: given,
  store,
  gateways = [],
  wrap,
  port = 0,
  ...options
}: StartOptions = {}) {
  const dir = given ?? (await newFolder(store));
  const paths = pathsIn(dir);
  const parts = await openParts(dir, { store: store ?? storeOf(dir) });
  const notices: string[] = [];
  const onNotice = (message: string) => void notices.push(message);
  const ledger = await Ledger.open({ ...parts, ...wrap?.(parts) }, { threads: 1, onNotice, ...options });
  const server = await serveLedger(ledger, { port });
  let stopping: Promise<void> | undefined;
  const stop = () => (stopping ??= server.close().then(() => ledger.close()));
  onTestFinished(stop);

  const { url } = server;
  const trust = readFileSync(paths.trust, "utf8");
  const token = readFileSync(paths.readerToken, "utf8").trim();
  const admin = await loadSigner(paths.adminKey);
  const newClient = (options: Partial<ClientOptions> = {}) =>
    new LedgerClient({ url, trust, token, retryMs: 0, ...options });
  const client = newClient();
  for (const gateway of gateways) await client.administer(addKey(gateway), admin);

  const get = (path: string, bearer: string | null = token) =>
    fetch(url + path, { headers: bearer === null ? {} : { authorization: `Bearer ${bearer}` } });
  const post = (body: string | Uint8Array, type = "application/json", query = "") =>
    fetch(`${url}/v1/receipts${query}`, {
      method: "POST",
      body: Buffer.from(body),
      headers: { "content-type": type },
    });
  return {
    dir,
    paths,
    ledger,
    server,
    url,
    trust,
    token,
    admin,
    client,
    newClient,
    get,
    post,
    stop,
    notices,
  };
}

/** A promise that the test settles, and a way to know that something is waiting at it. */
export function gate() {
  let open!: () => void;
  let arrive!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  const reached = new Promise<void>((resolve) => (arrive = resolve));
  return {
    open,
    reached,
    pass() {
      arrive();
      return opened;
    },
  };
}
