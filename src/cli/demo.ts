import { execFile } from "node:child_process";
import { rmSync } from "node:fs";
import { cp, mkdtemp, readFile, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { present } from "../errors.js";
import { initLedger } from "../ledger/folder.js";
import { untilSignal } from "./daemon.js";
import { actor, approvedRefund, type OnClose, startLedger, startWitness } from "./demo-scene.js";
import { EXIT, print, printJson } from "./output.js";

interface Stage {
  dir: string;
  say: (...lines: string[]) => void;
  /** Runs the real command in `dir`, and throws unless it ends as `expected`. Returns its output. */
  run: (words: string, code: number, expected: RegExp) => Promise<string>;
  onClose: OnClose;
}

interface DemoOptions {
  json?: boolean;
  keep?: boolean;
  open?: boolean;
}

export async function demo(options: DemoOptions): Promise<void> {
  const dir = await mkdtemp(join(tmpdir(), "counterfoil-demo-"));
  if (!options.keep) process.once("exit", () => rmSync(dir, { recursive: true, force: true, maxRetries: 3 }));
  const closers: (() => Promise<void>)[] = [];
  const onClose: OnClose = (close) => closers.unshift(close);
  try {
    if (options.open) await (await import("./demo-open.js")).stayOpen(dir, options, onClose, untilSignal());
    else await perform(dir, options, onClose);
  } finally {
    for (const close of closers) await close();
  }
}

async function perform(dir: string, { json, keep }: DemoOptions, onClose: OnClose): Promise<void> {
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(EXIT.unchecked));
  const say = json ? () => undefined : print;
  const steps: object[] = [];

  async function run(words: string, code: number, expected: RegExp) {
    const { exitCode, output } = await runCommand(dir, words);
    const match = expected.exec(output);
    if (exitCode !== code || !match) throw new Error(`"${words}" exited with ${exitCode}: ${output}`);
    steps.push({ command: `counterfoil ${words}`, exit_code: exitCode, output });
    // Up to the end of the line that was expected.
    const shown = output
      .slice(0, output.indexOf("\n", match.index + match[0].length))
      .split("\n")
      .filter(Boolean);
    say(`  $ counterfoil ${words}`, ...[...shown, `(exit ${exitCode})`].map((line) => `    ${line}`));
    return output;
  }
  await play({ dir, say, run, onClose });
  if (json) printJson({ dir: keep ? dir : undefined, steps });
  say("", `The edit, the cuts and the fork were all caught.${keep ? ` The files are in ${dir}` : ""}`);
}

async function play({ dir, say, run, onClose }: Stage): Promise<void> {
  const [ledgerDir, twinDir] = [join(dir, "ledger"), join(dir, "twin")];
  const { verifierKey } = await initLedger(ledgerDir, { origin: "demo.example/ledger" });
  // The operator's second copy, which will not tell the witness anything.
  await cp(ledgerDir, twinDir, { recursive: true });
  const witnessUrl = await startWitness(dir, verifierKey, onClose);

  const [travel, support, cleanup] = [actor("travel-agent"), actor("support-agent"), actor("cleanup-agent")];
  const approver = actor("duty-manager", "approver");
  const cast = [travel, support, cleanup, approver];
  const { url, client } = await startLedger(ledgerDir, cast, onClose);
  say(`1. A ledger is running on ${url}, and its witness on ${witnessUrl}.`);

  const calls = [
    await travel.call("search_flights", { to: "SYD" }),
    await travel.call("book_flight", { flight: "QF11" }),
    await travel.call("send_email", { booking: "X7" }),
    await support.call("lookup_order", { order: "A-1029" }),
    await cleanup.call("delete_file", { path: "old.log" }),
  ];
  const entries = [...calls, ...(await approvedRefund(approver, support))];
  const logged = await Promise.all(entries.map((entry) => client.append(entry, { wait: "witnessed" })));
  const { index, status } = present(logged.at(-1));
  say(
    "",
    `2. Three gateways record ${calls.length + 1} calls. One is a refund that needed an approval: entry ${index}, ${status}.`,
  );

  say("", "3. An auditor takes the evidence for the refund, and checks it offline.");
  const trust = "--trust ledger/trust.policy";
  await run(`prove ${index} --out refund.json`, EXIT.done, /Witnessed by.*\nWrote/);
  await run(`verify refund.json ${trust}`, EXIT.done, /^VERIFIED.*amount_usd/s);

  say("", "4. Someone edits the receipt: 4200 dollars become 42.");
  const bundle = await readFile(join(dir, "refund.json"), "utf8");
  await writeFile(join(dir, "edited.json"), bundle.replaceAll('"amount_usd":4200', '"amount_usd":42'));
  await run(`verify edited.json ${trust}`, EXIT.false, /bad_signature/);

  const saveChain = (name: string, without: number) =>
    writeFile(join(dir, name), JSON.stringify(travel.receipts.toSpliced(without, 1), null, 2));
  await Promise.all([
    writeFile(join(dir, "travel.pub"), travel.key),
    saveChain("gap.json", 1),
    saveChain("short.json", -1),
  ]);
  say("", "5. Someone cuts the booking out of a gateway's chain.");
  await run("verify gap.json --key travel.pub", EXIT.false, /chain_gap/);
  say("   So they cut off its end instead. A chain alone cannot show that, but the log does.");
  await run("audit --receipts short.json", EXIT.findings, /files do not have:\n.*\n.*send_email/);

  say(
    "",
    "6. The operator forks the log: same key, a history with no refund. The witness holds the other one.",
  );
  const twin = await startLedger(twinDir, cast, onClose);
  const later = await Promise.all(
    ["a.log", "b.log", "c.log"].map((path) => cleanup.call("delete_file", { path })),
  );
  await Promise.all([...calls, ...later].map((entry) => twin.client.append(entry)));
  const report = await run(`audit --url ${twin.url} --wait 0`, EXIT.false, /has forked/);
  const file = /conflict-\w+\.json/.exec(report)?.[0];
  await run(`verify ${present(file)} ${trust}`, EXIT.false, /^MISBEHAVIOUR PROVED.*two histories/s);
}

function runCommand(cwd: string, words: string): Promise<{ exitCode: number | null; output: string }> {
  // The user's own ledger and webhook have no part in this.
  const env = Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !name.startsWith("COUNTERFOIL_")),
  );
  const args = [join(import.meta.dirname, "main.js"), ...words.split(" ")];
  return new Promise((resolve) => {
    const child = execFile(process.execPath, args, { cwd, env }, (_error, stdout, stderr) =>
      resolve({ exitCode: child.exitCode, output: stdout + stderr }),
    );
  });
}
