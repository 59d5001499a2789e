import { expect, test } from "vitest";
import { signReceipt } from "../src/index.js";
import { openParts } from "../src/ledger/folder.js";
import * as layout from "../src/ledger/layout.js";
import { Ledger } from "../src/ledger/ledger.js";
import type { LogParts } from "../src/ledger/log.js";
import { hashOf } from "../src/receipt/json.js";
import { fsck } from "../src/recovery/fsck.js";
import { copyOf, grow, QUIET, write } from "./support/folder.js";
import { gate, newFolder, startLedger } from "./support/ledger.js";
import { addKey, bytesOf, call, chainOf, testKey } from "./support/receipts.js";
import { until } from "./support/witness.js";
import { has } from "./support/work.js";

const gateway = testKey("gateway");
const FATES = ["lost", "saved"] as const;

/** Fails one write, to the store or to last-checkpoint: the one at which `countdown` is 0. */
function faults(fate: (typeof FATES)[number], beforeReopening?: () => Promise<void>) {
  const control = { countdown: -1 };
  async function around(write: () => Promise<void>): Promise<void> {
    if (control.countdown-- !== 0) return write();
    if (fate === "saved") await write();
    throw new Error("the disk is full");
  }
  const wrap = ({ store, record }: LogParts): Partial<LogParts> => ({
    store: {
      ...store,
      commit: (writes) => around(() => store.commit(writes)),
      reopen: async () => (await beforeReopening?.(), store.reopen()),
    },
    record: { ...record, write: (note) => around(() => record.write(note)) },
  });
  return Object.assign(control, { wrap });
}

test.each(
  FATES.flatMap((fate) =>
    [0, 1].map((nth) => [nth === 0 ? "the store" : "last-checkpoint", fate, nth] as const),
  ),
)(
  "after a write to %s that failed and was %s, it takes nothing until it has reopened",
  async (_, fate, nth) => {
    const reopening = gate();
    const failing = faults(fate, () => reopening.pass());
    const running = await startLedger({
      gateways: [gateway],
      wrap: failing.wrap,
      upkeepTiming: { reopen: 1 },
    });
    const { client, admin, ledger, get, post, notices } = running;
    const [before, after] = [
      await signReceipt(call("gateway"), gateway),
      await signReceipt(call("gateway"), gateway),
    ];
    await client.append(before);

    // A key is in memory, and known to the checking threads, before its commit.
    const late = testKey("late");
    const ofLate = await signReceipt(call("late"), late);
    failing.countdown = nth;
    await expect(client.administer(addKey(late), admin)).rejects.toMatchObject({
      code: "halted",
      message: has("disk is full"),
    });
    await reopening.reached;
    const replies = [
      await post(bytesOf(after)),
      await get("/readyz"),
      await get("/healthz"),
      await get("/v1/entries/3"),
      await get("/v1/entries/4"),
    ];
    expect([...replies.map(({ status }) => status), replies[0]?.headers.get("retry-after")]).toEqual([
      503,
      503,
      200,
      200,
      404,
      "1",
    ]);
    expect(await (await get("/metrics")).text()).toMatch(/_halted 1\n.*_write_failures_total 1\n/s);

    reopening.open();
    await until(() => expect(ledger.halt).toBeUndefined());
    const isKept = fate === "saved" || nth === 1;
    expect((await post(bytesOf(ofLate))).status).toBe(isKept ? 201 : 403);
    // The client holds the ledger to every checkpoint that it saw.
    expect(await client.append(after)).toMatchObject({ index: isKept ? 6 : 4 });
    expect(await client.append(before)).toMatchObject({ index: 3, duplicate: true });
    expect(notices).toEqual([has("disk is full"), has("takes entries again")]);
    await running.stop();
    expect((await fsck(running.dir, QUIET)).problems).toEqual([]);
  },
);

test("it goes on trying to reopen, and says so once", async () => {
  let tries = 0;
  const failing = faults("lost", () =>
    ++tries < 4 ? Promise.reject(new Error(`no room, try ${tries}`)) : Promise.resolve(),
  );
  const { ledger, notices } = await startLedger({
    gateways: [gateway],
    wrap: failing.wrap,
    upkeepTiming: { reopen: 1 },
  });
  failing.countdown = 0;
  await expect(ledger.append((await chainOf(gateway, 1)).map(bytesOf))).rejects.toThrow();
  await until(() =>
    expect(notices).toEqual([has("disk is full"), has("no room, try 1"), has("takes entries again")]),
  );
});

test.each(FATES)(
  "each write of an upgrade may fail and be %s, and the next start finishes it",
  async (fate) => {
    const old = await newFolder();
    await grow(old, 20);
    await write(old, ...layout.VERSIONS.map(({ key }) => ({ key, value: Uint8Array.of(1) })));
    let nth = 0;
    for (; ; nth++) {
      const dir = copyOf(old);
      const failing = Object.assign(faults(fate), { countdown: nth });
      const parts = await openParts(dir);
      const opening = Ledger.open({ ...parts, ...failing.wrap(parts) }, { threads: 1 });
      if (
        await opening.then(
          (ledger) => ledger.close().then(() => true),
          () => false,
        )
      )
        break;

      const ledger = await Ledger.open(await openParts(dir), { threads: 1 });
      const hash = hashOf((await ledger.reads.entry(22)).leaf);
      expect((await ledger.reads.entry(hash)).index).toBe(22);
      await ledger.close();
    }
    expect(nth).toBeGreaterThanOrEqual(6);
  },
);
