import { join } from "node:path";
import { expect, test } from "vitest";
import { digest } from "../../src/index.js";
import { serveIn } from "../support/cli.js";
import { startLedger } from "../support/ledger.js";
import { at, chainOf, range, testKey } from "../support/receipts.js";
import { serveWith } from "../support/serve.js";

test("eight gateways writing at once lose and repeat nothing across an orderly restart", async () => {
  const gateways = range(8).map((i) => testKey(`gateway ${i}`));
  const { cwd, server, newClient } = await serveWith(gateways);
  const chains = await Promise.all(gateways.map((gateway) => chainOf(gateway, 300)));

  let acknowledged = 0;
  const writing = chains.map(async (chain, i) => {
    const client = newClient();
    const indexes = [];
    const step = 3 + i;
    for (let from = 0; from < chain.length; from += step) {
      const logged = await Promise.all(
        chain.slice(from, from + step).map((receipt) => client.append(receipt)),
      );
      indexes.push(...logged.map(({ index }) => index));
      if (acknowledged < 800 && (acknowledged += logged.length) >= 800) restart();
    }
    return indexes;
  });
  let restart!: () => void;
  await new Promise<void>((resolve) => (restart = resolve));
  await server.stop();
  const second = await serveIn(cwd, ["--port", new URL(server.url).port]);
  const indexes = await Promise.all(writing);
  await second.stop();

  expect(Number(/(\d+) entries/.exec(second.banner)?.[1])).toBeLessThan(2410);
  const { ledger } = await startLedger({ dir: join(cwd, "ledger") });
  expect(ledger.reads.head.size).toBe(2410);
  for (const [i, own] of indexes.entries()) {
    expect(own).toEqual(own.toSorted((a, b) => a - b));
    const stored = await Promise.all(
      own.map(async (index) =>
        digest(JSON.parse(Buffer.from((await ledger.reads.entry(index)).leaf).toString())),
      ),
    );
    expect(stored).toEqual(at(chains, i).map(digest));
  }
});
