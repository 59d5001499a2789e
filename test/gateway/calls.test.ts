import { createHash } from "node:crypto";
import { readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import canonicalize from "canonicalize";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { readFolder } from "../../src/gateway/folder.js";
import { keptReceipts, policyVersions, recordOf, standing, withRecords } from "../../src/gateway/records.js";
import { RECEIPTS } from "../../src/gateway/layout.js";
import { rotate } from "../../src/gateway/rotate.js";
import {
  digest,
  initGateway,
  type JsonObject,
  loadSigner,
  openGateway,
  verifyChain,
} from "../../src/index.js";
import { fieldsRoot, newSalts } from "../../src/receipt/commitment.js";
import { openLevelStore } from "../../src/store/level.js";
import {
  ALLOW_ALL,
  failing,
  gistOf,
  refusalOf,
  requestOf,
  withGateway,
  withGatewayFolder,
} from "../support/gateway.js";
import { ROOT } from "../support/cli.js";
import { copyOf } from "../support/folder.js";
import { serveHttp } from "../support/http.js";
import { ORIGIN, startLedger } from "../support/ledger.js";
import { addKey, at, range, revokeKey, testKey } from "../support/receipts.js";
import { until } from "../support/witness.js";
import { has, parse, workIn } from "../support/work.js";

const standingOf = async (folder: string) =>
  withRecords(await readFolder(folder), (rows) => standing(rows, ORIGIN));
const recordsOf = async (folder: string) =>
  withRecords(await readFolder(folder), async (rows) => {
    const records = [];
    for await (const kept of keptReceipts(rows)) records.push(await recordOf(rows, kept));
    return records;
  });

describe("receipts", () => {
  test("a commitment is the draft's tree, with names in the order of their UTF-8 bytes", () => {
    const sha = (...parts: (Buffer | string)[]) =>
      parts.reduce((hash, part) => hash.update(part), createHash("sha256")).digest();
    const root = (leaves: Buffer[]): Buffer => {
      const split = 2 ** Math.ceil(Math.log2(leaves.length) - 1);
      return leaves.length === 1
        ? at(leaves, 0)
        : sha("\x01", root(leaves.slice(0, split)), root(leaves.slice(split)));
    };
    const names = ["", "10", "9", "__proto__", "a", "a.b", "é", "\ufb33", "\u{1f600}"];
    for (let count = 1; count <= names.length; count++) {
      const members = names.slice(0, count).map((name, i) => [name, { b: i, a: [name] }] as const);
      const args = Object.fromEntries(members.toReversed()) as unknown as JsonObject;
      const salts = newSalts({ args });
      const leaves = members.map(([name, value]) =>
        sha("\x00", String(canonicalize({ name: `args.${name}`, salt: salts[`args.${name}`], value }))),
      );
      expect(fieldsRoot({ args }, salts)).toBe(root(leaves).toString("hex"));
    }
  });

  test("a wide object is one field", () => {
    const fieldsOf = (count: number) =>
      Object.keys(newSalts({ result: Object.fromEntries(range(count).map((i) => [i, i])) })).length;
    expect([fieldsOf(256), fieldsOf(257)]).toEqual([256, 1]);
  });

  test("a decision is on disk before the tool runs, and its outcome links to it", async () => {
    const { gateway, journal, logged, publicKey } = await withGateway({
      permissions: { allow: ["pay"], deny: ["drop"] },
    });
    const pay = gateway.guard("pay", async () => gistOf(await journal()));
    expect(await pay({}, { conversation: "c-1" })).toEqual(["allow"]);
    const drop = vi.fn();
    expect(await refusalOf(gateway.guard("drop", drop)({}, { conversation: "c-1" }))).toMatchObject({
      decision: "deny",
      rule: "drop",
    });
    expect(drop).not.toHaveBeenCalled();

    // Without being asked to.
    const { receipts, findings } = await until(async () => {
      const found = await logged();
      expect(found.receipts).toHaveLength(3);
      return found;
    });
    const common = {
      agent_id: "agent",
      conversation_id: "c-1",
      policy_id: gateway.policyId,
      commitments: "salted-fields-v1",
    };
    expect(receipts).toMatchObject([
      {
        ...common,
        type: "agent.decision.v1",
        decision: "allow",
        tool_name: "pay",
        rule: "permissions.allow[0]",
      },
      {
        ...common,
        type: "agent.tool_call.v1",
        outcome: "success",
        decision_ref: digest(receipts[0]),
        tool_args_hash: receipts[0]?.tool_args_hash,
      },
      {
        ...common,
        type: "agent.decision.v1",
        decision: "deny",
        tool_name: "drop",
        rule: "permissions.deny[0]",
      },
    ]);
    expect(findings).toEqual([]);
    expect(verifyChain(receipts, [publicKey])).toHaveLength(3);
  });

  test("nothing logged holds a value, or the same hash twice for the same one", async () => {
    const { gateway, logged, folder } = await withGateway({
      permissions: { allow: ["Bash(echo SECRET)", "send"], deny: ["send(to:SECRET)"] },
      conditions: [{ name: "c", for: "send", require: "args.map[args.to]", message: "SECRET" }],
    });
    const options = { context: { reasoning: "SECRET" }, cwd: "/SECRET" };
    for (let i = 0; i < 2; i++)
      await gateway.guard("Bash", () => "SECRET")({ command: "echo SECRET" }, options);
    for (const args of [
      { to: "SECRET" },
      { to: "SECRET2", map: {} },
      { to: "SECRET3", map: { SECRET3: false } },
    ])
      await refusalOf(gateway.guard("send", () => 0)(args, options));
    await gateway.flush();

    const { receipts } = await logged();
    expect(JSON.stringify(receipts)).not.toContain("SECRET");
    const hashes = receipts.flatMap((each) =>
      each.decision
        ? [each.tool_args_hash, each.action_digest, each.committed_fields_root]
        : [each.result_hash],
    );
    expect(new Set(hashes).size).toBe(5 * 3 + 2);
    expect((await recordsOf(folder))[0]).toMatchObject({ arguments: { command: "echo SECRET" }, ...options });
  });

  test("an error, a cancellation and a value with no JSON form are each recorded", async () => {
    const { gateway, journal, folder } = await withGateway(ALLOW_ALL);
    const thrown = new RangeError("no seats");
    await expect(gateway.guard("book", () => Promise.reject(thrown))({})).rejects.toBe(thrown);
    const stop = new AbortController();
    const slow = gateway.guard("book", (_, { signal }) => (stop.abort(), signal?.throwIfAborted()));
    await expect(slow({}, { signal: stop.signal })).rejects.toThrow("aborted");
    const map = new Map([["a", 1n]]);
    expect(await gateway.guard("book", () => map)({})).toBe(map);
    const never = vi.fn();
    for (const args of [{ id: 2 ** 60 }, { text: "\ud800" }, ["a"], { file: "x".repeat(15 << 20) }])
      expect((await refusalOf(gateway.guard("book", never)(args))).rule).toBe("guardrails.well-formed");
    expect((await refusalOf(gateway.guard("two\nlines", never)({}))).rule).toBe("guardrails.well-formed");
    expect(never).not.toHaveBeenCalled();

    expect(gistOf(await journal()).join(" ")).toBe(
      "allow error allow cancelled allow success deny deny deny deny deny",
    );
    const records = await recordsOf(folder);
    expect([records[1]?.result, records[5]?.result]).toEqual([
      { error: "no seats" },
      has("Map(1) { 'a' => 1n }"),
    ]);
  });

  test("the tool gets the value that was judged, whatever its caller does meanwhile", async () => {
    const { gateway } = await withGateway({
      ...ALLOW_ALL,
      conditions: [{ name: "c", for: "pay", require: "args.sum.amount < 10" }],
    });
    const args = { sum: { amount: 5 } };
    const paying = gateway.guard("pay", ({ sum }: typeof args) => sum.amount)(args);
    args.sum.amount = 5000;
    expect(await paying).toBe(5);
  });

  test("a call that is never reported becomes unknown, at a restart or after an hour, and a late report corrects that", async () => {
    const { gateway, open, journal, clock } = await withGateway(ALLOW_ALL);
    const start = async (on = gateway) =>
      ((await on.authorize({ tool: "pay", args: {} })) as { call: string }).call;
    const first = await start();
    await gateway.close();
    const reopened = await open();
    await start(reopened);
    await reopened.sweep();
    expect(gistOf(await journal())).toEqual(["allow", "unknown", "allow"]);
    clock.ahead = 3_600_001;
    await reopened.sweep();
    await reopened.report(first, { outcome: "success" });
    await expect(reopened.report(first, { outcome: "error" })).rejects.toMatchObject({ code: "not_found" });

    const receipts = await journal();
    expect(gistOf(receipts).slice(3)).toEqual(["unknown", "success"]);
    expect(receipts[4]).toMatchObject({ corrects: digest(receipts[1]), decision_ref: digest(receipts[0]) });
  });

  test("a policy keeps its id until what it says changes, each version is kept, and no two gateways share an id", async () => {
    const { gateway, setPolicy, save, folder, open, cwd, url, paths } = await withGateway({
      name: "shop",
      ...ALLOW_ALL,
    });
    const first = gateway.policyId;
    expect(first).toMatch(/^shop@sha256:[0-9a-f]{64}$/);
    await initGateway(join(cwd, "other"), {
      agent: "agent",
      policy: join(cwd, "policy.json"),
      url,
      trust: paths.trust,
    });
    expect((await open({}, join(cwd, "other"))).policyId).not.toBe(first);

    setPolicy({ model: "any", ...ALLOW_ALL, name: "shop" });
    expect(await gateway.reload()).toBe(first);
    save("policy.json", "{");
    await expect(gateway.reload()).rejects.toMatchObject({ code: "usage" });
    expect((await gateway.authorize({ tool: "pay" })).decision).toBe("allow");
    setPolicy({ permissions: { deny: ["pay"] } });
    const second = await gateway.reload();
    expect((await gateway.authorize({ tool: "pay" })).decision).toBe("deny");
    await gateway.close();
    expect((await open()).policyId).toBe(second);
    expect(await withRecords(await readFolder(folder), policyVersions)).toMatchObject([
      { id: first, content: { policy: ALLOW_ALL } },
      { id: second, content: { policy: { permissions: { deny: ["pay"] } } } },
    ]);
  });

  test("values are forgotten after 400 days, and receipts are not", async () => {
    const { gateway, clock, folder, journal } = await withGateway({ permissions: { allow: ["pay"] } });
    const pay = gateway.guard("pay", () => "done");
    await pay({ n: 1 });
    const { request = "" } = await refusalOf(gateway.guard("other", () => 0)({}));
    clock.ahead = 399 * 86_400_000;
    await pay({ n: 2 });
    await gateway.sweep();
    expect([(await recordsOf(folder)).includes(undefined), (await gateway.status(request)).status]).toEqual([
      false,
      "expired",
    ]);
    clock.ahead = 400 * 86_400_000 + 1;
    await gateway.sweep();
    expect((await recordsOf(folder)).map((record) => record?.arguments.n)).toEqual([
      undefined,
      undefined,
      undefined,
      2,
      2,
    ]);
    await expect(gateway.status(request)).rejects.toMatchObject({ code: "not_found" });
    expect(await journal()).toHaveLength(5);
  });

  test("the gateway's and the ledger's folders are denied, and its newer format is refused by name", async () => {
    const { gateway, cwd, folder } = await withGateway(ALLOW_ALL);
    for (const [tool, args] of [
      ["Read", { file_path: "gateway/secrets/gateway.key" }],
      ["Bash", { command: "cd ledger && cat secrets/admin.key" }],
      ["mcp__files__read", { path: join(folder, "agent.json") }],
    ] as const)
      expect(await gateway.authorize({ tool, args, cwd })).toMatchObject({
        decision: "deny",
        code: "protected",
      });
    expect((await gateway.authorize({ tool: "pay", cwd: folder })).decision).toBe("allow");

    await expect(openGateway(folder)).rejects.toThrow("is in use");
    writeFileSync(join(folder, "format"), "counterfoil gateway, format 2\n");
    await expect(openGateway(folder)).rejects.toThrow("has format version 2");
  });
});

describe("results and guardrails", () => {
  const results = [
    {
      name: "no-cpf",
      for: "look",
      require: String.raw`!result_text.matches("\\d{3}\\.\\d{3}\\.\\d{3}-\\d\\d")`,
      message: "it holds a CPF",
    },
  ];

  test("a result that fails a check is recorded and withheld, and so is such an error", async () => {
    const { gateway, journal, folder } = await withGateway({ ...ALLOW_ALL, results });
    const looking = (run: () => unknown) => gateway.guard("look", run)({});
    expect(await looking(() => ({ owner: "none" }))).toEqual({ owner: "none" });
    const leak = { owners: [{ note: "call\n123.456.789-00" }] };
    for (const run of [
      () => leak,
      () => Promise.reject(new Error("123.456.789-00")),
      () => Buffer.from("123.456.789-00"),
    ]) {
      const refusal = await refusalOf(looking(run));
      expect(refusal).toMatchObject({ decision: "withheld", rule: "results.no-cpf" });
      expect(JSON.stringify([refusal, refusal.stack, refusal.cause])).not.toContain("123.456");
    }
    expect((await journal())[3]).toMatchObject({ outcome: "success", withheld_by: "results.no-cpf" });
    expect((await recordsOf(folder))[3]?.result).toEqual(leak);
  });

  test("a check that cannot be evaluated withholds, and quotes nothing of the result", async () => {
    const { gateway } = await withGateway({
      ...ALLOW_ALL,
      results: [{ name: "r", for: "look", require: "args[result]" }],
    });
    expect((await refusalOf(gateway.guard("look", () => "SECRET")({}))).reason).toBe(
      "results.r could not be evaluated",
    );
  });

  test("a check is chosen before the call, which cannot shake it off", async () => {
    const { gateway, cwd } = await withGateway({
      ...ALLOW_ALL,
      results: [{ name: "r", for: "Read(/private/**)", require: "false" }],
    });
    symlinkSync("private/notes", join(cwd, "link"));
    const read = gateway.guard("Read", () => rmSync(join(cwd, "link")));
    expect((await refusalOf(read({ file_path: "link" }, { cwd }))).decision).toBe("withheld");
  });

  test("a guardrail that trips or throws is recorded as a denial", async () => {
    const { gateway, journal } = await withGateway(ALLOW_ALL);
    const run = vi.fn(({ text }: { text: string }) => text);
    const send = gateway.guard("send", run, {
      guardrails: { tone: ({ text }) => (text.toLowerCase() === "rude" ? "too rude" : undefined) },
      resultGuardrails: { length: (text) => (text.length > 5 ? "too long" : undefined) },
    });
    expect(await refusalOf(send({ text: "RUDE" }))).toMatchObject({
      decision: "deny",
      code: "guardrail",
      reason: "too rude",
    });
    expect((await refusalOf(send({} as { text: string }))).reason).toContain("it failed");
    expect(run).not.toHaveBeenCalled();
    expect(await refusalOf(send({ text: "at length" }))).toMatchObject({
      decision: "withheld",
      reason: "too long",
    });
    expect((await journal()).map((each) => each.withheld_by ?? each.rule)).toEqual([
      "guardrails.tone",
      "guardrails.tone",
      "mode",
      "guardrails.length",
    ]);
  });
});

describe("limits", () => {
  const limited = (...limits: object[]) => ({
    ...ALLOW_ALL,
    limits: limits.map((limit, i) => ({ name: `l${i}`, for: "pay", ...limit })),
  });
  const decisions = (
    gateway: { authorize(call: object): Promise<{ decision: string }> },
    ...calls: object[]
  ) => Promise.all(calls.map(async (args) => (await gateway.authorize({ tool: "pay", args })).decision));

  test("a count is exact under concurrent calls, for each key, and across a restart and a new policy", async () => {
    const limit = { key: "args.contact", max: 7, window: "1h" };
    const { gateway, open, setPolicy } = await withGateway(limited(limit));
    const calls = range(90).map((i) => ({ contact: ["a", "b", "c"][i % 3] }));
    const answers = await decisions(gateway, ...calls);
    expect(
      calls
        .filter((_, i) => answers[i] === "allow")
        .map(({ contact }) => contact)
        .sort()
        .join(""),
    ).toBe("aaaaaaabbbbbbbccccccc");
    await gateway.close();
    setPolicy(limited({ ...limit, max: 8 }));
    expect(await decisions(await open(), { contact: "a" }, { contact: "a" }, { contact: "d" }, {})).toEqual([
      "allow",
      "deny",
      "allow",
      "deny",
    ]);
  });

  test("two spellings of a key are one key", async () => {
    const { gateway } = await withGateway(limited({ key: "args.k", max: 1, window: "1h" }));
    expect(await decisions(gateway, { k: "é" }, { k: "e\u0301" }, { k: [7] }, { k: ["7"] })).toEqual([
      "allow",
      "deny",
      "allow",
      "deny",
    ]);
  });

  test("a sum is exact in decimals, cannot be lowered, and a refused call takes from no limit", async () => {
    const { gateway } = await withGateway(
      limited({ max: 3, window: "1h" }, { sum: "args.amount", max: 0.3, window: "1h" }),
    );
    const amounts = [0.1, 0.31, -5, "0.1", 0.25, 0.2, 1e-12, 0, 0];
    expect((await decisions(gateway, ...amounts.map((amount) => ({ amount })))).join(" ")).toBe(
      "allow deny deny deny deny allow deny allow deny",
    );
  });

  test("a rolling window agrees with adding up its calls, whenever upkeep runs", async () => {
    const clock = { now: Date.now() };
    const { gateway } = await withGateway(limited({ sum: "args.amount", max: 20, window: "10h" }), {
      now: () => clock.now,
    });
    const allowed: { time: number; amount: number }[] = [];
    for (const i of range(200)) {
      const [hours = 0, size = 0] = createHash("sha256").update(String(i)).digest();
      const amount = i % 25 === 0 ? 20 : size % 6;
      clock.now += (i % 50 === 0 ? 10 : hours % 3) * 3_600_000;
      if (i % 10 === 0) await gateway.sweep();
      const total = allowed
        .filter(({ time }) => time > clock.now - 36_000_000)
        .reduce((sum, each) => sum + each.amount, amount);
      expect(await decisions(gateway, { amount }), `call ${i}`).toEqual([total <= 20 ? "allow" : "deny"]);
      if (total <= 20) allowed.push({ time: clock.now, amount });
    }
    expect(allowed.length).toBeGreaterThan(100);
    expect(allowed.length).toBeLessThan(180);
  });

  test("what was counted lasts for the window that is in force", async () => {
    const { gateway, clock, setPolicy } = await withGateway(limited({ max: 1, window: "30d" }));
    const answers = [];
    for (const [hours, window] of [
      [0, "30d"],
      [2, "1h"],
      [4, "24h"],
      [25, "24h"],
      [27, "24h"],
    ] as const) {
      setPolicy(limited({ max: 1, window }));
      await gateway.reload();
      clock.ahead = hours * 3_600_000;
      await gateway.sweep();
      answers.push(...(await decisions(gateway, {})));
    }
    expect(answers.join(" ")).toBe("allow allow deny deny allow");
  });

  test("a calendar day is the zone's", async () => {
    const { gateway, clock } = await withGateway(
      limited({ max: 2, window: "day", timezone: "America/Sao_Paulo" }),
    );
    const answers = [];
    for (const time of [
      "01T03:00:01",
      "01T23:59:00",
      "02T00:01:00",
      "02T02:59:00",
      "02T03:00:01",
      "02T03:00:02",
      "02T03:00:03",
    ]) {
      clock.set(`2040-03-${time}Z`);
      answers.push(...(await decisions(gateway, {})));
    }
    expect(answers.join(" ")).toBe("allow allow deny deny allow allow deny");
  });
});

describe("when it cannot record", () => {
  test.each(["lost", "saved"] as const)(
    "a decision that was %s does not run, and the chain goes on whole",
    async (fate) => {
      const store = failing(fate);
      const { gateway, logged, publicKey } = await withGateway(ALLOW_ALL, store);
      const run = vi.fn(() => "done");
      const pay = gateway.guard("pay", run);
      store.prefix = "receipt/";
      await expect(pay({})).rejects.toMatchObject({ code: "halted", message: has("the disk is full") });
      expect(run).not.toHaveBeenCalled();
      expect(await pay({})).toBe("done");

      run.mockImplementationOnce(() => (store.prefix = "receipt/"));
      await expect(pay({})).rejects.toMatchObject({ code: "halted", message: has("the tool ran") });
      await gateway.flush();
      const { receipts, findings } = await logged();
      expect([gistOf(receipts).join(" "), findings]).toEqual([
        fate === "lost" ? "allow success allow" : "allow allow success allow success",
        [],
      ]);
      expect(verifyChain(receipts, [publicKey])).toHaveLength(receipts.length);
    },
  );

  test("a call that cannot be signed does not run, and takes nothing from a limit or from its neighbours", async () => {
    const { open, folder, journal } = await withGatewayFolder({
      ...ALLOW_ALL,
      limits: [{ name: "l", for: "pay", max: 1, window: "1h" }],
    });
    const real = await loadSigner(join(folder, "secrets/gateway.key"));
    const sign = vi
      .fn((message: Uint8Array) => real.sign(message))
      .mockRejectedValueOnce(new Error("the token is unplugged"));
    const pay = (await open({ signer: { ...real, sign } })).guard("pay", () => "done");
    expect(await Promise.allSettled([pay({}), pay({})])).toMatchObject([
      { reason: { code: "halted" } },
      { value: "done" },
    ]);
    expect((await journal()).map(({ sequence }) => sequence)).toEqual([0, 1]);
  });

  test("a signer that never answers fails its own call, and not the next", async () => {
    const real = testKey("agent");
    const sign = vi
      .fn((message: Uint8Array) => real.sign(message))
      .mockImplementationOnce(() => new Promise(() => undefined));
    const gateway = await (await withGatewayFolder(ALLOW_ALL)).open({ signer: { ...real, sign } });
    await gateway.sweep();
    vi.useFakeTimers({ toFake: ["setTimeout"] });
    const calls = Promise.allSettled([gateway.authorize({ tool: "a" }), gateway.authorize({ tool: "b" })]);
    await vi.advanceTimersByTimeAsync(5000).finally(() => vi.useRealTimers());
    expect(await calls).toMatchObject([
      { reason: { cause: { message: has("no answer in 5000 ms") } } },
      { value: { decision: "allow" } },
    ]);
  });
});

describe("the outbox", () => {
  test("keeps order through an unregistered key, an outage and a restart", async () => {
    const { open, register, stop, dir, url, events, journal, logged } = await withGatewayFolder(ALLOW_ALL, {
      registered: false,
    });
    let gateway = await open();
    const calls = (count: number) => Promise.all(range(count).map(() => gateway.guard("pay", () => 0)({})));
    await calls(2);
    await expect(gateway.flush()).rejects.toMatchObject({
      code: "unknown_key",
      message: has("counterfoil key add"),
    });
    await register();
    await stop();
    await calls(300);
    await expect(gateway.flush()).rejects.toMatchObject({ code: "unreachable" });
    await gateway.close();

    gateway = await open();
    await calls(1);
    await expect(gateway.flush()).rejects.toMatchObject({ code: "unreachable" });
    await startLedger({ dir, port: Number(new URL(url).port) });
    await until(() => expect(events.at(-1)).toBe("delivery_resumed"));
    expect(await logged()).toEqual({ receipts: await journal(), findings: [] });
    expect(await journal()).toHaveLength(606);
  });

  test("does not take a ledger's word without its proof", async () => {
    const work = await withGatewayFolder(ALLOW_ALL);
    const liar = await serveHttp(async (_, response) => {
      const { checkpoint, tree_size } = (await (await work.get("/v1/tree-head")).json()) as JsonObject;
      const result = { index: 1, receipt_hash: digest(0), duplicate: false, findings: [], proof: [] };
      response.end(JSON.stringify({ checkpoint, tree_size, results: [result] }));
    });
    const settings = join(work.folder, "gateway.json");
    writeFileSync(settings, readFileSync(settings, "utf8").replace(work.url, liar));
    const gateway = await work.open();
    await gateway.authorize({ tool: "pay" });
    await expect(gateway.flush()).rejects.toMatchObject({ code: "bad_proof" });
    expect(await standingOf(work.folder)).toMatchObject({ size: 1, delivered: 0, setAside: [] });
  });

  test("sets aside what is refused for good, reports it, and delivers what follows", async () => {
    const { gateway, open, client, admin, publicKey, clock, folder, events, logged } =
      await withGateway(ALLOW_ALL);
    await client.administer(
      addKey({ ...testKey("agent"), key: publicKey }, { valid_from: "2020-01-01T00:00:00Z" }),
      admin,
    );
    clock.set("2019-01-01T00:00:00Z");
    const { receipt } = await gateway.authorize({ tool: "early" });
    clock.ahead = 0;
    await gateway.authorize({ tool: "later" });
    await gateway.flush();
    expect(await logged()).toMatchObject({ receipts: [{ tool_name: "later" }], findings: ["chain_gap"] });
    expect(await standingOf(folder)).toMatchObject({
      delivered: 2,
      setAside: [{ receipt_hash: receipt, code: "outside_window" }],
    });
    expect(events).toEqual(["receipt_set_aside", "receipt_finding"]);

    // A rotation leaves its key alone, and once the cause is mended, a restart delivers it.
    await gateway.close();
    expect(await rotate(await readFolder(folder), admin)).toMatchObject({ next: "revoke", setAside: 1 });
    await client.administer(
      addKey({ ...testKey("agent"), key: publicKey }, { valid_from: "2018-01-01T00:00:00Z" }),
      admin,
    );
    await (await open()).flush();
    expect([(await standingOf(folder)).setAside, (await logged()).findings]).toEqual([[], []]);
  });
});

describe("stored folders", () => {
  test("format 1 opens whole: its records, its outbox, its limits and its requests", async () => {
    const { cwd, cli, read, save } = workIn(copyOf(join(ROOT, "test/fixtures/gateway-1")));
    const { url, paths } = await startLedger({ dir: join(cwd, "ledger") });
    writeFileSync(paths.url, url);
    save("gateway/gateway.json", read("gateway/gateway.json").replace("http://127.0.0.1:8962", url));
    expect((await cli("gateway export")).stdout).toBe(read("export.jsonl"));

    const gateway = await openGateway(join(cwd, "gateway"), { onNotice: () => undefined });
    onTestFinished(() => gateway.close());
    const { used = "", approved = "", pending = "" } = parse(read("requests.json")) as Record<string, string>;
    const refund = gateway.guard("refund", (args) => args);
    expect((await refusalOf(gateway.guard("book", () => 0)({ contact: "a" }))).code).toBe("limit");
    expect([(await refusalOf(refund.resume(used))).code, await refund.resume(approved)]).toEqual([
      "approval_replayed",
      { amount: 2 },
    ]);
    expect(await requestOf(refund({ amount: 3 }, { conversation: "chat-1" }))).toBe(pending);
    await gateway.flush();
    const audit = parse((await cli("audit --json --records export.jsonl")).stdout);
    expect(audit).toMatchObject({ findings: [], matched_rows: { length: 8 }, rows_without_receipt: [] });
  });

  test("a receipt that the disk lost or spoiled is reported, and holds back no other", async () => {
    const { open, register, folder, logged } = await withGatewayFolder(ALLOW_ALL, { registered: false });
    const first = await open();
    for (const n of range(4))
      await first.authorize({ tool: `tool-${n}`, tripped: { guardrail: "g", reason: "" } });
    await first.close();
    const store = await openLevelStore(join(folder, "data"));
    await store.commit(
      [undefined, Buffer.from("spoiled")].map((value, i) => ({ key: Buffer.from(RECEIPTS(i + 1)), value })),
    );
    await store.close();

    await register();
    await (await open()).flush();
    expect((await logged()).receipts.map(({ tool_name }) => tool_name)).toEqual(["tool-0", "tool-3"]);
    expect((await standingOf(folder)).setAside).toMatchObject(
      [1, 2].map((number) => ({ number, code: "damaged" })),
    );
  });

  test("a ledger restored from an old backup is sent what it lacks", async () => {
    const { gateway, open, cli, stop, folder, cwd, journal } = await withGateway({
      permissions: { allow: ["pay"] },
    });
    await gateway.guard("pay", () => 0)({});
    await gateway.flush();
    await cli("backup --out backup.gz");
    await gateway.guard("pay", () => 0)({});
    const request = await requestOf(gateway.guard("other", () => 0)({}));
    await gateway.close();
    await stop();

    expect((await cli("restore backup.gz --dir successor")).code).toBe(0);
    const port = Number(new URL(gateway.folder.settings.url).port);
    const { client, trust } = await startLedger({ dir: join(cwd, "successor"), port });
    writeFileSync(join(folder, "trust.policy"), trust);
    const moved = await open();
    await moved.flush();
    const receipts = await journal();
    expect(await Promise.all(receipts.map((receipt) => client.inclusion(receipt)))).toHaveLength(5);
    expect((await moved.status(request)).status).toBe("void");
  });
});

describe("rotation", () => {
  test("of a busy gateway revokes the old key only when all that it signed is in the log", async () => {
    const { gateway, folder, admin, client, publicKey, logged, journal } = await withGateway(ALLOW_ALL);
    const state = { isDone: false };
    const busy = (async () => {
      for (; !state.isDone; await new Promise((resolve) => setTimeout(resolve, 5)))
        await gateway.guard("pay", () => 0)({});
    })();
    const { newKey, next } = await rotate(await readFolder(folder), admin).finally(
      () => (state.isDone = true),
    );
    await busy;
    await gateway.guard("pay", () => 0)({});
    await gateway.flush();

    const receipts = await journal();
    expect([next, await logged()]).toEqual(["done", { receipts, findings: [] }]);
    expect([...new Set(receipts.map(({ signature }) => (signature as JsonObject).public_key))]).toEqual([
      publicKey,
      newKey,
    ]);
    expect(
      (await client.registry()).keys.find((key) => key.publicKey === publicKey)?.revokedAt,
    ).toBeGreaterThan(0);
  });

  test("without an admin's key waits for the registration, and delivers a stopped gateway's backlog", async () => {
    const { gateway, folder, admin, client, stop, dir, url, logged } = await withGateway(ALLOW_ALL);
    await stop();
    await gateway.guard("pay", () => 0)({});
    await gateway.close();
    const rotating = async () => rotate(await readFolder(folder));
    await expect(rotating()).rejects.toMatchObject({ code: "unreachable" });
    await startLedger({ dir, port: Number(new URL(url).port) });

    const { newKey } = await rotating();
    expect(await rotating()).toMatchObject({ next: "register", newKey, name: "agent" });
    await client.administer(addKey({ ...testKey("agent"), key: newKey }), admin);
    expect(await rotating()).toMatchObject({ next: "revoke", newKey });
    expect([gistOf((await logged()).receipts), readFileSync(join(folder, "public.key"), "utf8")]).toEqual([
      ["allow", "success"],
      `${newKey}\n`,
    ]);
  });

  test("does not begin while the ledger holds back what the old key signed", async () => {
    const { open, folder, admin, client, publicKey } = await withGatewayFolder(ALLOW_ALL, {
      registered: false,
    });
    await client.administer(addKey({ ...testKey("another name"), key: publicKey }), admin);
    const gateway = await open();
    await gateway.guard("pay", () => 0)({});
    await gateway.close();
    await expect(rotate(await readFolder(folder), admin)).rejects.toMatchObject({ code: "wrong_agent" });
    expect(readFileSync(join(folder, "public.key"), "utf8")).toBe(`${publicKey}\n`);
    expect(await standingOf(folder)).toMatchObject({ delivered: 0, setAside: [] });
  });

  test("replaces a key that was revoked already, under its name", async () => {
    const { open, folder, admin, client, publicKey, logged } = await withGatewayFolder(ALLOW_ALL, {
      registered: false,
    });
    await client.administer(addKey({ ...testKey("host-1"), key: publicKey }, { agents: ["agent"] }), admin);
    async function pay(): Promise<void> {
      const gateway = await open();
      await gateway.guard("pay", () => 0)({});
      await gateway.close();
    }
    await pay();
    await client.administer(revokeKey({ key: publicKey }), admin);
    expect(await rotate(await readFolder(folder), admin)).toMatchObject({ next: "done", name: "host-1" });
    await pay();
    expect(await logged()).toMatchObject({ receipts: { length: 4 }, findings: [] });
  });
});
