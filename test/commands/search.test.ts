import { existsSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { digest, parseTrust, signReceipt, verifyBundle } from "../../src/index.js";
import { act, approve, approver, decide } from "../support/approvals.js";
import { addKey, at, call, chainOf, range, testKey } from "../support/receipts.js";
import { has, parse, withLedger } from "../support/work.js";

const [gateway, other] = [testKey("gateway"), testKey("other")];

test("search prints a table, JSON Lines and CSV, in which text stays text", async () => {
  const { client, cli } = await withLedger();
  const tools = ["=cmd|' /C calc'!A0", " +1", "@x", "-2", "a;=1", 'two\nlines, "quoted"', "\x1b[2J\u202e"];
  for (const tool_name of tools)
    await client.append(await signReceipt(call("gateway", { tool_name }), gateway));

  const lines = (await cli("search --agent gateway --order oldest --json")).stdout.trimEnd().split("\n");
  expect(lines.map(parse)).toMatchObject(
    tools.map((tool, i) => ({ index: 3 + i, tool, signer: "gateway", receipt: { tool_name: tool } })),
  );
  const table = (await cli("search --agent gateway")).stdout;
  expect([table.split("\n").length, /[\u202e]/.test(table), table.includes("\x1b")]).toEqual([
    9,
    false,
    false,
  ]);

  const csv = (await cli("search --agent gateway --csv")).stdout;
  for (const cell of ["'=cmd|' /C calc'!A0", "' +1", "'@x", "'-2", '"a;=1"', '"two\nlines, ""quoted"""'])
    expect(csv).toContain(`,gateway,${cell},`);
  expect((await cli("search --agent nobody --csv")).stdout).toMatch(/^index,time,agent,tool,[^\n]*\n$/);
});

test("a date is a day in UTC or in --tz, and --until includes it", async () => {
  const { client, cli } = await withLedger();
  // That day began at 01:00 in São Paulo, as the clocks went forward.
  const times = [
    "2018-11-03T23:59:59Z",
    "2018-11-04T02:59:59Z",
    "2018-11-04T03:00:00Z",
    "2018-11-05T01:59:59Z",
    "2018-11-05T02:00:00Z",
  ];
  for (const timestamp of times)
    await client.append(await signReceipt(call("gateway", { timestamp }), gateway));
  const found = async (words: string) =>
    (await cli(`search --json --order oldest --agent gateway ${words}`)).stdout
      .trim()
      .split("\n")
      .map((line) => times.indexOf(parse(line).time as string));

  expect(await found("--since 2018-11-04 --until 2018-11-04")).toEqual([1, 2]);
  expect(await found("--since 2018-11-04 --until 2018-11-04 --tz America/Sao_Paulo")).toEqual([2, 3]);
  expect(await found("--since 2018-11-04T08:29:59+05:30 --until 2018-11-04T00:00:00-03:00")).toEqual([1]);
  expect(await found("--since 2018-11-05 --until 9999-12-31")).toEqual([3, 4]);
  for (const words of [
    "--since 04/11/2018",
    "--since 2018-02-30",
    "--since 2018-11-04 --tz Mars",
    "--tool a --tool b",
  ])
    expect((await cli(`search ${words}`)).code).toBe(2);
});

test("prove writes one bundle for all that match, with each one's decision and approval", async () => {
  const { client, admin, cli, read, trust, cwd } = await withLedger([gateway, other]);
  await client.administer(addKey(approver, { role: "approver" }), admin);
  const [approval, late] = [await approve(), await approve()];
  const decision = await decide(approval, other);
  const outcome = await signReceipt(call("gateway", { decision_ref: digest(decision) }), gateway);
  const all = [
    approval,
    await approve(),
    decision,
    outcome,
    await act(late, gateway),
    late,
    ...(await chainOf(gateway, 600)),
  ];
  await Promise.all(all.map((each) => client.append(each)));
  const proved = (name: string) => {
    const { receipts, cited } = verifyBundle(read(name), parseTrust(trust));
    return [receipts, cited].map((entries) => entries.map(({ index }) => index));
  };

  expect(await cli("prove --agent gateway --out all.json")).toMatchObject({
    code: 0,
    stdout: has("602 entries, and 3 that they cite"),
  });
  expect(proved("all.json")).toEqual([
    [8, 9, ...range(600, 11)],
    [5, 7, 10],
  ]);
  expect(await cli("verify all.json --dir ledger")).toMatchObject({
    code: 0,
    stdout: has(/602 entries.*and 582 more/s),
  });
  await cli("prove 8 --out one.json");
  expect(proved("one.json")).toEqual([[8], [5, 7]]);
  symlinkSync("one.json", join(cwd, "link.json"));
  await cli("prove 9 --out link.json");
  expect(proved("one.json")).toEqual([[9], [10]]);
  await cli("prove --tool refund --sample 5 --out sample.json");
  expect(at(proved("sample.json"), 0)).toHaveLength(5);

  expect(await cli("prove --agent nobody --out none.json")).toMatchObject({
    code: 2,
    stderr: has("no entry matches"),
  });
  expect([
    existsSync(join(cwd, "none.json")),
    (await cli("prove")).code,
    (await cli("prove 3 --agent a")).code,
  ]).toEqual([false, 2, 2]);
});
