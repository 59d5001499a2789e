import { existsSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { setFlagsFromString } from "node:v8";
import { awaitedLater, count } from "../errors.js";
import { loadSigner } from "../keyfile/keys.js";
import { initLedger, type InStore, openLedger, type OpenOptions } from "../ledger/folder.js";
import { NOTICE_LEVELS } from "../ledger/notices.js";
import { pathsIn } from "../ledger/paths.js";
import type { WitnessTiming } from "../ledger/witness-link.js";
import { isLoopback } from "../loopback.js";
import { shellWord } from "../rules/mend.js";
import type { ListenOptions, RunningServer } from "../server/listen.js";
import { type ListenFlags, localUrl, log, logError, logStart, readListening, untilSignal } from "./daemon.js";
import { type CommonOptions, DEFAULT_DIR } from "./inputs.js";
import { report, table } from "./output.js";
import { askPassphrase } from "./prompt.js";

export async function init(
  options: CommonOptions & InStore & { origin?: string; logKey?: string; adminKey?: string },
): Promise<void> {
  const { dir = DEFAULT_DIR } = options;
  const adminKey =
    options.adminKey === undefined ? undefined : await loadSigner(options.adminKey, askPassphrase);
  const { origin, verifierKey } = await initLedger(dir, { ...options, adminKey });
  const { trust, secrets } = pathsIn(dir);
  report(options, { dir, origin, verifier_key: verifierKey, trust }, [
    `Created the ledger ${origin} in ${dir}`,
    ...table(
      [
        [trust, "give this to auditors and gateways"],
        [secrets, "keep this to yourself"],
      ],
      "  ",
    ),
    `Next: counterfoil serve${dirFlag(options)}${options.store === undefined ? "" : " --store URL"}`,
  ]);
}

interface ServeOptions extends CommonOptions, ListenFlags, InStore {
  /** In seconds, both. */
  witnessInterval?: number;
  witnessRefresh?: number;
}

export async function serve(options: ServeOptions): Promise<void> {
  const stopped = untilSignal();
  // The checking threads already fill every core, so the collector's helper threads would only take turns with them.
  setFlagsFromString("--no-parallel-scavenge");
  const listening = await readListening(options);
  const { dir = DEFAULT_DIR, host, store } = options;

  // Only for a first try. A named folder that is absent may be a volume that failed to mount.
  const isFirstRun = options.dir === undefined && !existsSync(dir) && isLoopback(host);
  if (isFirstRun) await initLedger(dir, { store });

  const { ledger, url, close } = await runLedger(dir, listening, { store, witnessTiming: timingOf(options) });
  try {
    const paths = pathsIn(dir);
    const { origin, size } = ledger.reads.head;
    report(options, { url, origin, tree_size: size, trust: paths.trust }, [
      ...(isFirstRun ? [`Created a new ledger in ${dir}`] : []),
      `Listening on ${url}`,
      ...table(
        [
          ["log", `${origin}, ${count(size, "entry", "entries")}`],
          ["trust file", paths.trust],
          ["page", `open that address, and paste the token in ${paths.readerToken}`],
          ...ledger.reads.witnesses.map(({ name, state }) => ["witness", `${name}: ${state}`]),
        ],
        "  ",
      ),
      ...(ledger.halt
        ? [`Serving reads only: ${ledger.halt.message}`]
        : ledger.reads.gatewayKeys().length === 0
          ? [
              "Next, register a gateway's key:",
              "  counterfoil keygen gateway.key",
              `  counterfoil key add --key gateway.key --name my-agent${dirFlag(options)}`,
            ]
          : ["Next, send receipts:", `  counterfoil submit FILE${dirFlag(options)}`]),
    ]);
    logStart(`serving ${origin} on ${url}`, { url, origin, tree_size: size });
    await stopped;
    log("info", "stopping", "answering the requests under way, then stopping");
  } finally {
    await close();
  }
}

/** Opens a ledger and serves it, with its notices in the log. */
export async function runLedger(dir: string, listening: ListenOptions, options?: OpenOptions) {
  // It loads while the store opens.
  const serving = awaitedLater(import("../server/serve.js"));
  const ledger = await openLedger(dir, {
    onNotice: (message, event) => log(NOTICE_LEVELS[event], event, message),
    ...options,
  });
  let server: RunningServer | undefined;
  async function close(): Promise<void> {
    try {
      await server?.close();
    } finally {
      await ledger.close();
    }
  }
  try {
    server = await (
      await serving
    ).serveLedger(ledger, {
      ...listening,
      onError: logError,
      onShedding: (code, source) =>
        log("warn", code, `turning requests away as ${code}, the last from ${source}`),
    });
    await writeFile(pathsIn(dir).url, `${localUrl(server.url)}\n`);
    return { ledger, url: server.url, close };
  } catch (error) {
    await close();
    throw error;
  }
}

function timingOf({
  witnessInterval: interval,
  witnessRefresh: refresh,
}: ServeOptions): Partial<WitnessTiming> {
  return { ...(interval && { interval: interval * 1000 }), ...(refresh && { refresh: refresh * 1000 }) };
}

function dirFlag({ dir }: CommonOptions): string {
  return dir === undefined ? "" : ` --dir ${shellWord(dir)}`;
}
