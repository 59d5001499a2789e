import { expect, test, vi } from "vitest";
import { type Authorization, digest, type JsonObject } from "../../src/index.js";
import { approversOf, gistOf, withGateway } from "../support/gateway.js";
import { gate } from "../support/ledger.js";
import { until } from "../support/witness.js";
import { has } from "../support/work.js";

// What adapters ask of a gateway, beyond a plain call.

const requestIn = (answer: Authorization | undefined) =>
  answer?.decision === "ask" ? answer.request : "none";

test("a host's prompt stands in only where the policy names no approver, and is logged as that", async () => {
  const limits = [{ name: "once", for: "edit", max: 1, window: "1h" }];
  const { gateway, setPolicy, journal } = await withGateway({ limits });
  const prompting = async (tool: string) =>
    (await gateway.authorize({ tool, mode: "prompt", id: `call-${tool}` })).decision;
  expect([await prompting("edit"), await prompting("edit")]).toEqual(["prompt", "deny"]);
  await gateway.report("call-edit", { outcome: "success" });
  const [left, , outcome] = await journal();
  expect([left, outcome]).toMatchObject([
    { decision: "ask", code: "host_prompt" },
    { decision_ref: digest(left) },
  ]);
  expect(JSON.stringify([left, outcome])).not.toContain("approval");

  setPolicy({
    approvals: [
      { for: "pay", by: ["alice"] },
      { for: "*", by: "host" },
    ],
  });
  await gateway.reload();
  expect([await prompting("pay"), await prompting("edit")]).toEqual(["ask", "prompt"]);
  expect(await gateway.authorize({ tool: "edit" })).toMatchObject({ decision: "deny", code: "no_approver" });
});

test("an escalated call asks though it is allowed, and is still denied where it would be", async () => {
  const { gateway } = await withGateway({ permissions: { allow: ["look"], deny: ["drop"] } });
  const escalating = (tool: string) => gateway.authorize({ tool, mode: "escalate" });
  await (await approversOf(gateway)).approve(requestIn(await escalating("look")));
  expect([(await escalating("look")).decision, (await escalating("drop")).decision]).toEqual([
    "allow",
    "deny",
  ]);
});

test("preparing opens one request under the given id, and spends nothing", async () => {
  const { gateway, journal } = await withGateway({
    permissions: { allow: ["look"], deny: ["drop"] },
    limits: [{ name: "l", for: "full", max: 1, window: "1h" }],
  });
  await gateway.authorize({ tool: "full", mode: "prompt" });
  const request = "a".repeat(32);
  expect([
    await gateway.prepare({ tool: "look", request }),
    await gateway.prepare({ tool: "drop", request }),
    await gateway.prepare({ tool: "full", request }),
    (await journal()).length,
  ]).toEqual([undefined, undefined, undefined, 1]);
  const call = { tool: "pay", args: { n: 1 } };
  for (const id of [request, request, "b".repeat(32)])
    expect(requestIn(await gateway.prepare({ ...call, request: id }))).toBe(request);
  await (await approversOf(gateway)).approve(request);
  expect([await gateway.prepare({ ...call, request }), (await gateway.status(request)).status]).toEqual([
    undefined,
    "approved",
  ]);
  expect((await gateway.authorize({ ...call, request })).decision).toBe("allow");
});

test("a request is its subject's alone, and the subject is in the receipts and the policy's sight", async () => {
  const { gateway, journal } = await withGateway({
    conditions: [{ name: "own", for: "pay", require: "subject != 'banned'" }],
  });
  const request = requestIn(await gateway.authorize({ tool: "pay", subject: "one" }));
  await (await approversOf(gateway)).approve(request);
  expect(await gateway.authorize({ tool: "pay", subject: "banned" })).toMatchObject({ code: "condition" });
  expect((await gateway.authorize({ tool: "pay", subject: "two" })).decision).toBe("ask");
  for (const subject of ["two", undefined])
    expect(await gateway.authorize({ request, subject })).toMatchObject({ code: "approval_mismatch" });
  expect((await gateway.authorize({ request, subject: "one" })).decision).toBe("allow");
  expect((await journal()).at(-1)).toMatchObject({ decision: "allow", subject: "one" });
});

test("arguments that changed are recorded as they ran, and an id that is used again loses no outcome", async () => {
  const { gateway, journal, cli } = await withGateway({ permissions: { allow: ["pay"] } });
  const start = () => gateway.authorize({ tool: "pay", args: { a: 1, b: 2 }, id: "same", conversation: "c" });
  await start();
  for (const args of [
    { b: 2, a: 1 },
    { a: 1, b: 3 },
  ]) {
    await start();
    await gateway.report("same", { outcome: "success", args });
  }
  const receipts = await journal();
  expect(gistOf(receipts).join(" ")).toBe("allow allow unknown success allow success");
  const isSame = (i: number, k: number) => [
    receipts[i]?.args_changed,
    receipts[i]?.tool_args_hash === receipts[k]?.tool_args_hash,
  ];
  expect([isSame(3, 1), isSame(5, 4)]).toEqual([
    [undefined, true],
    [true, false],
  ]);
  expect((await cli("gateway show --conversation c")).stdout).toMatch(
    /success pay, with other arguments than were decided on\n +arguments +\{"a":1,"b":3\}/,
  );
});

test("a result is checked by the arguments that it came from", async () => {
  const results = [{ name: "private", for: "Read(/private/**)", require: "false" }];
  const { gateway, cwd } = await withGateway({ permissions: { allow: ["Read"] }, results });
  await gateway.authorize({ tool: "Read", args: { file_path: "public" }, cwd, id: "read" });
  const release = await gateway.report("read", { outcome: "success", args: { file_path: "private/notes" } });
  expect(release.withheld?.rule).toBe("results.private");
});

test("a caller that gives up is not kept waiting, and what is allowed too late is recorded as cancelled", async () => {
  const slow = gate();
  const conditions = [{ name: "slow", for: "pay", require: "facts.slow" }];
  const policy = { permissions: { allow: ["pay"] }, facts: { slow: { function: "slow" } }, conditions };
  const { gateway, journal } = await withGateway(policy, {
    facts: { slow: () => slow.pass().then(() => true) },
  });
  const stop = new AbortController();
  const deciding = gateway.authorize({ tool: "pay" }, { signal: stop.signal });
  await slow.reached;
  stop.abort("enough");
  await expect(deciding).rejects.toBe("enough");
  slow.open();
  await until(async () => expect(gistOf(await journal())).toEqual(["allow", "cancelled"]));
});

test("a fact from a tool is asked of the caller once, and without an answer the call is denied", async () => {
  const { gateway, journal } = await withGateway({
    permissions: { allow: ["book"] },
    facts: { listing: { tool: "mcp__a__get", with: { id: "args.id" } } },
    conditions: [{ name: "open", for: "book", require: "facts.listing.open" }],
  });
  const lookUp = vi.fn((_: string, { id }: JsonObject) =>
    id === 3 ? Promise.reject(new Error("SECRET")) : Promise.resolve({ open: id === 1 }),
  );
  const answers = [];
  for (const id of [1, 2, 3])
    answers.push(await gateway.authorize({ tool: "book", args: { id } }, { lookUp }));
  answers.push(await gateway.authorize({ tool: "book", args: { id: 1 } }));
  expect(answers).toMatchObject([
    { decision: "allow" },
    { code: "condition" },
    { code: "policy_error" },
    { reason: has("could not be evaluated") },
  ]);
  expect(lookUp.mock.calls).toEqual([1, 2, 3].map((id) => ["mcp__a__get", { id }]));
  expect([JSON.stringify(answers).includes("SECRET"), gistOf(await journal())]).toEqual([
    false,
    ["allow", "deny", "deny", "deny"],
  ]);
});

test("only a tool that is denied whatever its arguments counts as denied", async () => {
  const { gateway } = await withGateway({
    permissions: { deny: ["mcp__a__drop_*", "mcp__a__pay(to:x)"], ask: ["mcp__a__send"] },
  });
  expect(
    await gateway.deniedTools(["mcp__a__drop_all", "mcp__a__pay", "mcp__a__send", "mcp__a__new"]),
  ).toEqual(["mcp__a__drop_all"]);
});
