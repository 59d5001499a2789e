import { existsSync } from "node:fs";
import { formatVerifierKey } from "../checkpoint/note.js";
import type { Trust } from "../checkpoint/trust.js";
import { DEFAULT_PORT } from "../client/api.js";
import { LedgerClient } from "../client/client.js";
import { CounterfoilError } from "../errors.js";
import { readIfThere } from "../keyfile/files.js";
import { type Paths, pathsIn } from "../ledger/paths.js";
import { type CommonOptions, DEFAULT_DIR, readTrust } from "./inputs.js";

/** Long enough for a server that is just starting, short enough for someone who forgot to start it. */
export const FIRST_CONTACT = { retryMs: 2000, timeoutMs: 10_000 };

export interface ConnectOptions extends CommonOptions {
  url?: string;
  trust?: string;
  token?: string;
  /** In seconds, both. */
  wait?: number;
  maxAge?: number;
}

export interface Connection {
  client: LedgerClient;
  /** Absent if there is no folder, or it is another log's: its secrets are not for this ledger. */
  folder: Paths | undefined;
}

/** Where the ledger is, what to trust, and with `asReader` any token. It sends nothing. */
export async function locate(options: ConnectOptions, { asReader = false } = {}) {
  const paths = pathsIn(options.dir ?? DEFAULT_DIR);
  const own = existsSync(paths.trust) ? await readTrust(paths.trust) : undefined;
  const trust = options.trust === undefined ? own : await readTrust(options.trust);
  if (!trust) {
    throw new CounterfoilError(
      "no_trusted_key",
      `there is no ${paths.trust} to check the ledger's answers against; pass --trust FILE, or --dir with the ledger's folder`,
    );
  }
  const folder = own && logsOf(trust).every((log) => logsOf(own).includes(log)) ? paths : undefined;
  const url =
    options.url ?? (await settingIn(folder?.url)) ?? trust.logs[0]?.url ?? `http://127.0.0.1:${DEFAULT_PORT}`;

  const token = asReader
    ? ((await settingIn(options.token ?? folder?.readerToken)) ?? options.token)
    : undefined;
  return { url, trust, token, folder };
}

/**
 * Finds the ledger and checks its tree head, so that no receipt or token goes to a wrong address by mistake.
 * Anyone can replay a tree head: against an impostor, only TLS helps.
 */
export async function connect(options: ConnectOptions, { asReader = false } = {}): Promise<Connection> {
  const { url, trust, token, folder } = await locate(options, { asReader });
  if (asReader && token === undefined) {
    throw new CounterfoilError(
      "unauthorized",
      'this needs --token; the ledger\'s admin makes one with "counterfoil reader add NAME"',
    );
  }

  const { note } = await withAdvice(new LedgerClient({ url, trust, ...FIRST_CONTACT }).treeHead());
  const { wait, maxAge } = options;
  const witnessWaitMs = wait === undefined ? undefined : wait * 1000;
  return { client: new LedgerClient({ url, trust, token, checkpoint: note, witnessWaitMs, maxAge }), folder };
}

/** Says what to do if the first contact fails. */
export async function withAdvice<T>(contact: Promise<T>): Promise<T> {
  try {
    return await contact;
  } catch (cause) {
    if (!(cause instanceof CounterfoilError && cause.code === "unreachable")) throw cause;
    throw new CounterfoilError(
      "unreachable",
      `${cause.message}; if it is not running, start it with "counterfoil serve"; otherwise pass its address as --url`,
      { cause },
    );
  }
}

function logsOf(trust: Trust): string[] {
  return trust.logs.map(({ key }) => formatVerifierKey(key));
}

async function settingIn(path: string | undefined): Promise<string | undefined> {
  return path === undefined ? undefined : (await readIfThere(path))?.trim();
}
