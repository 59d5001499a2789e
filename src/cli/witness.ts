import type { Command } from "commander";
import { formatVerifierKey } from "../checkpoint/note.js";
import { base64 } from "../crypto/bytes.js";
import { count } from "../errors.js";
import { formatTime } from "../receipt/time.js";
import { shellWord } from "../rules/mend.js";
import { webhookAt } from "../server/webhook.js";
import { evidenceOn, type Refusal } from "../witness/evidence.js";
import { WitnessFolder, witnessPaths } from "../witness/folder.js";
import { type ListenFlags, localUrl, log, logError, logStart, readListening, untilSignal } from "./daemon.js";
import { type CommonOptions, readTrust, readVerifierKeyText } from "./inputs.js";
import { report, table, tableOf, warn } from "./output.js";

interface FolderOptions extends CommonOptions {
  dir: string;
}

interface RunOptions extends FolderOptions, ListenFlags {
  log?: string[];
  name?: string;
  webhook?: string;
}

export async function run(options: RunOptions): Promise<void> {
  const stopped = untilSignal();
  const { dir, name } = options;
  const listening = await readListening(options);
  const alert = webhookAt(options.webhook, warn);
  const logs = (await Promise.all((options.log ?? []).map(readLogs))).flat();
  const [{ openWitness }, { serveWitness }] = await Promise.all([
    import("../witness/open.js"),
    import("../server/witness.js"),
  ]);

  const onRefusal = ({ file, ...refusal }: Refusal) => {
    log(
      "error",
      "checkpoint_refused",
      `ALARM: refused a checkpoint: ${refusal.message}${file ? `. The evidence is in ${file}` : ""}`,
    );
    void alert({ event: "checkpoint_refused", witness: witness.name, ...refusal, conflict_file: file });
  };
  const witness = await openWitness(dir, { logs, name, onRefusal });
  try {
    const server = await serveWitness(witness, { ...listening, onError: logError });
    const { url } = server;
    const { verifierKey, origins } = witness;
    report(options, { url, name: witness.name, verifier_key: verifierKey, logs: origins }, [
      `Witnessing on ${url}`,
      ...table([["key", witnessPaths(dir).verifierKey], ...origins.map((origin) => ["log", origin])], "  "),
      "Next, each log's operator adds this witness, at an address that the ledger can reach:",
      `  counterfoil trust add-witness ${shellWord(verifierKey)} ${shellWord(localUrl(url))}`,
    ]);
    logStart(`witnessing on ${url}`, { url, logs: origins });
    await stopped;
    await server.close();
  } finally {
    await witness.close();
  }
}

/** A --log argument: the key itself, or a file that holds it or a trust file. */
async function readLogs(argument: string): Promise<string[]> {
  const text = await readVerifierKeyText(argument);
  if (!/^\s*log\s/m.test(text)) return [text];
  return (await readTrust(argument)).logs.map(({ key }) => formatVerifierKey(key));
}

export async function status(own: Partial<FolderOptions>, command: Command): Promise<void> {
  // Its options may stand before or after the word "status".
  const options = { ...command.optsWithGlobals<FolderOptions>(), ...own };
  const folder = await WitnessFolder.open(options.dir);
  const held = await folder.readHeld();
  const followed = new Set((await folder.readLogs()).map(({ origin }) => origin));
  const logs = [];
  for (const origin of new Set([...followed, ...held.keys()])) {
    const head = held.get(origin);
    logs.push({
      origin,
      followed: followed.has(origin),
      tree_size: head?.size ?? null,
      root_hash: head ? base64.encode(head.root) : null,
      cosigned_at: head ? formatTime(head.time * 1000) : null,
      refused: await evidenceOn(folder.paths.evidence, origin),
    });
  }

  const rows = logs.map(({ origin, followed, tree_size, cosigned_at, refused }) => ({
    log: followed ? origin : `${origin} (no longer followed)`,
    tree_size,
    cosigned_at,
    refused: Object.values(refused).flat().length,
  }));
  const evidence = logs.flatMap(({ origin, refused: { fork, ...rest } }) => {
    const others = Object.values(rest).flat();
    return [
      ...fork.map((file) => `FORKED ${origin}: ${file}`),
      ...(others.length > 0
        ? [`${count(others.length, "refusal")} of ${origin} may be a rollback, a fork or a replay:`]
        : []),
      ...others.map((file) => `  ${file}`),
    ];
  });
  const verifierKey = formatVerifierKey(folder.key);
  report(options, { name: folder.key.name, verifier_key: verifierKey, logs }, [
    `Witness ${verifierKey}`,
    ...tableOf(["log", "tree_size", "cosigned_at", "refused"], rows, { header: true }),
    ...evidence,
  ]);
}
