import { readFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { signReceipt } from "../../src/index.js";
import { runKey } from "../../src/ledger/layout.js";
import { newReaderToken } from "../../src/receipt/control.js";
import { fsck } from "../../src/recovery/fsck.js";
import { approve, approver, decide } from "../support/approvals.js";
import { auditOf } from "../support/audit.js";
import { gateway, joining, type Node, ready, relayTo } from "../support/cluster.js";
import { copyOf, QUIET } from "../support/folder.js";
import { gate, newFolder, ORIGIN, startLedger } from "../support/ledger.js";
import { Postgres } from "../support/postgres.js";
import { addKey, at, bytesOf, call, chainOf, range, revokeKey, testKey } from "../support/receipts.js";
import { enlist, inFrontOf, logKeyOf, startWitness, until } from "../support/witness.js";
import { has } from "../support/work.js";

let server: Postgres;
beforeAll(async () => void (server = await Postgres.create()));
afterAll(() => server.remove());

const receipt = () => signReceipt(call("gateway"), gateway);

async function twoNodes() {
  const { url: store, name } = await server.newDatabase();
  const a = await startLedger({ store, gateways: [gateway] });
  return { a, b: await joining(a, store), store, name };
}

describe("across nodes", () => {
  test("each answers at once for what another has just acknowledged", async () => {
    const { a, b } = await twoNodes();
    for (const round of range(30)) {
      const [writer, reader] = round % 2 === 0 ? [a, b] : [b, a];
      const { index, receiptHash, checkpoint } = await writer.client.append(await receipt());
      const paths = [`/v1/receipts/${receiptHash}`, `/v1/proofs/consistency?first=1&second=${index + 1}`];
      expect((await reader.get(at(paths, (round % 4) >> 1))).status).toBe(200);
      expect(await (await reader.get("/checkpoint")).text()).toBe(checkpoint.note);
    }
  });

  test("a receipt sent to both at once is logged once", async () => {
    const { a, b } = await twoNodes();
    for (const each of await chainOf(gateway, 30)) {
      const [first, second] = await Promise.all([a.client.append(each), b.client.append(each)]);
      expect([first.index, first.duplicate]).toEqual([second.index, !second.duplicate]);
    }
    expect((await a.client.treeHead()).size).toBe(33);
  });

  test("a key and a reader count from their entry, and no longer than their revocation", async () => {
    const { a, b } = await twoNodes();
    for (const key of range(10).map((i) => testKey(`key ${i}`))) {
      await a.client.administer(addKey(key), a.admin);
      await b.client.append(await signReceipt(call(key.name), key));
      await a.client.administer(revokeKey(key), a.admin);
      const late = b.client.append(await signReceipt(call(key.name), key));
      await expect(late).rejects.toMatchObject({ code: "revoked_key" });

      const [{ token, hash }, reader] = [newReaderToken(), { type: "ledger.reader.v1", name: "r" } as const];
      await b.client.administer({ ...reader, action: "add", token_hash: hash }, a.admin);
      expect((await a.get("/v1/entries/0", token)).status).toBe(200);
      await b.client.administer({ ...reader, action: "revoke" }, a.admin);
      expect((await a.get("/v1/entries/0", token)).status).toBe(401);
    }
  });

  test("an approval is spent once, and a gap or a fork shows whichever node has which part", async () => {
    const { a, b } = await twoNodes();
    await a.client.administer(addKey(approver, { role: "approver" }), a.admin);
    const codesOf = async (node: Node, entry: object) =>
      (await node.client.append(entry)).findings.map(({ code }) => code).join();
    for (const approval of await Promise.all(range(25).map(() => approve()))) {
      await a.client.append(approval);
      const uses = [a, b].map(async (node) => codesOf(node, await decide(approval, gateway)));
      expect((await Promise.all(uses)).sort()).toEqual(["", "approval_replayed"]);
    }

    const [first = {}, second = {}] = await chainOf(gateway, 2);
    expect(await codesOf(a, second)).toBe("chain_gap");
    expect(await codesOf(b, first)).toBe("");
    expect(await codesOf(a, second)).toBe("");
    const { sequence, previous_receipt_hash } = second;
    const rival = await signReceipt(call("gateway", { sequence, previous_receipt_hash }), gateway);
    expect(await codesOf(b, rival)).toBe("chain_fork");
  });

  test("whoever writes, and however far the other is behind, both find the same and the indexes are right", async () => {
    const { a, store } = await twoNodes();
    const relay = await relayTo(store);
    const b = await joining(a, relay.url);
    const sizes = [1, 252, 1, 767, 1, 3000, 70, 1025, 5, 2100];
    const chain = (
      await chainOf(
        gateway,
        sizes.reduce((sum, each) => sum + each),
      )
    ).map(bytesOf);
    for (const [round, size] of sizes.entries()) {
      const [held, isB] = [[] as (() => unknown)[], round % 2 === 0];
      // It sees nothing of the other's commits until they are all made.
      if (!isB) relay.meddle = (sent, link) => (held.push(() => link.server.write(sent)), false);
      await (isB ? b : a).ledger.append(chain.splice(0, size));
      relay.meddle = () => true;
      for (const send of held) send();
      const path = "/v1/receipts?agent=gateway&limit=1000";
      const found = await Promise.all([a, b].map(async (node) => (await node.get(path)).text()));
      expect(found[0]).toBe(found[1]);
    }
    expect([...a.notices, ...b.notices]).toEqual([]);
    expect((await auditOf(b.url, b.trust, { token: b.token })).checkpoint?.size).toBe(7225);
    expect(await fsck(a.dir, { ...QUIET, store })).toMatchObject({ problems: [], head: { size: 7225 } });
  });

  test("nodes on one machine may share a folder", async () => {
    const { a, store } = await twoNodes();
    const twin = await startLedger({ dir: a.dir, store });
    await Promise.all(range(200).map(async (i) => (i % 2 ? a : twin).post(bytesOf(await receipt()))));
    expect((await twin.client.treeHead()).size).toBe(203);
    expect(readFileSync(a.paths.lastSeen, "utf8")).toContain("\n203\n");
    expect([...a.notices, ...twin.notices]).toEqual([]);
  });
});

describe("a stale node", () => {
  test("loses its turn if it stalls, and never commits or shows what it built", async () => {
    const { a, store } = await twoNodes();
    const signing = gate();
    let stalls = false;
    const slow = await joining(a, store, {
      wrap: ({ signer }) => ({
        signer: {
          ...signer,
          sign: async (message) => (stalls && (await signing.pass()), signer.sign(message)),
        },
      }),
    });
    const [own, other] = [await receipt(), await receipt()];
    stalls = true;
    const stalled = slow.post(bytesOf(own));
    await signing.reached;
    const overtaking = await a.client.append(other);
    expect(overtaking.index).toBe(3);

    stalls = false;
    signing.open();
    expect(await (await stalled).json()).toMatchObject({ error: { code: "halted" } });
    await ready(slow);
    expect(await (await slow.get("/checkpoint")).text()).toBe(overtaking.checkpoint.note);
    expect(await slow.client.append(own)).toMatchObject({ index: 4, duplicate: false });
  });

  test("answers nothing about the log while it is cut off, and does not say where its database is", async () => {
    const { a, store } = await twoNodes();
    const relay = await relayTo(store);
    const cut = await joining(a, relay.url, { wrap: () => ({ now: () => 1 }) });
    relay.meddle = (_, { node }) => (node.destroy(), false);
    const { checkpoint } = await a.client.append(await receipt());

    const paths = ["/checkpoint", "/v1/tree-head", "/v1/entries/0", "/readyz"];
    for (const reply of [...(await Promise.all(paths.map((path) => cut.get(path)))), await cut.post("{}")]) {
      expect(reply.status).toBe(503);
      expect(await reply.text()).not.toMatch(/127\.0\.0\.1|ledger_/);
    }
    expect((await cut.get("/healthz")).status).toBe(200);
    expect(await (await cut.get("/metrics")).text()).toContain("counterfoil_halted 1");
    relay.meddle = () => true;
    await ready(cut);
    expect((await cut.client.treeHead()).note).toBe(checkpoint.note);
    // Its clock is behind, and logging times never go back.
    await cut.client.append(await receipt());
    expect(new Set(await cut.ledger.reads.loggedTimes(3, 5)).size).toBe(1);
  });
});

test.each(["lost", "saved"])(
  "a connection that breaks at a COMMIT which was %s logs the receipt once",
  async (fate) => {
    const { a, store } = await twoNodes();
    const relay = await relayTo(store);
    const node = await joining(a, relay.url);
    relay.meddle = (sent, link) => {
      if (!sent.includes("COMMIT")) return true;
      relay.meddle = () => true;
      link.server.unpipe().end(fate === "saved" ? sent : "");
      link.node.destroy();
      return false;
    };
    const logged = await node.newClient({ retryMs: 10_000 }).append(await receipt());
    expect(logged).toMatchObject({ index: 3, duplicate: fate === "saved" });
    expect((await a.client.treeHead()).size).toBe(4);
    expect(node.notices).toEqual([has("stopped writing"), has("reopened")]);
  },
);

test("damage that one node finds stops them all, until fsck has mended it", async () => {
  const { a, b, store, name } = await twoNodes();
  await a.client.append(await receipt());
  const hashIndex = "get_byte(key, 0) = ascii('h')";
  await server.sql(`UPDATE counterfoil_rows SET value = value || 'x' WHERE ${hashIndex}`, name);
  const { receipt_hash } = (await (await a.get("/v1/entries/3")).json()) as { receipt_hash: string };
  expect((await a.get(`/v1/receipts/${receipt_hash}`)).status).toBe(500);
  await until(() => expect(b.notices).toContainEqual(has("a node found that a row of an index fails")));
  expect((await b.post(bytesOf(await receipt()))).status).toBe(503);

  expect(await fsck(b.dir, { ...QUIET, store })).toMatchObject({ problems: [{ code: "damaged" }] });
  expect(await fsck(b.dir, { ...QUIET, store, reindex: true })).toMatchObject({ isRebuilt: true });
  await ready(b);
  expect(await b.client.append(await receipt())).toMatchObject({ index: 4 });

  const run = Buffer.from(runKey(4)).toString("hex");
  await server.sql(
    `UPDATE counterfoil_rows SET value = set_byte(value, 40, 120) WHERE key = '\\x${run}'`,
    name,
  );
  expect(await fsck(b.dir, { ...QUIET, store, reindex: true })).toMatchObject({ isRebuilt: false });
});

describe("witnesses", () => {
  const witnessTiming = { interval: 20 };

  test("one node deals with them, every node shows their cosignatures, and another takes over", async () => {
    const { url: store } = await server.newDatabase();
    const dir = await newFolder(store);
    const fronts = await Promise.all(
      ["w1", "w2"].map(async (name) => inFrontOf(await startWitness([logKeyOf(dir)], { name }))),
    );
    enlist(dir, fronts);
    const a = await startLedger({ dir, gateways: [gateway], witnessTiming });
    const others = await Promise.all([1, 2].map(() => joining(a, store, { witnessTiming })));

    async function round(nodes: Node[]): Promise<void> {
      const appends = nodes.map(async (node) => {
        const reply = await node.post(bytesOf(await receipt()), undefined, "?wait=witnessed");
        const { status, tree_size } = (await reply.json()) as { status: string; tree_size: number };
        expect(status).toBe("witnessed");
        for (const each of nodes)
          expect(
            Number((await (await each.get("/checkpoint")).text()).split("\n")[1]),
          ).toBeGreaterThanOrEqual(tree_size);
      });
      await Promise.all(appends);
    }
    for (let i = 0; i < 5; i++) await round([a, ...others]);
    for (const { pushes } of fronts)
      expect(new Set(pushes.map((body) => body.split("\n\n")[1])).size).toBe(pushes.length);
    await until(() =>
      expect(at(others, 0).ledger.reads.witnesses).toMatchObject([{ state: "ok" }, { state: "ok" }]),
    );

    await a.stop();
    for (let i = 0; i < 3; i++) await round(others);
    expect(
      [a, ...others].flatMap(({ notices }) => notices).filter((each) => !each.endsWith("is cosigning")),
    ).toEqual([]);
  });

  test("a node that cannot reach them lets another try", async () => {
    const { url: store } = await server.newDatabase();
    const dir = await newFolder(store);
    const [witness, other] = [await startWitness([logKeyOf(dir)]), copyOf(dir)];
    enlist(dir, [await inFrontOf(witness, () => [502, ""])]);
    enlist(other, [witness]);
    await startLedger({ dir, gateways: [gateway], witnessTiming });
    const { client } = await startLedger({ dir: other, store, witnessTiming });
    expect(await client.append(await receipt(), { wait: "witnessed" })).toMatchObject({
      status: "witnessed",
    });
  });

  test("a checkpoint that the log lacks stops every node", async () => {
    const { url: store, name } = await server.newDatabase();
    const dir = await newFolder(store);
    const witness = await startWitness([logKeyOf(dir)]);
    enlist(dir, [witness]);
    const oldFolder = copyOf(dir);
    await server.sql("CREATE TABLE earlier AS TABLE counterfoil_rows", name);
    const first = await startLedger({ dir, gateways: [gateway], witnessTiming });
    await first.client.append(await receipt(), { wait: "witnessed" });
    expect(await (await witness.held(ORIGIN)).text()).toContain("\n4\n");
    await first.stop();
    await server.sql(
      "TRUNCATE counterfoil_rows; INSERT INTO counterfoil_rows TABLE earlier; UPDATE counterfoil_state SET cosigned = NULL",
      name,
    );

    // As if another node had just taken the lease.
    await server.sql("UPDATE counterfoil_state SET pusher = 'other', pushes_until = now() + '1 hour'", name);
    const unaware = await startLedger({ dir: copyOf(oldFolder), store });
    expect(unaware.ledger.halt?.message).toContain("has stopped signing");
    await unaware.stop();
    await expect(startLedger({ dir: oldFolder, store })).rejects.toThrow(
      "the database is stopped: this key has signed",
    );
  });
});
