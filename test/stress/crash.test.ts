import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { expect, test } from "vitest";
import {
  checkConsistency,
  type Checkpoint,
  type JsonObject,
  LedgerClient,
  ReceiptChain,
} from "../../src/index.js";
import { hashOf } from "../../src/receipt/json.js";
import { auditOf } from "../support/audit.js";
import { CLI, cliIn, serveIn } from "../support/cli.js";
import { startLedger, tempDir } from "../support/ledger.js";
import { at, call, range, testKey } from "../support/receipts.js";
import { until } from "../support/witness.js";

const ROUNDS = Number(process.env.CRASH_ROUNDS ?? 20);
const ROUNDS_PER_LEDGER = 20;
/** How many receipts each gateway sends at once. */
const BATCHES = [1, 1, 1, 2, 10, 100];

test.each(range(Math.ceil(ROUNDS / ROUNDS_PER_LEDGER)))(
  `ledger %i is killed ${ROUNDS_PER_LEDGER} times under load, and loses nothing that it acknowledged`,
  async (seed) => {
    const gateways = BATCHES.map((batch, i) => ({
      batch,
      key: testKey(`gateway ${i}`),
      unsent: [] as JsonObject[],
    })).map((each) => ({ ...each, chain: new ReceiptChain(each.key) }));
    const { dir, trust, token, stop } = await startLedger({ gateways: gateways.map(({ key }) => key) });
    await stop();
    const state = join(tempDir(), "state");
    const acknowledged = new Map<number, string>();
    const shown = new Map<string, Checkpoint>();

    async function write(
      client: LedgerClient,
      { batch, key, chain, unsent }: (typeof gateways)[number],
    ): Promise<never> {
      for (;;) {
        // What got no answer before the last kill goes first, as a gateway would send it.
        while (unsent.length < batch) unsent.push(await chain.sign(call(key.name)));
        for (const { index, receiptHash, checkpoint } of await Promise.all(
          unsent.map((each) => client.append(each)),
        )) {
          expect(acknowledged.get(index) ?? receiptHash).toBe(receiptHash);
          acknowledged.set(index, receiptHash);
          shown.set(checkpoint.note, checkpoint);
        }
        unsent.length = 0;
      }
    }
    async function watch(client: LedgerClient): Promise<never> {
      for (;;) await client.treeHead().then((checkpoint) => shown.set(checkpoint.note, checkpoint));
    }

    const moments = fc.sample(fc.noBias(fc.nat(1000)), { seed, numRuns: 2 * ROUNDS_PER_LEDGER });
    let startUpMs = 0;
    for (const round of range(ROUNDS_PER_LEDGER)) {
      // Every other round also has a kill while it starts, in the half in which it recovers its store.
      if (round % 2 === 1) {
        const starting = spawn(process.execPath, [CLI, "serve", "--port", "0", "--dir", dir], {
          stdio: "ignore",
        });
        await sleep(startUpMs * (0.5 + at(moments, 2 * round) / 2000));
        starting.kill("SIGKILL");
        await once(starting, "exit");
      }
      const began = performance.now();
      const { url, stop: kill } = await serveIn(dir, ["--port", "0", "--dir", dir]);
      startUpMs = performance.now() - began;
      expect((await auditOf(url, trust, { token, state })).checkpoint?.size).toBeGreaterThan(
        Math.max(0, ...acknowledged.keys()),
      );

      const newClient = () => new LedgerClient({ url, trust, retryMs: 0 });
      const load = Promise.allSettled([
        watch(newClient()),
        ...gateways.map((each) => write(newClient(), each)),
      ]);
      // However slow the machine, half of the kills come with receipts flowing.
      const enough = acknowledged.size + 100;
      if (round % 2 === 0) await until(() => expect(acknowledged.size).toBeGreaterThan(enough));
      await sleep(100 + at(moments, 2 * round + 1) / 2);
      await kill("SIGKILL");
      expect(await load).toMatchObject(Array(gateways.length + 1).fill({ reason: { code: "unreachable" } }));
    }

    const last = await startLedger({ dir });
    const { reads } = last.ledger;
    for (const [index, hash] of acknowledged) expect(hashOf((await reads.entry(index)).leaf)).toBe(hash);
    for (const each of shown.values())
      checkConsistency(each, reads.head, await reads.consistency(each.size, reads.head.size));
    const cli = cliIn(dir);
    expect(await cli(`audit --dir . --url ${last.url}`)).toMatchObject({ code: 0 });
    await last.stop();
    expect(await cli("fsck --dir .")).toMatchObject({ code: 0 });
    console.log(`${acknowledged.size} receipts acknowledged, ${shown.size} checkpoints shown`);
  },
);
