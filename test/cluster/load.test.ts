import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { checkConsistency, type Checkpoint, LedgerClient, ReceiptChain } from "../../src/index.js";
import { pathsIn } from "../../src/ledger/paths.js";
import { hashOf } from "../../src/receipt/json.js";
import { cliIn, serveIn } from "../support/cli.js";
import { across, ownServer, ready, standbyOf } from "../support/cluster.js";
import { copyOf } from "../support/folder.js";
import { ORIGIN, startLedger } from "../support/ledger.js";
import { at, call, range, testKey } from "../support/receipts.js";
import { enlist, logKeyOf, startWitness, until } from "../support/witness.js";

/** How many receipts each gateway sends at once. */
const BATCHES = [1, 1, 2, 10, 100];

/** Three `serve` processes with a witness, and gateways whose every request goes to the next node, as a balancer would send it. */
async function underLoad(store: string) {
  const gateways = BATCHES.map((batch, i) => ({ batch, key: testKey(`gateway ${i}`) }));
  const { dir, stop } = await startLedger({ store, gateways: gateways.map(({ key }) => key) });
  await stop();
  const witness = await startWitness([logKeyOf(dir)]);
  enlist(dir, [witness]);
  const trust = readFileSync(pathsIn(dir).trust, "utf8");
  const dirs = range(3).map(() => copyOf(dir));
  const start = (i: number) => serveIn(dir, ["--port", "0", "--dir", at(dirs, i), "--store", store]);
  const nodes = await Promise.all(range(3).map(start));

  let turn = 0;
  const balanced: typeof fetch = (url, init) => {
    const { pathname, search } = url as URL;
    return fetch(at(nodes, turn++ % 3).url + pathname + search, init);
  };
  const newClient = () =>
    new LedgerClient({ url: "http://127.0.0.1:1", trust, fetch: balanced, timeoutMs: 1500, retryMs: 60_000 });
  const acknowledged = new Map<number, string>();
  const shown = new Map<string, Checkpoint>();
  const state = { isOver: false, witnessed: 0 };

  async function write({ batch, key }: (typeof gateways)[number]): Promise<void> {
    const [client, chain] = [newClient(), new ReceiptChain(key)];
    while (!state.isOver) {
      const appends = range(batch).map(async () => client.append(await chain.sign(call(key.name))));
      for (const { index, receiptHash, checkpoint } of await Promise.all(appends)) {
        expect(acknowledged.has(index)).toBe(false);
        acknowledged.set(index, receiptHash);
        shown.set(checkpoint.note, checkpoint);
      }
    }
  }
  async function watch(client: LedgerClient): Promise<void> {
    for (let newest = 0; !state.isOver;) {
      await sleep(10);
      const [head, cosigned] = [await client.treeHead(), await client.cosignedHead()];
      expect(head.size).toBeGreaterThanOrEqual(newest);
      newest = head.size;
      shown.set(head.note, head);
      if (cosigned?.status !== "witnessed") continue;
      expect(cosigned.size).toBeGreaterThanOrEqual(state.witnessed);
      state.witnessed = cosigned.size;
      shown.set(cosigned.note, cosigned);
    }
  }
  const load = Promise.all([watch(newClient()), ...gateways.map(write)]);
  load.catch(() => undefined);

  /** Until new receipts are acknowledged, and the witness has cosigned them. */
  async function goesOn(): Promise<void> {
    const target = acknowledged.size + 500;
    await Promise.race([
      load,
      until(() => expect(Math.min(acknowledged.size, state.witnessed)).toBeGreaterThan(target)),
    ]);
  }

  async function finish(): Promise<void> {
    await Promise.all(nodes.map(ready));
    await goesOn();
    state.isOver = true;
    await load;
    const last = await startLedger({ dir: copyOf(dir), store });
    const { reads } = last.ledger;
    // Every receipt was sent until it was acknowledged, so there are no others but the control entries.
    expect(reads.head.size).toBe(acknowledged.size + 2 + gateways.length);
    const indexes = [...acknowledged.keys()];
    const stored = await reads.provedItems(indexes, reads.head.size);
    expect(stored.map(({ leaf }) => hashOf(leaf))).toEqual([...acknowledged.values()]);
    for (const each of shown.values())
      checkConsistency(each, reads.head, await reads.consistency(each.size, reads.head.size));

    const cli = cliIn(dir);
    expect(await cli(`audit --dir . --url ${at(nodes, 0).url}`)).toMatchObject({ code: 0 });
    expect(await cli("fsck --dir . --store", store)).toMatchObject({ code: 0 });
    expect(await (await witness.held(ORIGIN)).text()).toContain(`\n${reads.head.size}\n`);
    expect(witness.refusals).toEqual([]);
    for (const node of nodes) {
      expect(await node.stop()).toBe(0);
      expect(await node.stderr).not.toMatch(/"event":"(bug|damaged|conflict|witness_alarm)"/);
    }
    console.log(`${acknowledged.size} receipts acknowledged, ${shown.size} checkpoints shown`);
  }

  await goesOn();
  return { nodes, start, goesOn, finish };
}

test("three nodes lose nothing while each is killed and frozen in turn, and the database stops and crashes", async () => {
  const server = await ownServer();
  const { nodes, start, goesOn, finish } = await underLoad((await server.newDatabase()).url);
  const holders =
    "SELECT FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory' AND granted";
  for (const i of range(3)) {
    await at(nodes, i).stop("SIGKILL");
    await goesOn();
    nodes[i] = await start(i);

    // Again and again, until it is caught holding the turn.
    const { pid = NaN } = at(nodes, (i + 1) % 3);
    await until(async () => {
      process.kill(pid, "SIGCONT");
      await sleep(20);
      process.kill(pid, "SIGSTOP");
      await sleep(150);
      expect(
        await server.sql(
          `${holders} AND xact_start < now() - interval '140 ms' AND wait_event_type = 'Client'`,
        ),
      ).toHaveLength(1);
    });
    await goesOn();
    process.kill(pid, "SIGCONT");
  }
  for (const signal of ["SIGINT", "SIGQUIT"] as const) {
    await server.stop(signal);
    await server.start();
    await goesOn();
  }
  await finish();
});

test.each(["has crashed", "is still running"])(
  "a synchronous standby is promoted under load, and the old primary %s",
  async (fate) => {
    const primary = await ownServer();
    const { url, name } = await primary.newDatabase();
    await primary.sql(`GRANT pg_read_all_settings TO ${name}`);
    const standby = await standbyOf(primary, "standby");
    await primary.set("synchronous_standby_names", "standby");
    const { goesOn, finish } = await underLoad(across(url, primary, standby));

    if (fate === "has crashed") await primary.stop("SIGQUIT");
    await standby.promote();
    await goesOn();
    await finish();
  },
);
