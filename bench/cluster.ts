// One and three nodes on each engine, all on this machine. docs/scaling.md has the method.

import { execFileSync } from "node:child_process";
import { randomInt } from "node:crypto";
import { cpSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { Postgres } from "../test/support/postgres.js";
import { batchesOf, drive, quantile, request, type Timing } from "./load.js";
import { CLI, serve } from "./server.js";
import { Gateways } from "./workload.js";

const { values: options } = parseArgs({
  options: {
    rounds: { type: "string", default: "3" },
    receipts: { type: "string", default: "48000" },
    only: { type: "string", default: "" },
  },
});
const RECEIPTS = Number(options.receipts);

interface Setup {
  nodes: number;
  engine: "level" | "postgres" | "standby";
}

const SETUPS: Record<string, Setup> = {
  "LevelDB, 1 node": { nodes: 1, engine: "level" },
  "LevelDB, 3 separate logs": { nodes: 3, engine: "level" },
  "PostgreSQL, 1 node": { nodes: 1, engine: "postgres" },
  "PostgreSQL, 3 nodes": { nodes: 3, engine: "postgres" },
  "with a synchronous standby, 1 node": { nodes: 1, engine: "standby" },
  "with a synchronous standby, 3 nodes": { nodes: 3, engine: "standby" },
};

const table: Record<string, object> = {};
for (const [name, setup] of Object.entries(SETUPS)) {
  if (!name.includes(options.only)) continue;
  console.error(name);
  const cleanups: (() => unknown)[] = [];
  try {
    table[name] = await measure(setup, cleanups);
  } finally {
    for (const cleanup of cleanups.reverse()) await cleanup();
  }
}
console.table(table);

async function measure({ nodes: count, engine }: Setup, cleanups: (() => unknown)[]): Promise<object> {
  const scratch = mkdtempSync(join(tmpdir(), "counterfoil-bench-"));
  cleanups.push(() => rmSync(scratch, { recursive: true }));
  const database = engine === "level" ? undefined : await Postgres.create();
  cleanups.push(() => database?.remove());
  if (database && engine === "standby") {
    const standby = await (await database.clone("standby")).start();
    cleanups.push(() => standby.remove());
    await database.set("synchronous_standby_names", "standby");
  }

  const flags = database ? ["--store", database.url()] : [];
  const nodes: { url: string; size: () => Promise<number>; gateways: Gateways }[] = [];
  for (let i = 0; i < count; i++) {
    const dir = join(scratch, String(i));
    if (database && i > 0) cpSync(join(scratch, "0"), dir, { recursive: true });
    else execFileSync(process.execPath, [CLI, "init", "--dir", dir, ...flags]);
    const node = await serve(dir, ...flags);
    cleanups.push(() => node.stop());
    const gateways = new Gateways(Math.round(64 / count));
    await node.register(gateways);
    nodes.push({ url: node.url, size: async () => (await node.client.treeHead()).size, gateways });
  }
  const logged = async () =>
    (await Promise.all(nodes.slice(0, database ? 1 : count).map(({ size }) => size()))).reduce(
      (a, b) => a + b,
    );

  /** Each node gets an equal share of the requests and the connections. */
  async function spread(calls: Buffer[][], connections: number, perSecond?: number): Promise<Timing> {
    const timings = await Promise.all(
      nodes.map(({ url }, i) =>
        drive(url, calls[i] ?? [], connections / count, perSecond && perSecond / count),
      ),
    );
    return {
      seconds: Math.max(...timings.map(({ seconds }) => seconds)),
      latencies: timings.flatMap(({ latencies }) => latencies),
    };
  }
  async function post(total: number, perRequest: number, connections: number, perSecond?: number) {
    const calls = await Promise.all(
      nodes.map(async ({ gateways }) => batchesOf(await gateways.sign(total / count), perRequest)),
    );
    const before = await logged();
    const timing = await spread(calls, connections, perSecond);
    if ((await logged()) - before !== total) throw new Error("not every receipt was logged");
    return { rate: total / timing.seconds, ...timing };
  }
  async function prove(total: number) {
    const size = Math.min(...(await Promise.all(nodes.map((node) => node.size()))));
    const calls = nodes.map(() =>
      Array.from({ length: total / count }, () => request(`/v1/proofs/inclusion?index=${randomInt(size)}`)),
    );
    return total / (await spread(calls, 48)).seconds;
  }

  // Unmeasured, so that the servers' code is compiled.
  await post(24_000, 100, 24);
  await post(6000, 1, 120);
  const rounds = [];
  for (let round = 0; round < Number(options.rounds); round++) {
    rounds.push({
      batches: (await post(RECEIPTS, 100, 24)).rate,
      singles: (await post(RECEIPTS / 4, 1, 120)).rate,
      paced: (await post(600, 1, 24, 200)).latencies,
      proofs: await prove(RECEIPTS / 2),
    });
  }
  const summary = (rates: number[]) =>
    `${Math.round(quantile(rates, 0.5))} (${Math.round(Math.min(...rates))}-${Math.round(Math.max(...rates))})`;
  const paced = rounds.flatMap((round) => round.paced);
  const sizes = await database?.sql<{ table: string; index: string }>(
    "SELECT pg_table_size('counterfoil_rows') AS table, pg_indexes_size('counterfoil_rows') AS index",
  );
  const each = async (bytes: string) => Math.round(Number(bytes) / (await logged()));
  return {
    "batches of 100/s": summary(rounds.map(({ batches }) => batches)),
    "one per request/s": summary(rounds.map(({ singles }) => singles)),
    "p50, p99 ms at 200/s": `${quantile(paced, 0.5)}, ${quantile(paced, 0.99)}`,
    "proofs/s": summary(rounds.map(({ proofs }) => proofs)),
    ...(sizes?.[0] && {
      "bytes, table + index": `${await each(sizes[0].table)} + ${await each(sizes[0].index)}`,
    }),
  };
}
