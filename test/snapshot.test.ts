import { expect, test } from "vitest";
import { listOf } from "../src/client/lists.js";
import { present } from "../src/errors.js";
import { digest, type Found, type LedgerClient, parseTrust, signReceipt } from "../src/index.js";
import { act, approve, approver, decide } from "./support/approvals.js";
import { alice, approversOf, gistOf, requestOf, withGateway } from "./support/gateway.js";
import { newFolder, startLedger } from "./support/ledger.js";
import { addKey, at, call, chainOf, revokeKey, testKey } from "./support/receipts.js";
import { enlist, logKeyOf, startWitness, until } from "./support/witness.js";

const [gateway, other] = [testKey("gateway"), testKey("other")];
const indexesOf = (found: Found[]) => found.map(({ index }) => index);

async function neighboursOf(client: LedgerClient, index: number) {
  const snapshot = await client.snapshot();
  const { previous, next } = await snapshot.neighbours(present(await snapshot.entry(index)));
  return [previous?.index, next?.index];
}

test("an entry is found by index or hash, and a search goes on after any entry", async () => {
  const { client } = await startLedger({ gateways: [gateway] });
  const receipts = await chainOf(gateway, 4);
  for (const receipt of receipts) await client.append(receipt);
  const snapshot = await client.snapshot();
  await client.append(at(await chainOf(gateway, 1), 0));

  expect((await snapshot.entry(digest(at(receipts, 1))))?.index).toBe(4);
  expect((await snapshot.entry(4))?.receipt).toEqual(at(receipts, 1));
  for (const absent of [7, digest("none"), "sha256:&index=3"])
    expect(await snapshot.entry(absent)).toBeUndefined();
  expect(indexesOf(await listOf(snapshot.search({ agent: "gateway", after: 5 })))).toEqual([4, 3]);
  expect(indexesOf(await listOf(snapshot.search({ order: "oldest", after: 4 })))).toEqual([5, 6]);
  expect(indexesOf(await listOf(client.search({ limit: 1 })))).toEqual([7]);
});

test("neighbours follow links, not places in the log", async () => {
  const { client } = await startLedger({ gateways: [gateway, other] });
  const chain = await chainOf(gateway, 5);
  const foreign = await signReceipt(call("other", { previous_receipt_hash: digest(at(chain, 2)) }), other);
  for (const receipt of [at(chain, 2), foreign, at(chain, 0), at(chain, 1), at(chain, 4)])
    await client.append(receipt);

  expect(await neighboursOf(client, 7)).toEqual([6, 4]);
  expect(await neighboursOf(client, 4)).toEqual([7, undefined]);
  expect(await neighboursOf(client, 8)).toEqual([undefined, undefined]);
  expect(await neighboursOf(client, 0)).toEqual([undefined, 1]);
  expect(await neighboursOf(client, 3)).toEqual([2, undefined]);
});

test("a ledger cannot pass one entry off as a neighbour, or as the owner of a hash", async () => {
  const { client, newClient } = await startLedger({ gateways: [gateway] });
  const chain = await chainOf(gateway, 3);
  for (const receipt of chain) await client.append(receipt);
  const toldThat = (route: string, lie: object) =>
    newClient({
      fetch: async (url, init) => {
        const reply = await fetch(url, init);
        return reply.url.includes(route)
          ? Response.json({ ...((await reply.json()) as object), ...lie })
          : reply;
      },
    });

  for (const lie of [{ previous: 2 }, { next: 3 }])
    await expect(neighboursOf(toldThat("neighbours", lie), 4)).rejects.toMatchObject({ code: "bad_proof" });
  const snapshot = await toldThat("inclusion", { index: 3 }).snapshot();
  await expect(snapshot.entry(digest(at(chain, 2)))).rejects.toMatchObject({ code: "bad_proof" });
});

test("every entry of a call leads to the same others, though calls overlap", async () => {
  const {
    gateway: gate,
    client,
    admin,
  } = await withGateway({ permissions: { allow: ["look"], ask: ["refund"] } });
  const { as, approve: approveRequest } = await approversOf(gate);
  const [look, refund] = [gate.guard("look", () => 1), gate.guard("refund", () => 1)];
  const approved = await requestOf(refund({ n: 1 }, { conversation: "approved" }));
  const rejected = await requestOf(refund({ n: 2 }, { conversation: "rejected" }));
  await Promise.all(["a", "b"].map((conversation) => look({}, { conversation })));
  await as(alice).reject(rejected, "no");
  await approveRequest(approved);
  await refund.resume(approved);
  await gate.flush();
  // Another gateway repeats the digest.
  await client.administer(addKey(other), admin);
  const { action } = at(await listOf(client.search({ type: "human.approval.v1" })), 0).facets;
  await client.append(
    await decide(undefined, other, { decision: "deny", action_digest: action, conversation_id: "x" }),
  );

  const snapshot = await client.snapshot();
  const expected = {
    approved: ["ask", "approval", "allow", "success"],
    rejected: ["ask", "deny"],
    x: ["deny"],
    a: ["allow", "success"],
    b: ["allow", "success"],
  };
  for (const [conversation, gist] of Object.entries(expected)) {
    const entries = await listOf(snapshot.search({ conversation, order: "oldest" }));
    expect(gistOf(entries.map(({ receipt }) => receipt))).toEqual(gist);
    for (const entry of entries) expect(indexesOf(await snapshot.callOf(entry))).toEqual(indexesOf(entries));
  }
});

test("two approvals of one action are two calls", async () => {
  const { client, admin } = await startLedger({ gateways: [gateway] });
  await client.administer(addKey(approver, { role: "approver" }), admin);
  const approvals = [await approve(), await approve()];
  for (const entry of [...approvals, ...(await Promise.all(approvals.map((each) => act(each, gateway))))])
    await client.append(entry);
  const snapshot = await client.snapshot();
  for (const index of [5, 7])
    expect(indexesOf(await snapshot.callOf(present(await snapshot.entry(index))))).toEqual([5, 7]);
});

test("a client that has searched learns of later keys, changes and revocations", async () => {
  const { client, admin } = await startLedger({ gateways: [gateway] });
  await client.snapshot();
  for (const change of [addKey(gateway, { agents: ["*"] }), addKey(other), revokeKey(gateway)])
    await client.administer(change, admin);
  expect(
    (await client.snapshot()).tenures().map(({ name, agents, index, end }) => [name, agents, index, end]),
  ).toEqual([
    ["admin", [], 0, undefined],
    ["gateway", ["gateway"], 2, { index: 3, by: "change" }],
    ["gateway", ["*"], 3, { index: 5, by: "revocation" }],
    ["other", ["other"], 4, undefined],
  ]);
});

test("the server states its trust file without the witnesses' addresses, and their state only to a reader", async () => {
  const dir = await newFolder();
  const witness = await startWitness([logKeyOf(dir)]);
  const own = parseTrust(enlist(dir, [witness]));
  const { get } = await startLedger({ dir });
  const { trust } = (await (await get("/v1/trust", null)).json()) as { trust: string };
  expect(parseTrust(trust)).toEqual({
    ...own,
    witnesses: own.witnesses.map(({ name, key }) => ({ name, key })),
  });
  await until(async () => {
    expect(await (await get("/v1/witnesses")).json()).toEqual({
      items: [{ name: "w1", key: witness.vkey, state: "ok" }],
    });
  });
});

test.each(["", "5", "5,5", "6,5", "1,x", "-1,1", Array.from({ length: 402 }, (_, i) => i).join()])(
  "activity refuses bounds that are not a few rising times (%#)",
  async (bounds) => {
    const reply = await (await startLedger()).get(`/v1/activity?bounds=${bounds}`);
    expect([reply.status, await reply.text()]).toEqual([400, expect.stringContaining("bounds must be")]);
  },
);
