import { describe, expect, test } from "vitest";
import { checkInclusion, digest, leafHash, openCheckpoint, parseTrust, signReceipt } from "../src/index.js";
import { factKey } from "../src/ledger/layout.js";
import type { Appended } from "../src/ledger/ledger.js";
import type { LogParts } from "../src/ledger/log.js";
import { sealed } from "../src/store/seal.js";
import { canonical } from "../src/receipt/json.js";
import { signControl } from "../src/receipt/sign.js";
import type { Write } from "../src/store/store.js";
import { gate, ORIGIN, startLedger } from "./support/ledger.js";
import { addKey, at, bytesOf, call, chainOf, range, revokeKey, testKey } from "./support/receipts.js";

const gateway = testKey("gateway");
const gateways = [gateway];
const outcomes = ({ results }: Appended) =>
  results.map((result) =>
    "error" in result ? result.error.code : result.duplicate ? `again ${result.index}` : result.index,
  );
const receipts = async (count: number) => (await chainOf(gateway, count)).map(bytesOf);

/** Lets a test stand in for the store's commits, from the moment it chooses. */
function commits() {
  const control = {
    count: 0,
    around: (commit: () => Promise<void>) => commit(),
    wrap: ({ store }: LogParts) => ({
      store: {
        ...store,
        commit: (writes: Iterable<Write>) => (control.count++, control.around(() => store.commit(writes))),
      },
    }),
  };
  return control;
}

describe("a resend", () => {
  test("gets the first index and a proof for the newest tree: later, at once, or in one batch", async () => {
    const { ledger } = await startLedger({ gateways });
    const chain = await chainOf(gateway, 3);
    const [a, b, c] = [bytesOf(chain[0]), bytesOf(chain[1]), bytesOf(chain[2])];
    const respaced = Buffer.from(JSON.stringify(chain[0], null, 2));

    expect(outcomes(await ledger.append([a, b, respaced]))).toEqual([3, 4, "again 3"]);
    const racing = await Promise.all(range(20).map(() => ledger.append([c])));
    expect(racing.flatMap(outcomes).sort()).toEqual([5, ...Array<string>(19).fill("again 5")]);

    const { head, results } = await ledger.append([a]);
    const again = at(results, 0);
    expect(head.size).toBe(6);
    if ("error" in again) throw new Error(again.error.message);
    checkInclusion(leafHash(Buffer.from(canonical(at(chain, 0)))), again.index, again.proof, head);
  });

  test("is answered after its key was revoked, and after a restart", async () => {
    const first = await startLedger({ gateways });
    const batch = await receipts(301);
    await first.ledger.append(batch.slice(0, 300));
    await first.client.administer(revokeKey(gateway), first.admin);
    await first.stop();

    const { ledger } = await startLedger({ dir: first.dir });
    expect(outcomes(await ledger.append(batch))).toEqual([
      ...range(300, 3).map((index) => `again ${index}`),
      "revoked_key",
    ]);
  });

  test("is never taken for another entry on the word of a damaged index", async () => {
    let store!: LogParts["store"];
    const { ledger, notices } = await startLedger({ gateways, wrap: (parts) => (({ store } = parts), {}) });
    const receipt = await signReceipt(call("gateway"), gateway);
    const hash = digest(receipt);
    await store.commit([sealed({ key: factKey(hash), value: bytesOf({ index: 1, signer: "gateway" }) })]);

    await expect(ledger.reads.entry(hash)).rejects.toMatchObject({ code: "damaged" });
    await expect(ledger.append([bytesOf(receipt)])).rejects.toMatchObject({ code: "halted" });
    expect(notices).toEqual([expect.stringContaining("the hash index is wrong")]);
  });
});

describe("sequencing", () => {
  test("a key's standing is decided at the entry's place, even within one request", async () => {
    const { ledger, admin } = await startLedger({ threads: 2 });
    const add = await signControl(addKey(gateway), ORIGIN, ledger.reads.controlHead(), admin);
    const revoke = await signControl(
      revokeKey(gateway),
      ORIGIN,
      { sequence: 2, receipt_hash: add.hash },
      admin,
    );
    const byKey = async () => bytesOf(await signReceipt(call("gateway"), gateway));
    const byId = async () =>
      bytesOf(await signReceipt(call("gateway", { type: "agent.action.v1" }), gateway));

    const batch = [
      await byKey(),
      await byId(),
      add.leaf,
      await byKey(),
      await byId(),
      revoke.leaf,
      await byKey(),
      await byId(),
    ];
    expect(outcomes(await ledger.append(batch))).toEqual([
      "unknown_key",
      "unknown_key",
      2,
      3,
      4,
      5,
      "revoked_key",
      "revoked_key",
    ]);
  });

  test("a large request keeps its order, and a small one sent after it does not wait for it", async () => {
    const { ledger } = await startLedger({ threads: 2, gateways });
    const [large, small] = [await receipts(5000), await receipts(1)];
    const appending = ledger.append(large);
    const lone = await ledger.append(small);

    expect(at(outcomes(lone), 0)).toBeLessThan(1000);
    const indexes = outcomes(await appending);
    expect(indexes).toEqual(range(5001, 3).filter((index) => index !== outcomes(lone)[0]));
  });

  test("one commit takes everything that arrived during the last, and nothing is seen before it ends", async () => {
    const store = commits();
    const { ledger, admin, get } = await startLedger({ gateways, wrap: store.wrap });
    const late = testKey("late");
    const add = await signControl(addKey(late), ORIGIN, ledger.reads.controlHead(), admin);
    const batch = await receipts(30);
    const before = await (await get("/checkpoint")).text();

    const stored = gate();
    store.count = 0;
    store.around = (commit) => commit().then(() => stored.pass());
    const first = ledger.append([add.leaf]);
    await stored.reached;
    const others = batch.map((receipt) => ledger.append([receipt]));

    expect(await (await get("/checkpoint")).text()).toBe(before);
    const unseen = [
      "/v1/entries/3",
      `/v1/receipts/${add.hash}`,
      "/tile/0/000.p/4",
      "/v1/proofs/inclusion?index=3",
    ];
    for (const path of unseen) expect((await get(path)).status, path).toBe(404);
    for (const path of ["/.well-known/agent-keys.json", "/v1/control"])
      expect(await (await get(path)).text()).not.toContain(late.key);
    expect(await (await get("/v1/control/head")).json()).toMatchObject({ sequence: 2 });

    stored.open();
    await Promise.all([first, ...others]);
    expect(ledger.reads.head.size).toBe(34);
    // The checking threads may hand over the thirty in more than one go.
    expect(store.count).toBeLessThanOrEqual(4);
  });

  test("a head is not shown before last-checkpoint has it", async () => {
    const recorded = gate();
    let paused = false;
    const { ledger } = await startLedger({
      gateways,
      wrap: ({ record }) => ({
        record: { ...record, write: (note) => (paused ? recorded.pass() : record.write(note)) },
      }),
    });
    paused = true;
    const appending = ledger.append(await receipts(1));
    await recorded.reached;
    expect(ledger.reads.head.size).toBe(3);
    recorded.open();
    expect((await appending).head.size).toBe(4);
  });

  test("closing finishes the appends under way", async () => {
    const { ledger } = await startLedger({ gateways });
    const appending = ledger.append(await receipts(500));
    await ledger.close();
    expect(outcomes(await appending)).toEqual(range(500, 3));
    await expect(ledger.append([])).rejects.toMatchObject({ code: "halted" });
  });
});

test("signed and logged times follow the clock, but never go back, even across a restart", async () => {
  const start = Date.UTC(2040, 0, 1, 0, 0, 0, 250);
  let clock = start;
  const wrap = () => ({ now: () => clock });
  const first = await startLedger({ gateways, wrap });
  const trust = parseTrust(first.trust);
  async function timesAt(now: number, { ledger } = first) {
    clock = now;
    const { head } = await ledger.append(await receipts(1));
    return [openCheckpoint(head.note, trust).time, (await ledger.reads.entry(head.size - 1)).loggedAt];
  }

  const later = [(start - 250) / 1000 + 5, start + 5000];
  expect(await timesAt(start + 5000)).toEqual(later);
  expect(await timesAt(start)).toEqual(later);
  await first.stop();
  const second = await startLedger({ dir: first.dir, wrap });
  expect(await timesAt(0, second)).toEqual(later);
  expect((await second.ledger.reads.entry(2)).loggedAt).toBe(start);
});
