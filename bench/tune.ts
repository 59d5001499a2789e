// Finds Tessera's best settings on this machine, for TESSERA in main.ts.

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { drive, request } from "./load.js";
import { buildPeers, startTessera } from "./peers.js";
import { Gateways } from "./workload.js";

buildPeers();
const scratch = mkdtempSync(join(tmpdir(), "counterfoil-bench-"));
const gateways = new Gateways(64);
const requests = (await gateways.sign(40_000)).map((receipt) => request("/add", receipt));
const table: Record<string, Record<string, number>> = {};
for (const size of [128, 256, 512, 1024]) {
  const tessera = await startTessera(scratch, gateways, [`-batch-size=${size}`, "-batch-age=100ms"]);
  const row = (table[`batches of ${size}`] = {} as Record<string, number>);
  for (const connections of [256, 512, 1024, 2048].filter((each) => each > size)) {
    const { seconds } = await drive(tessera.url, requests, connections);
    row[`${connections} connections`] = Math.round(requests.length / seconds);
  }
  await tessera.stop();
}
rmSync(scratch, { recursive: true });
console.table(table);
