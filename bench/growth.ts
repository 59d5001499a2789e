// Compares a ledger of a million entries with one of ten million. docs/performance.md has the method.

import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { present } from "../src/errors.js";
import { batchesOf, quantile } from "./load.js";
import { bytesOnDisk, CLI, megabytesOf, serve } from "./server.js";
import { Gateways } from "./workload.js";

const { values: options } = parseArgs({
  options: { receipts: { type: "string", default: "10000000" }, keep: { type: "string" } },
});
const RECEIPTS = Number(options.receipts);
const [ROUNDS, STEP] = [7, RECEIPTS / 100];

const scratch = options.keep ?? mkdtempSync(join(tmpdir(), "counterfoil-bench-"));
const [small, large] = [join(scratch, "small"), join(scratch, "large")];
try {
  if (!existsSync(large)) {
    execFileSync(process.execPath, [CLI, "init", "--dir", large], { stdio: "ignore" });
    await fill(RECEIPTS / 10);
    cpSync(large, small, { recursive: true });
    await fill(RECEIPTS - RECEIPTS / 10);
  }
  await compare();
} finally {
  if (options.keep === undefined) rmSync(scratch, { recursive: true });
}

async function fill(count: number): Promise<void> {
  const [server, gateways] = [await serve(large), new Gateways(64)];
  await server.register(gateways);
  let megabytes = 0;
  for (let done = 0; done < count; done += STEP) {
    await server.log(batchesOf(await gateways.sign(STEP), 100), STEP);
    megabytes = Math.max(megabytes, megabytesOf(server.pid));
  }
  console.log(`While it took ${count} receipts, the server held up to ${megabytes} MB.`);
  await server.stop();
}

/** They take turns, and the other is frozen meanwhile, so that each pays for its own compaction. */
async function compare(): Promise<void> {
  const gateways = new Gateways(64);
  const sides = [];
  for (const dir of [small, large]) {
    const starts = [];
    while (starts.length < 5) {
      const start = performance.now();
      const started = await serve(dir);
      starts.push(performance.now() - start);
      await started.stop();
    }
    const server = await serve(dir);
    const { size } = await server.client.treeHead();
    const row = {
      entries: size,
      "bytes each": Math.round(bytesOnDisk(dir) / size),
      "start-up ms": quantile(starts, 0.5),
    };
    await server.register(gateways);
    process.kill(present(server.pid), "SIGSTOP");
    sides.push({ server, row, seconds: 0, megabytes: 0 });
  }
  try {
    // The first round is not counted.
    for (let round = 0; round <= ROUNDS; round++) {
      const requests = batchesOf(await gateways.sign(STEP), 100);
      for (const side of sides) {
        const { pid } = side.server;
        process.kill(present(pid), "SIGCONT");
        const { seconds } = await side.server.log(requests, STEP);
        process.kill(present(pid), "SIGSTOP");
        if (round > 0) side.seconds += seconds;
        side.megabytes = Math.max(side.megabytes, megabytesOf(pid));
      }
    }
    const rateOf = (seconds: number) => Math.round((ROUNDS * STEP) / seconds);
    console.table(
      sides.map(({ row, seconds, megabytes }) => ({ ...row, "receipts/s": rateOf(seconds), MB: megabytes })),
    );
  } finally {
    for (const { server } of sides) {
      process.kill(present(server.pid), "SIGCONT");
      await server.stop();
    }
  }
}
