// Measures a real `counterfoil serve`, with default settings, in turn with its peers. docs/performance.md has the method.

import { execFileSync } from "node:child_process";
import { randomInt } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { availableParallelism, cpus, tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { batchesOf, drive, quantile, request, type Timing } from "./load.js";
import { buildPeers, type Peer, rekorRequests, startRekor, startTessera } from "./peers.js";
import { addWitnesses, CLI, serve } from "./server.js";
import { Gateways, verificationRate } from "./workload.js";

const { values: options } = parseArgs({
  options: {
    rounds: { type: "string", default: "5" },
    receipts: { type: "string", default: "50000" },
    only: { type: "string", default: "" },
    witnesses: { type: "boolean", default: false },
  },
});
const RECEIPTS = Number(options.receipts);

/** The best that `npm run bench:tune` found, and the soonest that it allows. */
const TESSERA = {
  connections: 512,
  forRate: ["-batch-size=256", "-batch-age=100ms"],
  forProofs: ["-batch-age=5ms", "-checkpoint-interval=100ms", "-poll=2ms"],
};

const scratch = mkdtempSync(join(tmpdir(), "counterfoil-bench-"));
const dir = join(scratch, "ledger");
const node = (...args: string[]) => execFileSync(process.execPath, args, { stdio: "ignore", env: {} });
const cli = (...args: string[]) => node(CLI, ...args);

buildPeers();
cli("init", "--dir", dir);
const stopWitnesses = options.witnesses ? await addWitnesses(dir) : undefined;
const server = await serve(dir);
const { url, client } = server;
const gateways = new Gateways(64);

interface Measure extends Timing {
  count: number;
}

interface Load {
  connections: number;
  perSecond?: number;
  query?: string;
}

/** What the ledger was sent last. A peer that follows gets the same. */
let sent: string[] = [];

async function post(count: number, perRequest: number, { connections, perSecond, query = "" }: Load) {
  sent = await gateways.sign(count);
  return { count, ...(await server.log(batchesOf(sent, perRequest, query), count, connections, perSecond)) };
}

/** A peer runs only while it is measured, after a fifth as many requests to warm it up. */
async function toPeer(starting: Promise<Peer>, calls: Buffer[], { connections, perSecond }: Load) {
  const peer = await starting;
  try {
    await drive(peer.url, calls.splice(0, calls.length / 6), connections, perSecond);
    return { count: calls.length, ...(await drive(peer.url, calls, connections, perSecond)) };
  } finally {
    await peer.stop();
  }
}

async function whole(count: number, work: () => unknown): Promise<Measure> {
  const start = performance.now();
  await work();
  return { count, seconds: (performance.now() - start) / 1000, latencies: [] };
}

async function repeated(work: () => unknown): Promise<Measure> {
  const latencies = [];
  for (let i = 0; i < 10; i++) latencies.push((await whole(1, work)).seconds * 1000);
  return { count: latencies.length, seconds: latencies.reduce((a, b) => a + b) / 1000, latencies };
}

async function fileOf(source: Gateways, count: number): Promise<string> {
  const file = join(scratch, "receipts.jsonl");
  writeFileSync(file, (await source.sign(count)).join("\n"));
  return file;
}

async function gets(path: () => string): Promise<Measure> {
  const calls = Array.from({ length: RECEIPTS }, () => request(path()));
  return { count: calls.length, ...(await drive(url, calls, 32)) };
}

const objects = async (count: number) =>
  (await gateways.sign(count)).map((text) => JSON.parse(text) as object);
const each = (path: string) => sent.map((receipt) => request(path, receipt));
const PACED = { connections: 512, perSecond: 1000 };

const measures = {
  "batches of 100": () => post(RECEIPTS, 100, { connections: 16 }),
  Tessera: () => toPeer(startTessera(scratch, gateways, TESSERA.forRate), each("/add"), TESSERA),
  "one per request": () => post(RECEIPTS, 1, TESSERA),
  "Rekor v2": () => toPeer(startRekor(scratch), rekorRequests(sent.slice(0, 30_000)), { connections: 4096 }),
  "one per request, 1 connection": () => post(2000, 1, { connections: 1 }),
  "paced at 1,000/s": () => post(3600, 1, PACED),
  "Tessera with proofs, paced": () =>
    toPeer(startTessera(scratch, gateways, TESSERA.forProofs), each("/prove"), PACED),
  ...(options.witnesses && {
    "witnessed, paced at 1,000/s": () => post(3000, 1, { ...PACED, query: "?wait=witnessed" }),
    "witnessed, paced at 2/s": () => post(20, 1, { connections: 1, perSecond: 2, query: "?wait=witnessed" }),
  }),
  "client append(), concurrent": async () => {
    const receipts = await objects(RECEIPTS);
    return whole(RECEIPTS, () => Promise.all(receipts.map((receipt) => client.append(receipt))));
  },
  "client append(), one at a time": async () => {
    const receipts = await objects(2000);
    return whole(receipts.length, async () => {
      for (const receipt of receipts) await client.append(receipt);
    });
  },
  "submit of a file": async () => {
    const file = await fileOf(gateways, 2 * RECEIPTS);
    return whole(2 * RECEIPTS, () => cli("submit", file, "--dir", dir));
  },
  "verify of a file": async () => {
    const fresh = new Gateways(64);
    const file = await fileOf(fresh, 4 * RECEIPTS);
    const keys = fresh.all.flatMap(({ signer }) => ["--key", Buffer.from(signer.publicKey).toString("hex")]);
    return whole(4 * RECEIPTS, () => cli("verify", file, ...keys));
  },
  "inclusion proofs": async () => {
    const { size } = await client.treeHead();
    return gets(() => `/v1/proofs/inclusion?index=${randomInt(size)}`);
  },
  "/healthz": () => gets(() => "/healthz"),
  "node -e 0": () => repeated(() => node("-e", "0")),
  "--help": () => repeated(() => cli("--help")),
  "verify of one bundle": () => repeated(() => cli("verify", join(scratch, "bundle.json"), "--dir", dir)),
} satisfies Record<string, () => Promise<Measure>>;

type Name = keyof typeof measures;

/** Each is of two measures in the same round. */
const RATIOS: [Name, "rate" | "p50", Name][] = [
  ["batches of 100", "rate", "Tessera"],
  ["one per request", "rate", "Tessera"],
  ["one per request", "rate", "Rekor v2"],
  ["client append(), concurrent", "rate", "Tessera"],
  ["submit of a file", "rate", "Tessera"],
  ["Tessera with proofs, paced", "p50", "paced at 1,000/s"],
  ["inclusion proofs", "rate", "/healthz"],
  ["--help", "p50", "node -e 0"],
  ["verify of one bundle", "p50", "node -e 0"],
];

try {
  await server.register(gateways);
  // Unmeasured, so that the server's code is compiled.
  await post(10_000, 1, TESSERA);
  await post(RECEIPTS, 100, { connections: 16 });
  cli("prove", "100", "--dir", dir, "--out", join(scratch, "bundle.json"));

  const rates = [];
  const chosen = Object.entries(measures).filter(([name]) => new RegExp(options.only).test(name));
  const results = new Map(chosen.map(([name]) => [name, [] as Measure[]]));
  for (let round = 1; round <= Number(options.rounds); round++) {
    console.error(`round ${round} of ${options.rounds}`);
    rates.push(await verificationRate());
    for (const [name, measure] of chosen) results.get(name)?.push(await measure());
  }
  // The best rate seen, so that a slow moment cannot flatter the shares.
  await print(results, Math.round(Math.max(...rates)));
} finally {
  await server.stop();
  stopWitnesses?.();
  rmSync(scratch, { recursive: true });
}

async function print(results: Map<string, Measure[]>, perCore: number): Promise<void> {
  const ceiling = availableParallelism() * perCore;
  const { size } = await client.treeHead();
  console.log(`${cpus()[0]?.model ?? "unknown CPU"}, Node ${process.version}, ${size} entries at the end`);
  console.log(
    `Ceiling: ${availableParallelism()} cores × ${perCore} libsodium verifications/s = ${ceiling}/s`,
  );

  const of = {
    rate: ({ count, seconds }: Measure) => count / seconds,
    p50: ({ latencies }: Measure) => quantile(latencies, 0.5),
  };
  function spread(values: number[], digits: number) {
    const sorted = values.toSorted((a, b) => a - b).map((value) => Number(value.toFixed(digits)));
    return { median: sorted[sorted.length >> 1] ?? NaN, lowest: sorted[0], highest: sorted.at(-1) };
  }
  const rows = Array.from(results, ([name, rounds]) => {
    const [rates, latencies] = [spread(rounds.map(of.rate), 0), rounds.flatMap((round) => round.latencies)];
    const times = latencies.length > 0 && {
      "p50 ms": quantile(latencies, 0.5),
      "p99 ms": quantile(latencies, 0.99),
    };
    return [name, { ...rates, "% of ceiling": Math.round((100 * rates.median) / ceiling), ...times }];
  });
  console.table(Object.fromEntries(rows));

  const ratios = RATIOS.flatMap(([first, what, second]) => {
    const [above = [], below = []] = [results.get(first), results.get(second)];
    const each = above.flatMap((round, i) => (below[i] ? of[what](round) / of[what](below[i]) : []));
    return each.length > 0 ? [[`${what}: ${first} ÷ ${second}`, spread(each, 2)]] : [];
  });
  console.table(Object.fromEntries(ratios));
}
