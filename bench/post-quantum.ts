// What each kind of key costs. docs/performance.md has the method.

import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { keyOf, verifyReceipt } from "../src/index.js";
import { batchesOf } from "./load.js";
import { CLI, serve } from "./server.js";
import { Gateways } from "./workload.js";

const RECEIPTS = { Ed25519: 100_000, "ML-DSA-65": 20_000, "Ed25519+ML-DSA-65": 20_000 } as const;
const VERIFIED = 2000;

const rows: Record<string, object> = {};
for (const kind of ["Ed25519", "ML-DSA-65", "Ed25519+ML-DSA-65"] as const) {
  const [gateways, total] = [new Gateways(64, kind), RECEIPTS[kind]];
  const microseconds = (start: number, count: number) =>
    Math.round(((performance.now() - start) * 1000) / count);

  let start = performance.now();
  const receipts = await gateways.sign(total);
  const signing = microseconds(start, total);

  const keys = gateways.all.map(({ signer }) => keyOf(signer));
  start = performance.now();
  for (const [i, text] of receipts.slice(0, VERIFIED).entries())
    verifyReceipt(JSON.parse(text), keys.slice(i % 64, (i % 64) + 1));
  const verifying = microseconds(start, VERIFIED);

  const dir = join(mkdtempSync(join(tmpdir(), "counterfoil-bench-")), "ledger");
  execFileSync(process.execPath, [CLI, "init", "--dir", dir], { stdio: "ignore" });
  const server = await serve(dir);
  try {
    await server.register(gateways);
    const rate = Math.round(total / (await server.log(batchesOf(receipts, 100), total)).seconds);
    rows[kind] = {
      bytes: receipts.at(-1)?.length,
      "sign µs": signing,
      "verify µs": verifying,
      "logged/s": rate,
    };
  } finally {
    await server.stop();
    rmSync(join(dir, ".."), { recursive: true });
  }
}
console.table(rows);
