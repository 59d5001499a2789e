// Measures searching, proving and auditing a large log. docs/performance.md has the method.

import { execFileSync, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { pathsIn } from "../src/ledger/paths.js";
import { batchesOf, drive, quantile, request } from "./load.js";
import { timePages } from "./pages.js";
import { bytesOnDisk, CLI, megabytesOf, serve } from "./server.js";
import { Gateways, TOOLS, verificationRate } from "./workload.js";

const { values: options } = parseArgs({
  options: { receipts: { type: "string", default: "1000000" }, keep: { type: "string" } },
});
const RECEIPTS = Number(options.receipts);
const START = Date.parse("2026-01-01T00:00:00Z");
const timeOf = (call: number) => new Date(START + call * 10_000).toISOString();

const scratch = options.keep ?? mkdtempSync(join(tmpdir(), "counterfoil-bench-"));
const dir = join(scratch, "ledger");
if (!existsSync(dir)) await fill();

const token = readFileSync(pathsIn(dir).readerToken, "utf8").trim();

const opening = performance.now();
const server = await serve(dir);
try {
  const bytes = bytesOnDisk(dir);
  console.log(
    `Start-up: ${Math.round(performance.now() - opening)} ms. On disk: ${Math.round(bytes / RECEIPTS)} bytes a receipt.`,
  );
  console.log(`libsodium: ${Math.round(await verificationRate())} verifications/s a core.`);
  await queries();
  await proofs();
  await timePages({ url: server.url, dir, token, scratch, receipts: RECEIPTS, timeOf });
  await commands();
  console.log(`The server's memory at the end: ${megabytesOf(server.pid)} MB`);
  await server.stop();
  await recovery();
} finally {
  await server.stop();
  if (options.keep === undefined) rmSync(scratch, { recursive: true });
}

/** One call every ten seconds. Eight conversations of 20 calls are open at a time, and one clock in 5,000 is years off. */
async function fill(): Promise<void> {
  execFileSync(process.execPath, [CLI, "init", "--dir", dir], { stdio: "ignore" });
  const filling = await serve(dir);
  const gateways = new Gateways(64);
  await filling.register(gateways);
  const extra = (call: number) => ({
    conversation_id: `conversation-${Math.floor(call / 160) * 8 + (call % 8)}`,
    timestamp: timeOf(call % 5000 === 0 ? -1e7 : call),
    // Two common values that never meet: every other call has this policy, and only the others refund.
    policy_id: call % 2 === 0 ? "even" : "odd",
  });
  for (let done = 0; done < RECEIPTS; done += 50_000) {
    const receipts = await gateways.sign(Math.min(50_000, RECEIPTS - done), extra);
    await filling.log(batchesOf(receipts, 100), receipts.length);
  }
  await filling.stop();
}

/** Each is asked 200 times with other values, one at a time, of a server that has just started. */
async function queries(): Promise<void> {
  const agent = () => `agent=travel-agent-${randomInt(64)}`;
  const period = (calls: number, from = randomInt(RECEIPTS)) =>
    `since=${timeOf(from)}&until=${timeOf(from + calls)}`;
  const kinds: Record<string, () => string> = {
    "a conversation (20 entries)": () => `conversation=conversation-${randomInt(RECEIPTS / 20)}`,
    "an agent, in a week (first 50)": () => `${agent()}&${period(60_480)}`,
    "five minutes of claimed time": () => period(30),
    "a value that no entry has": () => `tool=none-${randomInt(1e6)}`,
    "two common values that never meet": () => `policy=even&tool=${TOOLS[3]}`,
  };
  const rows: Record<string, object> = {};
  for (const [name, query] of Object.entries(kinds)) {
    const requests = Array.from({ length: 200 }, () => request(`/v1/receipts?${query()}`, "", token));
    const { latencies } = await drive(server.url, requests, 1);
    rows[name] = { "p50 ms": quantile(latencies, 0.5), "p99 ms": quantile(latencies, 0.99) };
  }
  console.table(rows);
}

/** In turn with /healthz, and with few tiles cached in the first round. */
async function proofs(): Promise<void> {
  async function rateOf(path: () => string): Promise<number> {
    const requests = Array.from({ length: 40_000 }, () => request(path()));
    return Math.round(requests.length / (await drive(server.url, requests, 32)).seconds);
  }
  const rounds = [];
  while (rounds.length < 5) {
    const proved = await rateOf(() => `/v1/proofs/inclusion?index=${randomInt(RECEIPTS)}`);
    const healthz = await rateOf(() => "/healthz");
    rounds.push({ "proofs/s": proved, "/healthz/s": healthz, ratio: Number((proved / healthz).toFixed(2)) });
  }
  console.table(rounds);
}

async function commands(): Promise<void> {
  const [bundle, records] = [join(scratch, "bundle.json"), join(scratch, "records.jsonl")];
  const row = (call: number) => JSON.stringify({ tool: TOOLS[3], arguments: { call }, result: [call] });
  writeFileSync(records, Array.from({ length: RECEIPTS / 20 }, (_, i) => row(i * 4 + 3)).join("\n"));
  const twentieth = ["--tool", TOOLS[3] ?? "", "--until", timeOf(RECEIPTS / 5)];
  await time({
    "search, a conversation": ["search", "--conversation", "conversation-77"],
    "search --sample 25 of all": ["search", "--sample", "25"],
    "search --csv, a twentieth": ["search", "--csv", ...twentieth],
    "prove, the same": ["prove", "--out", bundle, ...twentieth],
    "verify of that bundle": ["verify", bundle],
    audit: ["audit"],
    "audit --records, a twentieth": ["audit", "--json", "--records", records, ...twentieth],
    backup: ["backup", "--out", join(scratch, "backup.gz")],
  });
}

async function recovery(): Promise<void> {
  const [backup, elsewhere] = [join(scratch, "backup.gz"), join(scratch, "successor")];
  console.log(`The backup has ${Math.round(statSync(backup).size / RECEIPTS)} bytes a receipt.`);
  await time({ fsck: ["fsck"], "restore, as a successor": ["restore", backup, "--dir", elsewhere] });
  rmSync(elsewhere, { recursive: true });
}

async function time(commands: Record<string, string[]>): Promise<void> {
  const rows: Record<string, object> = {};
  for (const [name, [command = "", ...args]] of Object.entries(commands)) {
    const start = performance.now();
    const child = spawn(process.execPath, [CLI, command, "--dir", dir, ...args], { stdio: "ignore" });
    let megabytes = 0;
    const watch = setInterval(() => (megabytes = Math.max(megabytes, megabytesOf(child.pid))), 50);
    await once(child, "exit");
    clearInterval(watch);
    rows[name] = {
      seconds: Number(((performance.now() - start) / 1000).toFixed(2)),
      "peak MB": megabytes,
      exit: child.exitCode,
    };
  }
  console.table(rows);
}
