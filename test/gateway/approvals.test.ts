import { cpSync } from "node:fs";
import { request as httpRequest } from "node:http";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import {
  ApproverClient,
  connectGateway,
  digest,
  type Gate,
  type JsonObject,
  signReceipt,
  verifyApproval,
} from "../../src/index.js";
import { signKeyToken } from "../../src/receipt/key-token.js";
import { serveApprovers, serveGateway } from "../../src/server/index.js";
import {
  alice,
  approversOf,
  bob,
  failing,
  gistOf,
  refusalOf,
  requestOf,
  withGateway,
} from "../support/gateway.js";
import { serveHttp, startWebhook } from "../support/http.js";
import { ORIGIN, startLedger } from "../support/ledger.js";
import { addKey, at, range, revokeKey, testKey } from "../support/receipts.js";
import { until } from "../support/witness.js";
import { has } from "../support/work.js";

const ASK = { permissions: { ask: ["refund"] } };
const FIFTY = { order: "A-1", amount: 50 };

async function withApprovers(policy: object = ASK, options: Parameters<typeof withGateway>[1] = {}) {
  const work = await withGateway(policy, options);
  const run = vi.fn((args: object) => args);
  const desk = await approversOf(work.gateway);
  const refund = work.gateway.guard("refund", run);
  async function approved(args: object = FIFTY) {
    const id = await requestOf(refund(args));
    await desk.approve(id);
    return id;
  }
  return { ...work, desk, run, refund, approved };
}

const codeOf = async (running: Promise<unknown>) => (await refusalOf(running)).code;

describe("an approval", () => {
  test("outlives restarts and hours, runs its call once, and is the action that the log shows", async () => {
    const { gateway, open, refund, run, clock, logged, publicKey } = await withApprovers();
    const id = await requestOf(refund(FIFTY, { conversation: "c" }));
    expect(await requestOf(refund({ amount: 50, order: "A-1" }, { conversation: "c" }))).toBe(id);
    await gateway.close();

    const second = await open();
    const desk = await approversOf(second);
    const { approval } = await desk.approve(id);
    expect(await desk.as(bob).list()).toMatchObject([{ id, status: "approved", approver: "alice" }]);
    await second.close();

    clock.ahead = 23 * 3_600_000;
    const third = await open();
    expect(await third.guard("refund", run).resume(id)).toEqual(FIFTY);
    expect([(await third.status(id)).status, await codeOf(third.guard("refund", run).resume(id))]).toEqual([
      "used",
      "approval_replayed",
    ]);
    expect(run).toHaveBeenCalledTimes(1);
    await third.flush();

    const { receipts, findings } = await logged();
    expect([gistOf(receipts).join(" "), findings]).toEqual(["ask ask approval allow success deny", []]);
    expect(receipts.map((each) => each.conversation_id)).toEqual(range(6).map(() => "c"));
    expect(JSON.stringify(receipts)).not.toContain('"A-1"');
    const action = {
      origin: ORIGIN,
      agent_id: "agent",
      tool_name: "refund",
      policy_id: third.policyId,
      tool_args_hash: at(receipts, 4).tool_args_hash,
    };
    const use = { receipt: receipts[3], keys: [publicKey] };
    const check = {
      action,
      approval,
      approvers: { alice: [alice.key] },
      use,
      policyVersion: third.policyId,
      spent: new Set<string>(),
    };
    expect(verifyApproval(check)).toEqual({
      approvalHash: digest(approval),
      approver: "alice",
      agent: "agent",
    });
  });

  test("is met by an identical retry, and by no other call", async () => {
    const { gateway, refund, approved, run } = await withApprovers();
    const id = await approved();
    const others = [
      refund({ ...FIFTY, amount: 5000 }),
      refund({ ...FIFTY, note: null }),
      refund(FIFTY, { conversation: "other" }),
    ];
    expect(await Promise.all(others.map(requestOf))).not.toContain(id);
    expect(await codeOf(refund({ ...FIFTY, amount: 5000 }, { request: id }))).toBe("approval_mismatch");
    expect(await codeOf(gateway.guard("delete", run).resume(id))).toBe("approval_mismatch");
    expect(await codeOf(refund.resume("0".repeat(32)))).toBe("approval_missing");
    expect(run).not.toHaveBeenCalled();
    expect(await refund(FIFTY)).toEqual(FIFTY);
    expect(await requestOf(refund(FIFTY))).not.toBe(id);
  });

  test("of a shell command is for one folder", async () => {
    const { gateway, desk } = await withApprovers();
    const bash = gateway.guard("Bash", (_, { cwd }) => cwd);
    const id = await requestOf(bash({ command: "rm -r build" }, { cwd: "/work/a" }));
    expect((await desk.as().show(id)).text).toContain('"cwd": "/work/a"');
    await desk.approve(id);
    expect(await codeOf(bash({ command: "rm -r build" }, { cwd: "/work/b", request: id }))).toBe(
      "approval_mismatch",
    );
    expect(await bash.resume(id)).toBe("/work/a");
  });

  test("is used once by twenty calls at once, and leaves no finding", async () => {
    const { gateway, refund, approved, run, logged } = await withApprovers();
    const id = await approved();
    const outcomes = await Promise.all(
      range(20).map((i) =>
        (i % 2 ? refund.resume(id) : refund(FIFTY)).then(
          () => "ran",
          (error: unknown) => (error as { code: string }).code,
        ),
      ),
    );
    expect(outcomes.sort()).toEqual([...range(19).map(() => "approval_replayed"), "ran"]);
    await gateway.flush();
    expect([run.mock.calls.length, (await logged()).findings]).toEqual([1, []]);
  });

  test("is not used again by a copy of the gateway's folder, since the ledger knows", async () => {
    const { gateway, open, approved, run, folder, cwd, journal } = await withApprovers();
    const id = await approved();
    await gateway.close();
    const copy = join(cwd, "copy");
    cpSync(folder, copy, { recursive: true });
    await (await open({}, copy)).guard("refund", run).resume(id);
    const refusal = await refusalOf((await open()).guard("refund", run).resume(id));
    expect([refusal.code, refusal.reason, run.mock.calls.length]).toEqual([
      "approval_replayed",
      has("the ledger does not accept"),
      1,
    ]);
    expect(gistOf(await journal()).join(" ")).toBe("ask approval allow cancelled deny");
  });

  test("ends with its policy, its time and its approver's key, each with its own reason", async () => {
    const { gateway, refund, approved, run, setPolicy, clock, client, admin, logged } = await withApprovers();
    const stale = await approved();
    setPolicy({ ...ASK, name: "second" });
    await gateway.reload();
    expect([(await gateway.status(stale)).status, await codeOf(refund(FIFTY))]).toEqual([
      "void",
      "stale_policy",
    ]);

    const late = await approved();
    clock.ahead = 24 * 3_600_000 + 1000;
    expect([await codeOf(refund.resume(late)), (await gateway.status(late)).status]).toEqual([
      "approval_expired",
      "expired",
    ]);
    clock.ahead = 0;
    expect(await codeOf(refund.resume(late))).toBe("approval_expired");

    const revoked = await approved();
    await client.administer(revokeKey(alice), admin);
    expect([await codeOf(refund.resume(revoked)), (await gateway.status(revoked)).status]).toEqual([
      "approval_revoked",
      "void",
    ]);
    await gateway.flush();
    expect([run.mock.calls.length, (await logged()).findings]).toEqual([0, []]);
  });

  test("stays void when its policy returns, or when its approver may no longer give it", async () => {
    const isLarge = vi.fn(() => false);
    const approvals = [
      { for: "refund", when: "facts.large", by: ["bob"] },
      { for: "refund", by: ["alice"] },
    ];
    const policy = { ...ASK, facts: { large: { function: "isLarge" } }, approvals };
    const { gateway, refund, approved, setPolicy } = await withApprovers(policy, { facts: { isLarge } });
    await approved();
    for (const each of [ASK, policy]) {
      setPolicy(each);
      await gateway.reload();
    }
    expect(await codeOf(refund(FIFTY))).toBe("stale_policy");
    await approved();
    isLarge.mockReturnValue(true);
    expect(await codeOf(refund(FIFTY))).toBe("wrong_approver");
  });

  test("does not lift a guardrail, after a wait or on resuming", async () => {
    const { gateway, desk, approved, run, journal } = await withApprovers();
    const frozen = vi.fn<() => string | undefined>(() => "the account is frozen");
    const refund = gateway.guard("refund", run, { guardrails: { frozen } });
    expect(await refusalOf(refund.resume(await approved()))).toMatchObject({
      decision: "deny",
      code: "guardrail",
    });
    frozen.mockReturnValueOnce(undefined);
    const waiting = codeOf(refund(FIFTY, { waitMs: 60_000 }));
    await desk.approve(await until(async () => at(await desk.as().list(), 0).id));
    expect([await waiting, run.mock.calls.length]).toEqual(["guardrail", 0]);
    expect(gistOf(await journal()).join(" ")).toBe(
      "ask approval allow cancelled ask approval allow cancelled",
    );
  });

  test("waits for the ledger, and stays good meanwhile", async () => {
    const { refund, approved, run, stop, dir, url } = await withApprovers();
    const id = await approved();
    await stop();
    expect([await codeOf(refund.resume(id)), run.mock.calls.length]).toEqual(["unconfirmed", 0]);
    await startLedger({ dir, port: Number(new URL(url).port) });
    expect(await refund.resume(id)).toEqual(FIFTY);
  });

  test.each([
    ["lost", "ask approval allow cancelled deny"],
    ["saved", "ask approval allow unknown deny"],
  ] as const)("whose last commit was %s counts as spent after a restart", async (fate, gist) => {
    const store = failing(fate);
    const { gateway, open, refund, approved, run, logged } = await withApprovers(ASK, store);
    const id = await approved();
    store.prefix = "running/";
    await expect(refund.resume(id)).rejects.toMatchObject({ code: "halted" });
    await gateway.close();
    const reopened = await open();
    await reopened
      .guard("refund", run)
      .resume(id)
      .catch(() => undefined);
    await reopened.flush();
    const { receipts, findings } = await logged();
    expect([gistOf(receipts).join(" "), findings, run.mock.calls.length]).toEqual([gist, [], 0]);
  });

  test("does not lift a condition or a limit, as they stand once the ledger has answered", async () => {
    const isOpen = vi.fn(() => true);
    const policy = {
      ...ASK,
      facts: { open: { function: "isOpen" } },
      conditions: [{ name: "open", for: "refund", require: "facts.open" }],
      limits: [{ name: "daily", for: "refund", sum: "args.amount", max: 60, window: "1d" }],
    };
    const { gateway, refund, approved, logged } = await withApprovers(policy, { facts: { isOpen } });
    const [first, second] = [await approved(), await approved({ order: "A-2", amount: 50 })];
    isOpen.mockReturnValueOnce(true).mockReturnValueOnce(false);
    expect(await codeOf(refund.resume(first))).toBe("condition");
    expect(await refund.resume(first)).toEqual(FIFTY);
    expect([await codeOf(refund.resume(second)), await codeOf(refund({ amount: 11 }))]).toEqual([
      "limit",
      "limit",
    ]);
    expect((await gateway.status(second)).status).toBe("approved");
    await gateway.flush();
    expect((await logged()).findings).toEqual([]);
  });
});

describe("approvers", () => {
  test("a rejection is logged, and its reason reaches only the agent", async () => {
    const { gateway, refund, desk, logged } = await withApprovers();
    const id = await requestOf(refund(FIFTY));
    await desk.as(bob).reject(id, "refunded by phone");
    await expect(desk.approve(id)).rejects.toMatchObject({ code: "already_answered" });
    expect(await refusalOf(refund(FIFTY))).toMatchObject({
      code: "rejected",
      reason: "bob rejected it: refunded by phone",
    });
    expect([await codeOf(refund.resume(id)), (await requestOf(refund(FIFTY))) === id]).toEqual([
      "rejected",
      false,
    ]);
    await gateway.flush();
    const { receipts } = await logged();
    expect(receipts[1]).toMatchObject({
      decision: "deny",
      code: "rejected",
      approver_id: "bob",
      request_id: id,
    });
    expect(JSON.stringify(receipts)).not.toContain("by phone");
  });

  test("only those whom the policy names, with a key that the ledger holds good, see or answer a request", async () => {
    const { refund, desk, client, admin } = await withApprovers({
      ...ASK,
      approvals: [{ for: "refund", by: ["alice", "other gateway"] }],
    });
    const id = await requestOf(refund(FIFTY));
    const shown = await desk.as().show(id);
    await client.administer(addKey(testKey("other gateway")), admin);
    expect(await desk.as(bob).list()).toEqual([]);
    await client.administer(revokeKey(alice), admin);
    for (const [name, code] of Object.entries({
      bob: "wrong_approver",
      stranger: "unknown_key",
      "other gateway": "wrong_role",
      alice: "revoked_key",
    })) {
      const other = desk.as(testKey(name));
      for (const step of [() => other.show(id), () => other.approve(shown), () => other.reject(id, "no")])
        await expect(step()).rejects.toMatchObject({ code });
    }
  });

  test("what is shown hides nothing, and what is signed is what was shown", async () => {
    const { refund, desk, logged } = await withApprovers();
    const args = {
      to: "a\u202egro.live\u001b[2K\r\u200b\u00a0\u3164\u{e0041}\u009b\u2028",
      "\u2066": "ação",
    };
    const shown = await desk.as().show(await requestOf(refund(args)));
    expect(shown.text.replace("ação", "")).toMatch(/^[ -~\n]+$/);
    expect((JSON.parse(shown.text) as JsonObject).arguments).toEqual(args);

    const misled = { ...shown, text: shown.text.replace("gro.live", "example") };
    await expect(desk.as().approve(misled)).rejects.toMatchObject({ code: "approval_mismatch" });
    expect(gistOf((await logged()).receipts)).not.toContain("approval");
    expect((await desk.as().approve(shown)).approval.action_digest).toBe(shown.digest);
  });

  test("an approval fits only its own request and signer, and cannot outlast the request", async () => {
    const { refund, desk, approved, logged } = await withApprovers();
    await refund.resume(await approved());
    const id = await requestOf(refund(FIFTY));
    const post = async (body: unknown) => {
      const authorization = `Bearer ${await signKeyToken(alice, new URL(desk.url).host)}`;
      return (
        await fetch(`${desk.url}/v1/requests/${id}/approval`, {
          method: "POST",
          headers: { authorization },
          body: JSON.stringify(body),
        })
      ).json();
    };
    const earlier = (await logged()).receipts.find(({ type }) => type === "human.approval.v1");
    expect(await post(earlier)).toMatchObject({ error: { code: "approval_mismatch" } });

    const { digest: action_digest, expires } = await desk.as().show(id);
    const action = {
      ...(earlier?.action as object),
      tool_args_hash: (await until(async () => at((await logged()).receipts, 4))).tool_args_hash,
    };
    const fields = {
      ...earlier,
      type: "human.approval.v1",
      signature: undefined,
      action,
      action_digest,
      expires_at: "2099-01-01T00:00:00Z",
    };
    expect(await post(await signReceipt({ ...fields, approver_id: "bob" }, bob))).toMatchObject({
      error: { code: "bad_signature" },
    });
    expect(await post(await signReceipt({ ...fields, approver_id: "bob" }, alice))).toMatchObject({
      error: { code: "wrong_approver" },
    });
    // Without the action, an audit could not say what was approved.
    expect(await post(await signReceipt({ ...fields, action: undefined }, alice))).toMatchObject({
      error: { code: "approval_mismatch" },
    });
    expect(await post(await signReceipt(fields, alice))).toMatchObject({ status: "approved", expires });
  });

  test("no more than 1,000 requests are pending, and an answer or a new policy makes room", async () => {
    const { gateway, refund, desk, setPolicy } = await withApprovers();
    const asking = async (count: number, from: number) =>
      (await Promise.all(range(count, from).map((n) => codeOf(refund({ n }))))).filter(
        (code) => code !== "rule",
      );
    expect(await asking(1001, 0)).toEqual(["too_many_requests"]);
    await desk.as().reject(await requestOf(refund({ n: 0 })), "no");
    expect(await asking(2, 2000)).toEqual(["too_many_requests"]);
    setPolicy({ ...ASK, name: "second" });
    await gateway.reload();
    expect(await asking(5, 3000)).toEqual([]);
  });

  test("a webhook hears of requests and answers, with a link and no argument", async () => {
    const { gateway } = await withGateway(ASK);
    const webhook = await startWebhook();
    const desk = await approversOf(gateway, { webhook: webhook.url });
    const id = await requestOf(gateway.guard("refund", () => 0)({ to: "SECRET" }));
    await until(() => expect(webhook.alerts).toHaveLength(1));
    await desk.as().reject(id, "SECRET");
    const link = `${desk.url}/#${id}`;
    await until(() =>
      expect(webhook.alerts).toMatchObject([
        { event: "approval_requested", link, text: has(link), request: { id, tool: "refund" } },
        { event: "approval_answered", link, text: has("alice rejected") },
      ]),
    );
    expect(JSON.stringify(webhook.alerts)).not.toContain("SECRET");
  });
});

describe("over HTTP", () => {
  async function served(policy: object = ASK) {
    const work = await withApprovers(policy);
    const agents = await serveGateway(work.gateway, { port: 0 });
    onTestFinished(() => agents.close());
    return { ...work, agents, remote: await connectGateway(agents) };
  }

  /** fetch would not send these headers as given. */
  const statusOf = (url: string, headers: Record<string, string>, body?: string) =>
    new Promise((resolve, reject) => {
      httpRequest(url, { method: body === undefined ? "GET" : "POST", headers, agent: false }, (reply) =>
        resolve(reply.resume().statusCode),
      )
        .on("error", reject)
        .end(body);
    });

  test.each(["gateway", "remote"] as const)(
    "a call through the %s waits for its answer, unless it is cancelled",
    async (which) => {
      const work = await served({ permissions: { allow: ["look"], deny: ["drop"] } });
      const gate: Gate = work[which];
      const { desk, run } = work;
      expect(await gate.guard("look", run)({ constructor: 1 })).toEqual({ constructor: 1 });
      expect(await refusalOf(gate.guard("drop", run)({}))).toMatchObject({ decision: "deny", rule: "drop" });
      const refund = gate.guard("refund", run, { waitMs: 60_000 });
      const newest = () =>
        until(
          async () =>
            at(
              (await desk.as().list()).filter(({ status }) => status === "pending"),
              0,
            ).id,
        );

      const waiting = refund(FIFTY);
      await desk.approve(await newest());
      expect(await waiting).toEqual(FIFTY);
      const rejected = refusalOf(refund(FIFTY));
      await desk.as().reject(await newest(), "no");
      expect((await rejected).code).toBe("rejected");

      const stop = new AbortController();
      const cancelled = refund(FIFTY, { signal: stop.signal }).catch((error: unknown) => error);
      const id = await newest();
      stop.abort("enough");
      expect([await cancelled, await requestOf(refund(FIFTY, { waitMs: 20 }))]).toEqual(["enough", id]);
      await desk.approve(id);
      expect(run).toHaveBeenCalledTimes(2);
      expect(await gate.authorize({ request: id })).toMatchObject({
        decision: "allow",
        resumed: { tool: "refund", args: FIFTY },
      });
    },
  );

  test("the agent's token lists and answers nothing, and an approver's authorizes nothing", async () => {
    const { agents, desk, refund } = await served();
    const id = await requestOf(refund(FIFTY));
    const asAgent = { authorization: `Bearer ${agents.token}` };
    const answers = [
      ["/v1/requests"],
      [`/v1/requests/${id}/approval`, "{}"],
      [`/v1/requests/${id}/rejection`, '{"reason":"x"}'],
    ];
    for (const [path = "", body] of answers)
      expect([
        await statusOf(agents.url + path, asAgent, body),
        await statusOf(desk.url + path, asAgent, body),
      ]).toEqual([404, 401]);
    expect(await statusOf(`${desk.url}/v1/requests/${id}`, asAgent)).toBe(401);
    const asApprover = { authorization: `Bearer ${await signKeyToken(alice, new URL(agents.url).host)}` };
    for (const headers of [{}, asApprover])
      expect(await statusOf(`${agents.url}/v1/calls`, headers, '{"tool":"a"}')).toBe(401);
  });

  test("a foreign Host or Origin is refused, and so is a key token for another server or time", async () => {
    const { agents, desk, gateway } = await served();
    const asAgent = { authorization: `Bearer ${agents.token}` };
    const calling = (headers: object) =>
      statusOf(`${agents.url}/v1/calls`, { ...asAgent, ...headers }, '{"tool":"a"}');
    const strangers = [
      { host: "rebound.example" },
      { host: "127.0.0.1.rebound.example" },
      { origin: "https://page.example" },
      { origin: "null" },
    ];
    expect(await Promise.all([{ host: "localhost:1" }, ...strangers].map(calling))).toEqual([
      200, 403, 403, 403, 403,
    ]);

    const { host } = new URL(desk.url);
    const listing = async (headers: object, audience = host, now = Date.now()) =>
      statusOf(`${desk.url}/v1/requests`, {
        authorization: `Bearer ${await signKeyToken(alice, audience, now)}`,
        ...headers,
      });
    expect(await Promise.all([{ origin: desk.url }, ...strangers].map((each) => listing(each)))).toEqual([
      200, 403, 403, 403, 403,
    ]);
    expect([
      await listing({}, "127.0.0.1:1"),
      await listing({}, host, Date.now() - 301_000),
      await listing({}, host, Date.now() + 302_000),
    ]).toEqual([401, 401, 401]);

    await expect(serveApprovers(gateway, { host: "0.0.0.0", behindProxy: true })).rejects.toThrow(
      "--approver-url",
    );
    await expect(
      serveApprovers(gateway, { host: "0.0.0.0", publicUrl: "https://a.example" }),
    ).rejects.toThrow("in the clear");
  });

  test("a bad request is named and decides nothing, and the routes are in OpenAPI", async () => {
    const { agents, desk, journal } = await served();
    const post = async (body: string) =>
      (
        await fetch(`${agents.url}/v1/calls`, {
          method: "POST",
          headers: { authorization: `Bearer ${agents.token}` },
          body,
        })
      ).json();
    for (const [body, message] of Object.entries({
      '{"tool":"a","args":{"n":1,"n":2}}': "duplicate name",
      '{"tool":"a","arguments":{}}': '"arguments" is not a known member',
      '{"tool":"a","args":[]}': '"args" must be a JSON object',
      '{"tool":"a\\n"}': '"tool" must be',
      '{"tool":"a","cwd":"here"}': "must be absolute",
      "{}": '"tool" is missing',
      "": "invalid JSON",
    }))
      expect(await post(body)).toMatchObject({ error: { message: has(message) } });
    expect(await journal()).toEqual([]);

    const pathsAt = async (url: string) =>
      ((await (await fetch(`${url}/openapi.json`)).json()) as { paths: JsonObject }).paths;
    expect(await pathsAt(agents.url)).toMatchObject({
      "/v1/calls": {
        post: {
          requestBody: {
            content: { "application/json": { schema: { properties: { args: { type: "object" } } } } },
          },
        },
      },
      "/v1/calls/{id}/outcome": { post: { security: [{ token: [] }] } },
    });
    expect(Object.keys(await pathsAt(desk.url))).toContain("/v1/requests/{id}/approval");
  });

  test("an outcome that is sent again gets the same answer, and another is refused", async () => {
    const { remote, journal } = await served({ permissions: { allow: ["look"] } });
    const { call } = (await remote.authorize({ tool: "look" })) as { call: string };
    const release = await remote.report(call, { outcome: "success", result: 1 });
    expect(await remote.report(call, { outcome: "success", result: 1 })).toEqual(release);
    await expect(remote.report(call, { outcome: "success", result: 2 })).rejects.toMatchObject({
      code: "not_found",
    });
    await remote.authorize({ tool: "look", id: call });
    expect(await remote.report(call, { outcome: "success", result: 1 })).not.toEqual(release);
    expect(await journal()).toHaveLength(4);
  });

  test("long bodies, calls at once and a restarted listener all get their own answers", async () => {
    const { agents, remote, gateway, desk } = await served({ permissions: { allow: ["look"] } });
    const args = { text: "ação ".repeat(400_000) };
    const id = await requestOf(remote.guard("other", () => 0)(args));
    await desk.approve(id);
    expect(await remote.guard("other", (stored) => stored).resume(id)).toEqual(args);
    const answers = await Promise.all(
      range(50).map((n) => remote.authorize({ tool: "look", id: `call-${n}` })),
    );
    expect(answers).toMatchObject(range(50).map((n) => ({ call: `call-${n}` })));

    await agents.close();
    const again = await serveGateway(gateway, { port: Number(new URL(agents.url).port) });
    onTestFinished(() => again.close());
    expect(await remote.guard("look", () => "seen")({})).toBe("seen");
  });

  test("a tool does not run if the gateway is down or answers nonsense", async () => {
    const run = vi.fn();
    const confused = await serveHttp((_, response) => void response.end('{"decision":"allow"}'));
    const { agents, remote } = await served();
    await agents.close();
    await expect(remote.guard("a", run)({})).rejects.toMatchObject({ code: "unreachable" });
    await expect(
      (await connectGateway({ url: confused, token: "t" })).guard("a", run)({}),
    ).rejects.toMatchObject({ code: "bad_reply" });
    await expect(new ApproverClient({ url: confused, signer: alice }).list()).rejects.toMatchObject({
      code: "bad_reply",
    });
    expect(run).not.toHaveBeenCalled();
  });

  test("a gateway's key reads the ledger's control entries, and nothing else, until it is revoked", async () => {
    const gateway = testKey("gateway");
    const { get, client, admin } = await startLedger({ gateways: [gateway] });
    await client.administer(addKey(alice, { role: "approver" }), admin);
    const status = async (path: string, signer = gateway, audience = ORIGIN) => {
      const reply = await get(path, await signKeyToken(signer, audience));
      await reply.text();
      return reply.status;
    };
    expect([
      await status("/v1/control"),
      await status("/v1/entries/0"),
      await status("/v1/control", alice),
      await status("/v1/control", gateway, "other.log"),
    ]).toEqual([200, 401, 401, 401]);
    await client.administer(revokeKey(gateway), admin);
    expect(await status("/v1/control")).toBe(401);
  });
});
