import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { connectGateway } from "../../src/index.js";
import { nodeHash } from "../../src/merkle/hash.js";
import { CLI, cliIn, serveIn, startIn } from "../support/cli.js";
import { ALLOW_ALL, withGatewayFolder } from "../support/gateway.js";
import { tempDir } from "../support/ledger.js";
import { bytesOf, chainOf, testKey } from "../support/receipts.js";
import { LOG_KEY, noteOf } from "../support/tile-log.js";
import { submit } from "../support/witness.js";

function stepsIn(cwd: string, steps: Record<string, RegExp>): string[] {
  return readFileSync(join(cwd, "trace"), "utf8")
    .split("\n")
    .flatMap((line) => Object.entries(steps).flatMap(([step, pattern]) => (pattern.test(line) ? step : [])));
}

test("each append is one synced write of the store, then one of last-checkpoint, then the reply", async () => {
  const cwd = tempDir();
  const gateway = testKey("gateway");
  // With -D the server itself is the child, and gets the signal that stops it.
  const strace = ["strace", "-D", "-f", "-y", "-e", "trace=fdatasync,fsync,write,writev", "-o", "trace"];
  const { url, stop } = await serveIn(cwd, ["--port", "0"], [...strace, process.execPath, CLI]);
  await cliIn(cwd)(`key add --key ${gateway.key} --name gateway`);
  for (const receipt of await chainOf(gateway, 3))
    await fetch(`${url}/v1/receipts`, { method: "POST", body: bytesOf(receipt) });
  await stop();

  const steps = {
    store: /sync\(.*\/data\/\d+\.log>/,
    record: /sync\(.*last-checkpoint>/,
    reply: /HTTP\/1\.1 20/,
  };
  expect(stepsIn(cwd, steps).slice(-10).join(" ")).toBe(`reply${" store record reply".repeat(3)}`);
});

test("a gateway syncs a decision before it allows the call, and an outcome before it releases the result", async () => {
  const { cwd, stop: stopLedger } = await withGatewayFolder(ALLOW_ALL);
  // Or the syncs that record a delivery would come in between.
  await stopLedger();
  const strace = ["strace", "-D", "-f", "-y", "-e", "trace=fdatasync,fsync,write,writev", "-o", "trace"];
  const { stop } = await startIn(cwd, [...strace, process.execPath, CLI, "gateway", "serve", "--port", "0"]);
  const pay = (await connectGateway(join(cwd, "gateway/agent.json"))).guard("pay", () => 0);
  for (let i = 0; i < 3; i++) await pay({});
  await stop();
  const steps = { store: /sync\(.*\/data\/\d+\.log>/, reply: /HTTP\/1\.1 200/ };
  expect(stepsIn(cwd, steps).slice(-12).join(" ")).toBe("store reply ".repeat(6).trim());
});

test("a witness syncs a checkpoint before it replies, by moving it into place or within one sector", async () => {
  const cwd = tempDir();
  const strace = [
    "strace",
    "-D",
    "-f",
    "-y",
    "-e",
    "trace=fsync,fdatasync,/^rename,write,writev",
    "-o",
    "trace",
  ];
  const { url, stop } = await startIn(cwd, [
    ...strace,
    process.execPath,
    CLI,
    "witness",
    "--port",
    "0",
    "--log",
    LOG_KEY,
  ]);
  const [left, right] = [Buffer.alloc(32), Buffer.alloc(32, 1)];
  await submit(url, `old 0\n\n${await noteOf({ size: 1, root: left })}`);
  const grown = await noteOf({ size: 2, root: nodeHash(left, right) });
  await submit(url, `old 1\n${right.toString("base64")}\n\n${grown}`);
  await stop();
  const steps = {
    file: /sync\(.*checkpoints\/.*partial>/,
    move: /rename.*checkpoints\//,
    folder: /sync\(.*checkpoints>/,
    sector: /sync\(.*checkpoints\/\w{64}>/,
    reply: /HTTP\/1\.1 200/,
  };
  expect(stepsIn(cwd, steps).join(" ")).toBe("file move folder reply sector reply");
});
