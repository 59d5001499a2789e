// Measures what a gateway adds to a call, with a real ledger taking its receipts. docs/performance.md has the method.

import { closeSync, fdatasyncSync, openSync, writeSync } from "node:fs";
import { join } from "node:path";
import type * as Counterfoil from "../src/index.js";
import { built, cleanUp, cwd, folderWith, microsecondsSince, ms, serveGateway } from "./gateways.js";
import { quantile } from "./load.js";

const { connectGateway, openGateway } = await built<typeof Counterfoil>("index.js");
const [ROUNDS, CALLS] = [5, 2000];

/** As many denies as allows, of every kind, and a condition for each tenth. */
function policyOf(rules: number, more: object = {}): object {
  const kinds = (i: number, word: string) =>
    [
      `${word}_${i}`,
      `mcp__${word}${i}__get_*`,
      `Bash(git ${word}${i} *)`,
      `Read(/${word}${i}/**)`,
      `WebFetch(domain:${word}${i}.example)`,
    ][i % 5];
  const list = (word: string) => Array.from({ length: rules / 2 }, (_, i) => kinds(i, word));
  const conditions = Array.from({ length: rules / 10 }, (_, i) => ({
    name: `c${i}`,
    for: `open_${i}`,
    require: "args.amount < 5",
  }));
  return {
    permissions: { allow: [...list("open"), "refund", "Bash(git status *)"], deny: list("shut") },
    conditions,
    ...more,
  };
}

const CHECKED = {
  facts: { ceiling: { value: 100 } },
  conditions: [{ name: "ceiling", for: "refund", require: "args.amount <= facts.ceiling" }],
  limits: [
    { name: "daily", for: "refund", key: "args.customer", sum: "args.amount", max: 1e9, window: "24h" },
  ],
  results: [{ name: "no-card", for: "refund", require: '!result_text.matches("[0-9]{16}")' }],
};

interface Case {
  name: string;
  policy: object;
  tool?: string;
  args?: (i: number) => object;
  result?: unknown;
  isServed?: boolean;
  atOnce?: number;
}

const refund = (i: number) => ({ order: `A-${i}`, customer: `c-${i % 100}`, amount: 42 });
const shell = { tool: "Bash", args: (i: number) => ({ command: `git status --short src/${i}` }) };
const CASES: Case[] = [
  { name: "10 rules", policy: policyOf(10) },
  { name: "1,000 rules", policy: policyOf(1000) },
  { name: "a shell command, 10 rules", policy: policyOf(10), ...shell },
  { name: "a shell command, 1,000 rules", policy: policyOf(1000), ...shell },
  { name: "with a condition, a limit and a result check", policy: policyOf(10, CHECKED) },
  { name: "a result of 100 KB", policy: policyOf(10), result: { text: "lorem ipsum\n".repeat(8500) } },
  { name: "32 at once", policy: policyOf(10), atOnce: 32 },
  { name: "through gateway serve", policy: policyOf(10), isServed: true },
  { name: "through gateway serve, 32 at once", policy: policyOf(10), isServed: true, atOnce: 32 },
];

async function start({ policy, isServed }: Case) {
  const dir = await folderWith(policy);
  if (!isServed) {
    const gateway = await openGateway(dir);
    return { gate: gateway, settle: () => gateway.flush(), stop: () => gateway.close() };
  }
  const { agentFile, stop } = await serveGateway(dir);
  return { gate: await connectGateway(agentFile), settle: () => Promise.resolve(), stop };
}

function syncMicroseconds(): number {
  const file = openSync(join(cwd, "probe"), "a");
  const times = Array.from({ length: 500 }, () => {
    const began = performance.now();
    writeSync(file, Buffer.alloc(2000));
    fdatasyncSync(file);
    return microsecondsSince(began);
  });
  closeSync(file);
  return quantile(times, 0.5);
}

try {
  console.log(`one append and sync on this disk: ${ms(syncMicroseconds())}`);
  for (const each of CASES.filter(({ name }) => name.includes(process.argv[2] ?? ""))) {
    const { name, tool = "refund", args = refund, result = { ok: true }, atOnce = 1 } = each;
    const { gate, settle, stop } = await start(each);
    const guarded = gate.guard(tool, () => result);
    const [times, means]: [number[], number[]] = [[], []];
    // The first round only warms up.
    for (let round = 0; round <= ROUNDS; round++) {
      const began = performance.now();
      let next = 0;
      async function work(): Promise<void> {
        for (let i; (i = next++) < CALLS;) {
          const before = performance.now();
          await guarded(args(i), { conversation: `chat-${round}-${i >> 4}`, cwd: "/srv/project" });
          if (round > 0) times.push(microsecondsSince(before));
        }
      }
      await Promise.all(Array.from({ length: atOnce }, work));
      await settle();
      if (round > 0) means.push(microsecondsSince(began) / CALLS);
    }
    await stop();
    const [p50, p99, mean] = [quantile(times, 0.5), quantile(times, 0.99), quantile(means, 0.5)];
    console.log(
      `${name}: p50 ${ms(p50)}, p99 ${ms(p99)}; ${ms(mean)} a call in all, ${Math.round(1e6 / mean)} a second`,
    );
  }
} finally {
  await cleanUp();
}
