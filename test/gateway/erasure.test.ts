import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { listOf } from "../../src/client/lists.js";
import { readFolder } from "../../src/gateway/folder.js";
import { keptReceipts, recordOf, withRecords } from "../../src/gateway/records.js";
import type { Selection } from "../../src/gateway/selection.js";
import { onDisk, secret } from "../support/files.js";
import {
  ALLOW_ALL,
  approversOf,
  failing,
  refusalOf,
  requestOf,
  withGateway,
  withGatewayFolder,
} from "../support/gateway.js";
import { gate } from "../support/ledger.js";
import { at, range } from "../support/receipts.js";
import { until } from "../support/witness.js";

const DAY_MS = 86_400_000;

/** The record of each receipt that still has one. */
async function recordsIn(folder: string) {
  return withRecords(await readFolder(folder), async (rows) => {
    const records = [];
    for await (const kept of keptReceipts(rows)) records.push(await recordOf(rows, kept));
    return records.filter((record) => record !== undefined);
  });
}

test.each(["in the write-ahead file", "in a table", "in a table that is being read"])(
  "a conversation's values and salts leave the files, from %s, and every proof still verifies",
  async (where) => {
    const work = await withGatewayFolder({ permissions: { allow: ["look"], ask: ["refund"] } });
    let gateway = await work.open();
    const [args, result, context, reason, pending, kept] = [
      "args",
      "result",
      "context",
      "reason",
      "pending",
      "kept",
    ].map(secret);
    const ana = { conversation: "ana" };
    await gateway.guard("look", () => result)({ who: args }, { ...ana, context: { note: context } });
    await gateway.guard("look", () => 1)({ who: kept }, { conversation: "bob" });
    const refund = gateway.guard("refund", () => 1);
    await (await approversOf(gateway)).as().reject(await requestOf(refund({ who: args }, ana)), reason ?? "");
    const waiting = await requestOf(refund({ who: pending }, ana));
    const salts = (await recordsIn(work.folder))
      .filter((record) => record.arguments.who !== kept)
      .flatMap((record) => Object.values(record.salts));
    if (where !== "in the write-ahead file") {
      await gateway.close();
      gateway = await work.open();
    }
    const erased = [args, result, context, reason, pending, ...salts] as string[];
    expect(onDisk(work.folder, erased)).toEqual(erased);

    const erase = () => gateway.erase(ana);
    const outcome = where.endsWith("read") ? withRecords(await readFolder(work.folder), erase) : erase();
    expect(
      await outcome.then((counts) => ({ ...counts, left: onDisk(work.folder, [...erased, kept ?? ""]) })),
    ).toEqual({
      calls: 3,
      receipts: 5,
      running: 0,
      partial: 0,
      left: [kept],
    });
    await expect(gateway.status(waiting)).rejects.toMatchObject({ code: "not_found" });
    expect(await gateway.erase(ana)).toMatchObject({ calls: 0 });

    await gateway.flush();
    const { receipts, findings } = await work.logged();
    expect([receipts.length, findings]).toEqual([8, []]);
    expect(at(receipts, -1)).toMatchObject({
      type: "agent.erasure.v1",
      erased_by: ["conversation"],
      erased_receipts: 5,
      conversation_id: "ana",
    });
    for (const index of range(8, 5)) await work.client.prove(index);
    expect(onDisk(work.dir, erased)).toEqual([]);
  },
);

test("a value takes whole calls, wherever it stands in them, and not its longer namesakes", async () => {
  const { gateway, folder, journal } = await withGateway(ALLOW_ALL);
  const run = (args: object, result: unknown = null) => gateway.guard("tool", () => result)(args);
  await run({ to: "ana@example.com", n: 0 });
  await run({ cc: [{ text: "Write to <ANA@example.com>." }], n: 1 });
  await run({ n: 2 }, { customers: { "ana@example.com": true } });
  await run({ to: "joana@example.com", n: 3 });
  await run({ to: "ana@example.com.br", n: 4 });
  await run({ to: "anaXexample.com", customer: 4200, name: "Jose\u0301", n: 5 });
  await run({ amount: 4200.5, n: 6 });
  const left = async () => [...new Set((await recordsIn(folder)).map((record) => record.arguments.n))];

  expect(await gateway.erase({ value: "ana@example.com" })).toMatchObject({
    calls: 3,
    receipts: 6,
    partial: 2,
  });
  expect(await left()).toEqual([3, 4, 5, 6]);
  expect(await gateway.erase({ value: "josé", conversation: "none" })).toMatchObject({ calls: 0 });
  expect(await gateway.erase({ value: "ana@example.com", anywhere: true })).toMatchObject({ calls: 2 });
  expect(await gateway.erase({ value: "josé" })).toMatchObject({ calls: 1 });
  expect(await gateway.erase({ value: "4200" })).toMatchObject({ calls: 0, partial: 1 });
  expect(await left()).toEqual([6]);
  expect(JSON.stringify(await journal())).not.toMatch(/example\.com|josé/i);
  for (const selection of [
    {},
    { value: " " },
    { before: null },
    { before: 1, conversaton: "x" },
    { before: 1, anywhere: true },
  ])
    await expect(gateway.erase(selection as Selection)).rejects.toMatchObject({ code: "usage" });
});

test("a running call is left until it ends, and one that lapsed cannot bring its values back", async () => {
  const { gateway, clock, folder } = await withGateway(ALLOW_ALL);
  const [lapsing, running] = ["lapsing", "running"];
  await gateway.authorize({ tool: "t", args: { who: "ana" }, id: lapsing });
  clock.ahead = 2 * 3_600_000;
  await gateway.sweep();
  await gateway.authorize({ tool: "t", args: { who: "ana" }, id: running });

  expect(await gateway.erase({ value: "ana" })).toMatchObject({ calls: 1, running: 1 });
  await expect(gateway.report(lapsing, { outcome: "success", result: "ana" })).rejects.toMatchObject({
    code: "not_found",
  });
  await gateway.report(running, { outcome: "success" });
  expect(await gateway.erase({ value: "ana" })).toMatchObject({ calls: 1, running: 0 });
  expect(await recordsIn(folder)).toEqual([]);
});

test("an approval whose arguments were erased never runs, and no limit is reset", async () => {
  const limits = [{ name: "one", for: "look", max: 1, window: "1h" }];
  const { gateway } = await withGateway({ permissions: { allow: ["look"], ask: ["refund"] }, limits });
  const [look, refund] = [gateway.guard("look", () => 1), gateway.guard("refund", () => 1)];
  await look({ who: "ana" });
  const request = await requestOf(refund({ who: "ana" }));
  await (await approversOf(gateway)).approve(request);
  await gateway.erase({ value: "ana" });
  expect((await refusalOf(refund({ who: "ana" }, { request }))).code).toBe("approval_missing");
  expect((await refusalOf(look({ who: "bob" }))).code).toBe("limit");
});

test("age, and the retention period, take values out of the files too", async () => {
  const work = await withGatewayFolder(ALLOW_ALL, { retentionDays: 30 });
  const gateway = await work.open();
  const texts = ["oldest", "older", "new"].map(secret);
  for (const [i, text] of texts.entries()) {
    work.clock.ahead = i * 10 * DAY_MS;
    await gateway.guard("tool", () => 1)({ text });
  }
  expect(await gateway.erase({ before: Date.now() + DAY_MS })).toMatchObject({ calls: 1 });
  expect(onDisk(work.folder, texts)).toEqual(texts.slice(1));
  work.clock.ahead = 45 * DAY_MS;
  await gateway.sweep();
  expect(onDisk(work.folder, texts)).toEqual(texts.slice(2));
});

test.each([
  ["details/", "lost"],
  ["details/", "saved"],
  ["receipt/", "lost"],
  ["receipt/", "saved"],
] as const)(
  "an erasure cut off at a write to %s that was %s is finished at the next start",
  async (prefix, fate) => {
    const work = await withGatewayFolder(ALLOW_ALL);
    const fault = failing(fate);
    const gateway = await work.open({ wrap: fault.wrap });
    const text = secret("cut off");
    await gateway.guard("tool", () => 1)({ text });
    await gateway.sweep();
    fault.prefix = prefix;
    await expect(gateway.erase({ value: text })).rejects.toMatchObject({ code: "halted" });
    await gateway.close();

    await (await work.open()).sweep();
    expect(onDisk(work.folder, [text])).toEqual([]);
    expect(existsSync(join(work.folder, "secrets/erasure.json"))).toBe(false);
    expect((await work.journal()).filter(({ type }) => type === "agent.erasure.v1")).toHaveLength(1);
  },
);

test.each([
  ["42", "2026-01-04T10:42:07Z", "partial"],
  ["42", "R$ 42,50", "partial"],
  ["42", "order 42, paid", "calls"],
  ["neil", "O'Neil", "partial"],
  ["neil", "Neil's order", "calls"],
  ["राम", "रामा", "partial"],
  ["straße", "STRASSE 5", "calls"],
  ["ana@example.com", JSON.stringify({ text: "To:\nana@example.com" }), "calls"],
])("the value %s in %s counts among the %s", async (value, text, count) => {
  const { gateway } = await withGateway(ALLOW_ALL);
  await gateway.guard("tool", () => text)({});
  expect(await gateway.erase({ value })).toMatchObject({ calls: 0, partial: 0, [count]: 1 });
});

test("what a call stores while it is being erased goes too, and its waiting caller is refused", async () => {
  const work = await withGatewayFolder({ permissions: { ask: ["refund"] } });
  const pause = { at: undefined as ReturnType<typeof gate> | undefined };
  const gateway = await work.open({
    wrap: (store) => ({
      ...store,
      scan: async (range) =>
        store
          .scan(range)
          .finally(() => (Buffer.from(range.from).toString() === "running/" ? pause.at?.pass() : undefined)),
    }),
  });
  const [who, result] = [secret("who"), secret("result")];
  const refund = gateway.guard("refund", () => result);
  const request = await requestOf(refund({ who }));
  await (await approversOf(gateway)).approve(request);
  const waiting = refusalOf(refund({ who, n: 2 }, { waitMs: 30_000 }));
  await until(async () => expect(await work.journal()).toHaveLength(3));

  // The calls are chosen, and nothing is erased yet.
  const chosen = (pause.at = gate());
  const erasing = gateway.erase({ value: who });
  await chosen.reached;
  await refund.resume(request);
  chosen.open();
  expect(await erasing).toMatchObject({ calls: 2, running: 0 });
  expect((await waiting).decision).toBe("deny");
  expect(onDisk(work.folder, [who, result])).toEqual([]);
});

test("a call that only names another's request does not take that with it", async () => {
  const { gateway } = await withGateway({ permissions: { ask: ["refund"] } });
  const refund = gateway.guard("refund", () => 1);
  const request = await requestOf(refund({ who: "bob" }));
  await refusalOf(refund({ who: "ana" }, { request }));
  expect(await gateway.erase({ value: "ana" })).toMatchObject({ calls: 1, receipts: 1 });
  expect((await gateway.status(request)).status).toBe("pending");
});

test("retention that was cut short is finished at the next start, and never stops a reader", async () => {
  const work = await withGatewayFolder(ALLOW_ALL, { retentionDays: 1 });
  const fault = failing("saved");
  let gateway = await work.open({ wrap: fault.wrap });
  await gateway.guard("tool", () => 1)({ text: secret("old") });
  // The sweep that opening began must end first, or it would be the one to meet the fault.
  await gateway.sweep();
  work.clock.ahead = 2 * DAY_MS;
  fault.prefix = "details/";
  await expect(gateway.sweep()).rejects.toMatchObject({ code: "halted" });
  await gateway.close();
  gateway = await work.open();
  expect(onDisk(work.folder, [secret("old")])).toEqual([]);

  await gateway.guard("tool", () => 1)({});
  const read = withRecords(await readFolder(work.folder), async (rows) => {
    work.clock.ahead = 4 * DAY_MS;
    await gateway.sweep();
    return listOf(keptReceipts(rows));
  });
  expect([(await read).length, await recordsIn(work.folder)]).toEqual([4, []]);
});
