import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { CLI, cliIn, serveIn } from "../support/cli.js";
import { tempDir } from "../support/ledger.js";
import { bytesOf, chainOf, testKey } from "../support/receipts.js";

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
  const seen = readFileSync(join(cwd, "trace"), "utf8")
    .split("\n")
    .flatMap((line) => Object.entries(steps).flatMap(([step, pattern]) => (pattern.test(line) ? step : [])));
  expect(seen.slice(-10).join(" ")).toBe(`reply${" store record reply".repeat(3)}`);
});
