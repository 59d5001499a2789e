import { existsSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { setFlagsFromString } from "node:v8";
import { CounterfoilError, messageOf } from "../errors.js";
import { readText } from "../keyfile/files.js";
import { initLedger, openLedger } from "../ledger/folder.js";
import { pathsIn } from "../ledger/paths.js";
import type { WitnessTiming } from "../ledger/witness-link.js";
import { shellWord } from "../rules/mend.js";
import { localUrl, logError, logNotice, untilSignal } from "./daemon.js";
import { type CommonOptions, DEFAULT_DIR } from "./inputs.js";
import { count, report, table } from "./output.js";

export async function init(options: CommonOptions & { origin?: string }): Promise<void> {
  const { dir = DEFAULT_DIR } = options;
  const { origin, verifierKey } = await initLedger(dir, options);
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
    `Next: counterfoil serve${dirFlag(options)}`,
  ]);
}

interface ServeOptions extends CommonOptions {
  port?: number;
  host: string;
  tlsCert?: string;
  tlsKey?: string;
  behindProxy?: boolean;
  /** In seconds, both. */
  witnessInterval?: number;
  witnessRefresh?: number;
}

export async function serve(options: ServeOptions): Promise<void> {
  const stopped = untilSignal();
  // The checking threads already fill every core, so the collector's helper threads would only take turns with them.
  setFlagsFromString("--no-parallel-scavenge");
  const { isLoopback, serveLedger } = await import("../server/serve.js");
  const { dir = DEFAULT_DIR, port, host, behindProxy } = options;
  const tls = await readTls(options);

  // Only for a first try. A named folder that is absent may be a volume that failed to mount.
  const isFirstRun = options.dir === undefined && !existsSync(dir) && isLoopback(host);
  if (isFirstRun) await initLedger(dir);

  const ledger = await openLedger(dir, { onNotice: logNotice, witnessTiming: timingOf(options) });
  try {
    const server = await serveLedger(ledger, { port, host, tls, behindProxy, onError: logError });
    try {
      const { url } = server;
      const paths = pathsIn(dir);
      await writeFile(paths.url, `${localUrl(url)}\n`);
      const { origin, size } = ledger.reads.head;
      report(options, { url, origin, tree_size: size, trust: paths.trust }, [
        ...(isFirstRun ? [`Created a new ledger in ${dir}`] : []),
        `Listening on ${url}`,
        ...table(
          [
            ["log", `${origin}, ${count(size, "entry", "entries")}`],
            ["trust file", paths.trust],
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
      await stopped;
    } finally {
      await server.close();
    }
  } finally {
    await ledger.close();
  }
}

function timingOf({
  witnessInterval: interval,
  witnessRefresh: refresh,
}: ServeOptions): Partial<WitnessTiming> {
  return { ...(interval && { interval: interval * 1000 }), ...(refresh && { refresh: refresh * 1000 }) };
}

async function readTls({
  tlsCert,
  tlsKey,
}: ServeOptions): Promise<{ cert: string; key: string } | undefined> {
  if (tlsCert === undefined && tlsKey === undefined) return undefined;
  if (tlsCert === undefined || tlsKey === undefined)
    throw new CounterfoilError("usage", "--tls-cert and --tls-key go together");
  const tls = {
    cert: await readText(tlsCert, "the certificate"),
    key: await readText(tlsKey, "the certificate's key"),
  };
  try {
    (await import("node:tls")).createSecureContext(tls);
  } catch (cause) {
    throw new CounterfoilError(
      "usage",
      `${tlsCert} and ${tlsKey} are not a PEM certificate and its key: ${messageOf(cause)}`,
    );
  }
  return tls;
}

function dirFlag({ dir }: CommonOptions): string {
  return dir === undefined ? "" : ` --dir ${shellWord(dir)}`;
}
