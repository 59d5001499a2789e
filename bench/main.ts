// Measures a real `counterfoil serve`, with default settings, over HTTP on loopback. docs/performance.md has the method.

import { execFileSync } from "node:child_process";
import { randomBytes, randomInt } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { availableParallelism, cpus, tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { drive, quantile, request, type Timing } from "./load.js";
import { addWitnesses, CLI, serve } from "./server.js";
import { Gateways, verificationRate } from "./workload.js";

const { values: options } = parseArgs({
  options: {
    rounds: { type: "string", default: "3" },
    receipts: { type: "string", default: "50000" },
    only: { type: "string", default: "" },
    witnesses: { type: "boolean", default: false },
  },
});
const RECEIPTS = Number(options.receipts);

const scratch = mkdtempSync(join(tmpdir(), "counterfoil-bench-"));
const dir = join(scratch, "ledger");
const cli = (...args: string[]) => execFileSync(process.execPath, [CLI, ...args], { stdio: "ignore" });

cli("init", "--dir", dir);
const stopWitnesses = options.witnesses ? await addWitnesses(dir) : undefined;
const server = await serve(dir);
try {
  await run();
} finally {
  await server.stop();
  stopWitnesses?.();
  rmSync(scratch, { recursive: true });
}

interface Load {
  connections: number;
  perSecond?: number;
  query?: string;
  extra?: object;
  write?: (receipt: unknown) => string;
}

interface Measure {
  count: number;
  timing: Timing;
}

async function run(): Promise<void> {
  const { url, client } = server;
  const gateways = new Gateways(64);
  await server.register(gateways);

  async function post(
    count: number,
    perRequest: number,
    { connections, perSecond, query = "", extra, write }: Load,
  ): Promise<Measure> {
    const receipts = await gateways.sign(count, () => extra, write);
    const calls = [];
    for (let i = 0; i < count; i += perRequest) {
      const text = receipts.slice(i, i + perRequest).join();
      calls.push(request(`/v1/receipts${query}`, perRequest > 1 ? `[${text}]` : text));
    }
    const before = await client.treeHead();
    const timing = await drive(url, calls, connections, perSecond);
    const logged = (await client.treeHead()).size - before.size;
    if (logged !== count) throw new Error(`${logged} of ${count} receipts were logged`);
    return { count, timing };
  }
  async function whole(count: number, work: () => unknown): Promise<Measure> {
    const start = performance.now();
    await work();
    return { count, timing: { seconds: (performance.now() - start) / 1000, latencies: [] } };
  }
  async function fileOf(source: Gateways): Promise<string> {
    const file = join(scratch, "receipts.jsonl");
    writeFileSync(file, (await source.sign(RECEIPTS)).join("\n"));
    return file;
  }
  async function gets(path: () => string): Promise<Measure> {
    const count = RECEIPTS / 2;
    return {
      count,
      timing: await drive(
        url,
        Array.from({ length: count }, () => request(path())),
        32,
      ),
    };
  }

  const measures: Record<string, () => Promise<Measure>> = {
    "batches of 100, 16 connections": () => post(RECEIPTS, 100, { connections: 16 }),
    "batches of 100, names unsorted": () => post(RECEIPTS, 100, { connections: 16, write: JSON.stringify }),
    "one per request, 128 connections": () => post(RECEIPTS / 2, 1, { connections: 128 }),
    "one per request, 1 connection": () => post(2000, 1, { connections: 1 }),
    "one per request, paced at 1,000/s": () => post(3000, 1, { connections: 64, perSecond: 1000 }),
    ...(options.witnesses && {
      "witnessed, paced at 1,000/s": () =>
        post(3000, 1, { connections: 512, perSecond: 1000, query: "?wait=witnessed" }),
      "witnessed, paced at 2/s": () =>
        post(20, 1, { connections: 1, perSecond: 2, query: "?wait=witnessed" }),
    }),
    "60 kB receipts, batches of 10": () =>
      post(2000, 10, { connections: 8, extra: { notes: randomBytes(30_000).toString("hex") } }),
    "client append(), concurrent": async () => {
      const receipts = (await gateways.sign(RECEIPTS)).map((text) => JSON.parse(text) as object);
      return whole(RECEIPTS, () => Promise.all(receipts.map((receipt) => client.append(receipt))));
    },
    "client append(), one at a time": async () => {
      const receipts = (await gateways.sign(2000)).map((text) => JSON.parse(text) as object);
      return whole(receipts.length, async () => {
        for (const receipt of receipts) await client.append(receipt);
      });
    },
    "submit of a file": async () => {
      const file = await fileOf(gateways);
      return whole(RECEIPTS, () => cli("submit", file, "--dir", dir));
    },
    "verify of a file": async () => {
      const fresh = new Gateways(4);
      const file = await fileOf(fresh);
      return whole(RECEIPTS, () =>
        cli(
          "verify",
          file,
          ...fresh.all.flatMap(({ signer }) => ["--key", Buffer.from(signer.publicKey).toString("hex")]),
        ),
      );
    },
    "inclusion proofs, random entries": async () => {
      const { size } = await client.treeHead();
      return gets(() => `/v1/proofs/inclusion?index=${randomInt(size)}`);
    },
    "/healthz": () => gets(() => "/healthz"),
  };

  // Unmeasured, so that the server's code is compiled.
  await post(10_000, 100, { connections: 16 });
  const rates: number[] = [];
  const results = Object.entries(measures)
    .filter(([name]) => name.includes(options.only))
    .map(([name, measure]) => ({ name, measure, rounds: [] as Measure[] }));
  for (let round = 1; round <= Number(options.rounds); round++) {
    console.error(`round ${round} of ${options.rounds}`);
    rates.push(await verificationRate());
    for (const { measure, rounds } of results) rounds.push(await measure());
  }

  // The best rate seen, so that a slow moment cannot flatter the shares.
  const ceiling = availableParallelism() * Math.max(...rates);
  console.log(
    `${cpus()[0]?.model ?? "unknown CPU"}, Node ${process.version}, ${(await client.treeHead()).size} entries at the end`,
  );
  console.log(
    `Ceiling: ${availableParallelism()} cores × ${Math.round(Math.max(...rates))} libsodium verifications/s = ${Math.round(ceiling)}/s`,
  );
  console.table(Object.fromEntries(results.map(({ name, rounds }) => [name, summarize(rounds, ceiling)])));
}

function summarize(rounds: Measure[], ceiling: number): object {
  const rates = rounds.map(({ count, timing }) => Math.round(count / timing.seconds)).sort((a, b) => a - b);
  const latencies = rounds.flatMap(({ timing }) => timing.latencies);
  return {
    "median/s": quantile(rates, 0.5),
    lowest: rates[0],
    highest: rates.at(-1),
    "% of ceiling": Math.round((100 * quantile(rates, 0.5)) / ceiling),
    ...(latencies.length > 0 && { "p50 ms": quantile(latencies, 0.5), "p99 ms": quantile(latencies, 0.99) }),
  };
}
