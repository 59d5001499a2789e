// Takes logs of unusual shapes through every command that handles a whole log. docs/performance.md has the method.

import { execFileSync } from "node:child_process";
import { appendFileSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { ReceiptChain } from "../src/index.js";
import type { Json } from "../src/receipt/json.js";
import { Postgres } from "../test/support/postgres.js";
import { batchesOf } from "./load.js";
import { CLI, serve } from "./server.js";
import { Gateways, verificationRate } from "./workload.js";

const { values: options } = parseArgs({
  options: {
    receipts: { type: "string", default: "60000" },
    only: { type: "string", default: "" },
    commands: { type: "string", default: "" },
  },
});

interface Shape {
  gateways?: number;
  /** How many times fewer receipts it has, and how many fewer a request. */
  fewer?: number;
  onPostgres?: boolean;
  sign?: (gateways: Gateways, count: number) => Promise<string[]>;
  isBackwards?: boolean;
}

/** As Python's json.dumps writes it: names in no order, spaces, and \u escapes. */
const loosely = (receipt: Json) =>
  JSON.stringify(Object.fromEntries(Object.entries(receipt as object).reverse()), null, 1)
    .replace(/\n */g, " ")
    .replace(/[^ -~]/g, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`);
const note = (call: number) => ({ note: `Reembolso nº ${call} — 航班已取消, возврат оформлен 🛫` });
const rows = (call: number) => ({
  rows: Array.from({ length: 1000 }, (_, id) => ({
    fare: (call * id) % 9973,
    id,
    seat: `${id}A`,
    state: "on hold, unpaid",
  })),
});

const SHAPES: Record<string, Shape> = {
  usual: {},
  "non-ASCII": { sign: (gateways, count) => gateways.sign(count, note) },
  "not canonical": { sign: (gateways, count) => gateways.sign(count, note, loosely) },
  "10,000 keys": { gateways: 10_000 },
  "chains of one": {
    async sign(gateways, count) {
      const receipts = [];
      while (receipts.length < count) {
        for (const gateway of gateways.all) gateway.chain = new ReceiptChain(gateway.signer);
        receipts.push(...(await gateways.sign(Math.min(gateways.all.length, count - receipts.length))));
      }
      return receipts;
    },
  },
  "one chain, backwards": { gateways: 1, isBackwards: true },
  "60 kB": { fewer: 30, sign: (gateways, count) => gateways.sign(count, rows) },
  PostgreSQL: { onPostgres: true },
};

const table: Record<string, Record<string, number>> = {};
for (const [name, shape] of Object.entries(SHAPES)) {
  if (!new RegExp(options.only).test(name)) continue;
  console.error(name);
  (table["one libsodium verification"] ??= {})[name] = Math.round(1e6 / (await verificationRate()));
  const scratch = mkdtempSync(join(tmpdir(), "counterfoil-bench-"));
  const database = shape.onPostgres ? await Postgres.create() : undefined;
  try {
    for (const [step, time] of await measure(shape, scratch, database ? ["--store", database.url()] : []))
      (table[step] ??= {})[name] = time;
  } finally {
    await database?.remove();
    rmSync(scratch, { recursive: true });
  }
}
console.log("Microseconds a receipt, with the start of each command:");
console.table(table);

async function measure(shape: Shape, scratch: string, store: string[]): Promise<Map<string, number>> {
  const { fewer = 1 } = shape;
  const third = Math.ceil(Number(options.receipts) / fewer / 3);
  const at = (name: string) => join(scratch, name);
  const cli = (command: string, ...args: string[]) =>
    execFileSync(process.execPath, [CLI, command, "--dir", at("ledger"), ...args], {
      stdio: ["ignore", "ignore", "pipe"],
    });
  const times = new Map<string, number>();
  async function time(step: string, count: number, work: () => unknown): Promise<void> {
    const start = performance.now();
    await work();
    times.set(step, Math.round(((performance.now() - start) * 1000) / count));
  }
  const timeAll = (step: string, command: string, ...args: string[]) =>
    new RegExp(options.commands).test(step) ? time(step, 3 * third, () => cli(command, ...args)) : undefined;

  const gateways = new Gateways(shape.gateways ?? 64);
  const signed = await (shape.sign?.(gateways, 3 * third) ?? gateways.sign(3 * third));
  save(at("all.jsonl"), signed);
  const unsent = shape.isBackwards ? signed.reverse() : signed;

  cli("init", ...store);
  let server = await serve(at("ledger"), ...store);
  try {
    await server.register(gateways);
    const { url, client } = server;
    const batches = batchesOf(unsent.splice(0, third), Math.ceil(100 / fewer));
    await time("HTTP batches", third, () => server.log(batches, third));
    const objects = unsent.splice(0, third).map((text) => JSON.parse(text) as object);
    await time("append()", third, () => Promise.all(objects.splice(0).map((each) => client.append(each))));
    save(at("last.jsonl"), unsent.splice(0));
    await time("submit", third, () => cli("submit", at("last.jsonl")));
    writeFileSync(at("keys.json"), await (await fetch(`${url}/.well-known/agent-keys.json`)).text());

    await server.stop();
    await time("start-up, in milliseconds", 1000, async () => (server = await serve(at("ledger"), ...store)));
    await timeAll("verify of a file", "verify", at("all.jsonl"), "--key", at("keys.json"));
    await timeAll("search --csv", "search", "--csv", "--type", "agent.tool_call.v1");
    await timeAll("prove", "prove", "--out", at("bundle.json"), "--type", "agent.tool_call.v1");
    await timeAll("verify of a bundle", "verify", at("bundle.json"));
    await timeAll("audit", "audit");
    await timeAll("publish --entries", "publish", at("site"), "--entries");
    await timeAll("backup", "backup", "--out", at("backup.gz"));
  } finally {
    await server.stop();
  }
  await timeAll("fsck", "fsck", ...store);
  await timeAll("restore", "restore", at("backup.gz"), "--dir", at("successor"));
  return times;
}

/** In pieces, since a million receipts are more than one string can hold. */
function save(file: string, receipts: readonly string[]): void {
  for (let i = 0; i < receipts.length; i += 1000)
    appendFileSync(file, `${receipts.slice(i, i + 1000).join("\n")}\n`);
}
