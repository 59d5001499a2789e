import { appendFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { signReceipt } from "../../src/index.js";
import { acceptStore } from "../../src/recovery/accept.js";
import { across, gateway, joining, type Node, ownServer, ready, standbyOf } from "../support/cluster.js";
import { copyOf } from "../support/folder.js";
import { newFolder, startLedger } from "../support/ledger.js";
import { type Postgres, sql } from "../support/postgres.js";
import { bytesOf, call } from "../support/receipts.js";
import { until } from "../support/witness.js";
import { has } from "../support/work.js";

const receipt = () => signReceipt(call("gateway"), gateway);

/** It has said why, and signs nothing. */
async function expectStopped(node: Node, why: string): Promise<void> {
  await until(() => expect(node.notices).toContainEqual(has(why)));
  expect((await node.post(bytesOf(await receipt()))).status).toBe(503);
  expect((await node.get("/checkpoint")).status).toBe(503);
}

async function withStandbys(names: string[], setting: string) {
  const primary = await ownServer();
  const database = await primary.newDatabase();
  const standbys: Postgres[] = [];
  for (const name of names) standbys.push(await standbyOf(primary, name));
  await primary.set("synchronous_standby_names", setting);
  const store = across(database.url, ...standbys, primary);
  const node = await startLedger({ store, gateways: [gateway] });
  await node.client.append(await receipt());
  await until(async () => {
    const behind = await primary.sql(
      "SELECT FROM pg_stat_replication WHERE flush_lsn < pg_current_wal_flush_lsn()",
    );
    expect(behind).toEqual([]);
  });
  return { primary, standbys: standbys as [Postgres, Postgres], store, node, role: database.name };
}

test("a database that acknowledges before it is durable is refused, also if it becomes so later", async () => {
  const server = await ownServer();
  const { url: store, name } = await server.newDatabase();
  const node = await startLedger({ store, gateways: [gateway] });
  const inDatabase = (text: string) => () => server.sql(text, name);
  const changes: [string, () => Promise<unknown>, () => Promise<unknown>][] = [
    ["fsync is off", () => server.set("fsync", "off"), () => server.set("fsync", "on")],
    [
      "synchronous_commit is off",
      () => server.set("synchronous_commit", "off"),
      () => server.set("synchronous_commit", "on"),
    ],
    [
      "UNLOGGED",
      inDatabase("ALTER TABLE counterfoil_rows SET UNLOGGED"),
      inDatabase("ALTER TABLE counterfoil_rows SET LOGGED"),
    ],
  ];
  for (const [why, change, undo] of changes) {
    await change();
    await expectStopped(node, why);
    await expect(joining(node, store)).rejects.toThrow(why);
    await undo();
    await ready(node);
  }
  expect(await node.client.append(await receipt())).toMatchObject({ index: 3 });

  const { url: empty, name: role } = await server.newDatabase();
  await server.sql(`ALTER ROLE ${role} SET synchronous_commit = off`);
  await expect(newFolder(empty)).rejects.toThrow("synchronous_commit is off");
  expect(await server.sql("SELECT FROM pg_tables WHERE schemaname = 'public'", role)).toEqual([]);
  await server.set("synchronous_commit", "local");
  await server.set("synchronous_standby_names", "any_name");
  await expectStopped(node, "synchronous_commit is local");
});

test("only the folder's own database is served, and only in a known format", async () => {
  const server = await ownServer();
  const [own, other, empty] = [
    await server.newDatabase(),
    await server.newDatabase(),
    await server.newDatabase(),
  ];
  const dir = await newFolder(own.url);
  await newFolder(other.url);
  await expect(newFolder(own.url)).rejects.toThrow("holds a ledger already");
  await expect(startLedger({ dir, store: other.url })).rejects.toThrow("is not this folder's");
  await expect(startLedger({ dir, store: empty.url })).rejects.toThrow("holds no ledger");
  await server.sql(`CREATE DATABASE twin TEMPLATE ${own.name}`);
  await expect(startLedger({ dir, store: server.url("twin") })).rejects.toThrow("this is a copy");
  await server.sql("UPDATE counterfoil_state SET format = 2", own.name);
  await expect(startLedger({ dir })).rejects.toThrow("the database has format version 2");
});

describe("after a change of timeline, nodes", () => {
  test("stop on an asynchronous standby, until someone vouches for it", async () => {
    const {
      primary,
      standbys: [standby],
      node,
      store,
    } = await withStandbys(["s1"], "");
    await primary.stop("SIGINT");
    await standby.promote();
    await expectStopped(node, "from timeline 1 to 2, and commits did not wait for a standby");
    await expect(joining(node, store)).rejects.toThrow("accept-store");

    await acceptStore(node.dir, store);
    await ready(node);
    expect(await node.client.append(await receipt())).toMatchObject({ index: 4 });
  });

  test("stop for good on one that lacks what any of them has shown", async () => {
    const {
      primary,
      standbys: [standby],
      node,
      store,
    } = await withStandbys(["s1"], "");
    const unaware = copyOf(node.dir);
    await standby.stop("SIGINT");
    await node.client.append(await receipt());
    await primary.stop();
    await (await standby.start()).promote();

    await expectStopped(node, "it lacks the tree of 5 entries that a node has shown");
    await expect(acceptStore(unaware, store)).rejects.toThrow("never be signed on again");
    await expect(startLedger({ dir: unaware, store })).rejects.toThrow("the database is stopped");
  });

  test.each([
    ["s1", false, "cannot read from primary_conninfo"],
    ["s1", true, "did not wait for this standby, s2"],
    ["ANY 1 (s1, s2)", true, "did not wait for any one standby"],
    ["ANY 2 (s1, s2)", true, undefined],
    ["s2", true, undefined],
  ])(
    "go on only where commits waited for the one promoted: %s, settings readable: %s",
    async (setting, reads, why) => {
      const {
        primary,
        standbys: [, second],
        node,
        role,
      } = await withStandbys(["s1", "s2"], setting);
      if (reads) await primary.sql(`GRANT pg_read_all_settings TO ${role}`);
      await primary.stop("SIGINT");
      await second.promote();
      if (why !== undefined) return expectStopped(node, why);
      expect(await node.newClient({ retryMs: 20_000 }).append(await receipt())).toMatchObject({ index: 4 });
    },
  );

  test("stop on a standby that streamed from the synchronous one", async () => {
    const {
      primary,
      standbys: [standby],
      node,
      store,
      role,
    } = await withStandbys(["s1"], "s1");
    await primary.sql(`GRANT pg_read_all_settings TO ${role}`);
    const cascaded = await standbyOf(standby, "far");
    await node.stop();
    await cascaded.promote();
    await expect(joining(node, across(store, cascaded))).rejects.toThrow(
      "did not wait for this standby, far",
    );
  });

  test("stop on a server that was recovered from a backup", async () => {
    const { primary, node, store } = await withStandbys(["s1"], "s1");
    await node.stop();
    const recovered = await ownServer(primary.clone("s1"));
    appendFileSync(join(recovered.data, "postgresql.auto.conf"), "primary_conninfo = ''\n");
    await (await recovered.start()).promote();
    await expect(joining(node, across(store, recovered))).rejects.toThrow("recovered from files");
  });
});

test("a disk that went back in time stops even a node that never knew better", async () => {
  const server = await ownServer();
  const { url } = await server.newDatabase();
  const first = await startLedger({ store: url, gateways: [gateway] });
  await first.stop();
  const [snapshot, unaware] = [await ownServer(server.clone()), copyOf(first.dir)];
  const store = across(url, server, snapshot);
  const node = await startLedger({ dir: first.dir, store });
  await node.client.append(await receipt());
  await server.stop();
  await snapshot.start();
  await expect(startLedger({ dir: unaware, store })).rejects.toThrow("lacks the tree of 4 entries");
});

describe("while the synchronous standby is away", () => {
  test.each(["pg_cancel_backend", "pg_terminate_backend"])(
    "no node shows a commit that became visible through %s",
    async (end) => {
      const {
        primary,
        standbys: [standby],
        node,
        store,
        role,
      } = await withStandbys(["s1"], "s1");
      const other = await joining(node, store);
      const before = (await other.client.treeHead()).note;
      const [late, shown] = [await receipt(), new Set<string>()];
      await standby.stop();
      const sending = node.post(bytesOf(late));
      // Every wait is ended, those of the other node's checks too.
      for (let round = 0; round < 30; round++) {
        await sleep(50);
        await primary.sql(`SELECT ${end}(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`);
        for (const { ledger } of [node, other]) shown.add(ledger.reads.head.note);
      }
      expect((await sending).status).toBe(503);
      const checkpoints =
        "SELECT encode(value, 'escape') AS note FROM counterfoil_rows WHERE get_byte(key, 0) = ascii('C')";
      expect(await primary.sql(checkpoints, role)).toEqual([{ note: has("\n5\n") }]);
      expect([...shown]).toEqual([before]);

      await standby.start();
      expect(await other.newClient({ retryMs: 20_000 }).append(late)).toMatchObject({
        index: 4,
        duplicate: true,
      });
    },
  );

  test("nodes do not go on without it unless someone vouches for that", async () => {
    const {
      primary,
      standbys: [standby],
      node,
      store,
    } = await withStandbys(["s1"], "*");
    await standby.stop();
    const sending = node.post(bytesOf(await receipt()));
    await until(async () =>
      expect(await primary.sql("SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep'")).not.toEqual([]),
    );
    await primary.set("synchronous_standby_names", "");
    expect((await sending).status).toBe(503);
    await expectStopped(node, "no longer waits for a standby");
    await acceptStore(node.dir, store);
    await ready(node);
    expect(await node.client.append(await receipt())).toMatchObject({ duplicate: false });
  });
});

test("standbys that come and go do not hold up a busy node", async () => {
  const { primary, node } = await withStandbys(["s1"], "*");
  const state = { isOver: false };
  const busy = [() => node.client.treeHead(), async () => node.client.append(await receipt())].map(
    async (work) => {
      while (!state.isOver) await work();
    },
  );
  for (let round = 0; round < 30; round++)
    await sql(`${primary.url()}?replication=database`, "SELECT pg_sleep(0.02)").then(() => sleep(20));
  state.isOver = true;
  await Promise.all(busy);
  expect(node.notices).toEqual([has("GRANT pg_read_all_settings")]);
});
