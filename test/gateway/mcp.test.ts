import { PassThrough } from "node:stream";
import { setImmediate } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { HttpUpstream } from "../../src/adapters/mcp/http-upstream.js";
import { readLines } from "../../src/adapters/mcp/lines.js";
import {
  MAX_MESSAGE_BYTES,
  type Message,
  type Request,
  VERSION_KEY,
} from "../../src/adapters/mcp/messages.js";
import type { ProxySettings } from "../../src/adapters/mcp/proxy.js";
import { serveStdio } from "../../src/adapters/mcp/stdio.js";
import { Upstream } from "../../src/adapters/mcp/upstream.js";
import type { JsonObject } from "../../src/index.js";
import { ALLOW_ALL, gistOf, withGateway } from "../support/gateway.js";
import { serveHttp } from "../support/http.js";
import { freePort } from "../support/port.js";

// The proxy between a client and a server that the test plays. test/peers has the real ones.

const SESSIONLESS = { _meta: { [VERSION_KEY]: "2026-07-28" } };
const QUIET = {
  ...ALLOW_ALL,
  results: [{ name: "quiet", for: "mcp__shop", require: '!result_text.contains("secret")' }],
};
const saying = (text: string) => ({ content: [{ type: "text", text }] });
const take = async <T>(queue: T[]) => vi.waitUntil(() => queue.shift(), { interval: 2, timeout: 10_000 });

class PlayedServer extends Upstream {
  readonly got: Message[] = [];
  readonly say = (message: object) => this.write(JSON.stringify({ jsonrpc: "2.0", ...message }));
  readonly write = (text: string) => this.receiveText(text);
  send = (message: Message) => void this.got.push(message);
  close = () => Promise.resolve();
  protected start = this.send;
  protected cancel = (_request: Request, notice: Message) => this.send(notice);
}

async function withProxy(policy: object, more: Partial<ProxySettings> = {}) {
  const { gateway, journal } = await withGateway(policy);
  const [server, input, output] = [new PlayedServer(), new PassThrough(), new PassThrough()];
  const heard: JsonObject[] = [];
  readLines(
    output,
    (line) => heard.push(JSON.parse(line) as JsonObject),
    () => undefined,
  );
  const settings = {
    gate: gateway,
    server: "shop",
    holdMs: 10_000,
    connect: () => server,
    onError: () => undefined,
    ...more,
  };
  const serving = serveStdio(settings, input, output, new Promise(() => undefined));
  const close = () => (input.end(), serving);
  onTestFinished(() => close().catch(() => undefined));

  const say = (message: object) => input.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  const hear = () => take(heard);
  const arrival = () => take(server.got) as Promise<Request>;
  /** Without `reply`, the proxy must answer by itself. */
  async function ask(method: string, params: object, reply?: object) {
    say({ id: 1, method, params });
    const sent = reply && (await arrival());
    if (sent) server.say({ id: sent.id, ...reply });
    return { sent: sent?.params, ...((await hear()) as { result?: JsonObject; error?: JsonObject }) };
  }
  return {
    gateway,
    server,
    input,
    output,
    serving,
    say,
    hear,
    arrival,
    ask,
    close,
    journal,
    gist: async () => gistOf(await journal()),
  };
}

test("what is not judged passes intact, and what could hide a call does not pass", async () => {
  const { server, input, say, hear, arrival, gist } = await withProxy(ALLOW_ALL);
  const call = {
    method: "tools/call",
    params: { name: "a", arguments: {}, novel: [1], _meta: { k: "v" } },
    extra: 1,
  };
  const reply = { result: { ...saying("ok"), novel: null }, extra: 2 };
  for (const id of [0, "0"]) say({ ...call, id });
  const sent = [await arrival(), await arrival()];
  for (const [i, id] of [0, "0"].entries()) {
    expect(sent[i]).toEqual({ jsonrpc: "2.0", ...call, id: sent[i]?.id });
    server.say({ ...reply, id: sent[i]?.id });
    expect(await hear()).toEqual({ jsonrpc: "2.0", ...reply, id });
  }
  const asked = { jsonrpc: "2.0", id: 0, method: "novel/question", params: { a: 1 } };
  server.say(asked);
  expect(await hear()).toEqual(asked);
  for (const message of [
    { id: 0, result: { b: 2 } },
    { method: "notifications/novel", extra: 3 },
  ]) {
    say(message);
    expect(await arrival()).toEqual({ jsonrpc: "2.0", ...message });
  }

  const line = (rest: string) => `{"jsonrpc":"2.0",${rest}}`;
  for (const text of [
    "{",
    `[${line('"id":1,"method":"tools/call"')}]`,
    line('"method":"tools/call","params":{"name":"a"}'),
    line('"id":1,"method":"ping","Method":"tools/call"'),
    line('"id":1,"method":"tools/call","params":{"name":"a","argumentſ":{"b":1}}'),
    line(`"id":1,"method":"ping","params":{"a":${"[".repeat(9000)}${"]".repeat(9000)}}`),
    line(`"id":1,"method":"ping"${" ".repeat(MAX_MESSAGE_BYTES)}`),
  ]) {
    input.write(`${text}\n`);
    expect(await hear()).toHaveProperty("error");
  }
  input.write(
    `${line('"id":1,"method":"tools/call","params":{"name":"a","arguments":{"n":9007199254740993}}')}\n`,
  );
  expect(await hear()).toMatchObject({ result: { isError: true } });
  expect([server.got, await gist()]).toEqual([[], ["allow", "allow", "success", "success", "deny"]]);
});

test("a result reaches the client only if it is recorded and released", async () => {
  const { gateway, server, say, hear, arrival, ask, gist } = await withProxy(QUIET);
  for (const reply of [{ result: saying("a secret") }, { error: { code: 1, message: "a secret" } }]) {
    const { result } = await ask("tools/call", { name: "a" }, reply);
    expect(result).toMatchObject({
      isError: true,
      _meta: { "counterfoil/refusal": { decision: "withheld" } },
    });
    expect(JSON.stringify(result)).not.toContain("a secret");
  }

  // The answer to a cancelled call must not come back under the id of the next request.
  say({ id: 1, method: "tools/call", params: { name: "a" } });
  const cancelled = await arrival();
  say({ method: "notifications/cancelled", params: { requestId: 1 } });
  await arrival();
  await setImmediate();
  say({ id: 1, method: "ping" });
  const ping = await arrival();
  server.say({ id: cancelled.id, result: saying("a secret") });
  server.say({ id: ping.id, result: {} });
  expect(await hear()).toEqual({ jsonrpc: "2.0", id: 1, result: {} });

  const consult = gateway.consult.bind(gateway);
  vi.spyOn(gateway, "consult").mockImplementationOnce((call) => {
    say({ method: "notifications/cancelled", params: { requestId: 2 } });
    return consult(call);
  });
  say({ id: 2, method: "tools/call", params: { name: "a" } });
  const ends = ["success", "error", "cancelled", "cancelled"].flatMap((outcome) => ["allow", outcome]);
  await vi.waitFor(async () => expect(await gist()).toEqual(ends), { interval: 5, timeout: 10_000 });
  expect(server.got).toEqual([]);

  vi.spyOn(gateway, "report").mockRejectedValueOnce(new Error("it is down"));
  const { result } = await ask("tools/call", { name: "a" }, { result: saying("plain") });
  expect(result?.isError).toBe(true);
  expect(JSON.stringify(result)).not.toContain("plain");
});

test("a continuation is one more round of the same call, and of no other", async () => {
  const { gateway, server, ask, close, gist } = await withProxy(ALLOW_ALL);
  const call = { ...SESSIONLESS, name: "deploy", arguments: { to: "test" } };
  const pausing = { result: { resultType: "input_required", requestState: "own" } };
  const { requestState } = (await ask("tools/call", call, pausing)).result ?? {};
  const refused = async (params: object) =>
    expect((await ask("tools/call", params)).result).toMatchObject({ isError: true, resultType: "complete" });
  await refused({ ...call, requestState, arguments: { to: "live" } });
  await refused({ ...call, requestState, name: "erase" });
  await refused({ ...call, requestState: "own" });
  vi.spyOn(gateway, "deniedTools").mockRejectedValueOnce(new Error("it is down"));
  await refused({ ...call, requestState });

  const next = { ...call, inputResponses: { a: {} } };
  expect((await ask("tools/call", { ...next, requestState }, pausing)).sent).toEqual({
    ...next,
    requestState: "own",
  });
  await refused({ ...call, requestState });
  await close();
  expect([server.got, await gist()]).toEqual([[], ["allow", "deny", "deny", "deny", "deny", "unknown"]]);
});

test("a task's call ends with its result, and no other task can be reached", async () => {
  const { server, say, hear, arrival, ask, close, gist } = await withProxy(QUIET);
  for (const taskId of ["a", "b", "c"])
    await ask("tools/call", { name: "t", task: {} }, { result: { task: { taskId } } });
  expect((await ask("tasks/get", { taskId: "foreign" })).error).toMatchObject({ code: -32602 });
  const tasks = [{ taskId: "a" }, { taskId: "foreign" }];
  expect((await ask("tasks/list", {}, { result: { tasks } })).result).toEqual({ tasks: [{ taskId: "a" }] });

  say({ id: 1, method: "tasks/result", params: { taskId: "a", _meta: 0 } });
  server.say({ id: (await arrival()).id, error: { code: -32602, message: "bad request" } });
  server.say({ id: (await arrival()).id, result: { taskId: "a", status: "completed" } });
  expect(await hear()).toHaveProperty("error");
  const fetched = async (text: string) =>
    (await ask("tasks/result", { taskId: "a" }, { result: saying(text) })).result;
  expect([await fetched("done"), await fetched("done")]).toEqual([saying("done"), saying("done")]);
  expect(await fetched("another")).toMatchObject({ isError: true });
  await ask("tasks/cancel", { taskId: "b" }, { result: { taskId: "b", status: "cancelled" } });

  await ask("tools/call", { ...SESSIONLESS, name: "t" }, { result: { resultType: "task", taskId: "d" } });
  for (const taskId of ["foreign", "d"])
    server.say({
      method: "notifications/tasks",
      params: { taskId, status: "completed", result: saying("a secret") },
    });
  expect(await hear()).toMatchObject({ params: { taskId: "d", result: { isError: true } } });
  await close();
  expect((await gist()).slice(3)).toEqual(["success", "cancelled", "allow", "success", "unknown"]);
});

test("progress keeps rising after a hold", async () => {
  const { gateway, server, say, hear, arrival } = await withProxy(ALLOW_ALL);
  const authorize = gateway.authorize.bind(gateway);
  vi.spyOn(gateway, "authorize").mockImplementationOnce((call, options) => {
    options?.onAsk?.({
      decision: "ask",
      request: "r",
      receipt: "",
      code: "",
      rule: null,
      reason: "",
      expires: "",
    });
    return authorize(call);
  });
  say({ id: 1, method: "tools/call", params: { name: "a", _meta: { progressToken: 0 } } });
  await arrival();
  server.say({ method: "notifications/progress", params: { progressToken: 0, progress: 0, total: 4 } });
  expect([await hear(), await hear()]).toMatchObject([
    { params: { progressToken: 0, progress: 0 } },
    { params: { progressToken: 0, progress: 1, total: 5 } },
  ]);
});

test("over HTTP, a broken stream is resumed, and a server's failure is not taken for an answer", async () => {
  const statuses = [200, 502, 307, 404];
  const url = await serveHttp(({ method, headers }, response) => {
    const status = method === "POST" ? (statuses.shift() ?? 0) : 200;
    response.writeHead(status, { "content-type": "text/event-stream", "mcp-session-id": "s", location: "/" });
    const isResumed = headers["last-event-id"] === "7" && headers["mcp-session-id"] === "s";
    response.end(isResumed ? 'data: {"jsonrpc":"2.0","id":1,"result":{}}\n\n' : "id: 7\nretry: 0\ndata:\n\n");
  });
  const upstream = new HttpUpstream(new URL(url));
  const ask = (method: string) => upstream.request({ jsonrpc: "2.0", id: "mine", method });
  expect(await ask("initialize")).toEqual({ jsonrpc: "2.0", id: "mine", result: {} });
  await expect(ask("ping")).rejects.toThrow(/HTTP 502/);
  expect((await ask("ping")).error?.message).toMatch(/HTTP 307/);
  await expect(ask("ping")).rejects.toThrow(/ended the session/);
});

test("a handle and a list show no result that is withheld", async () => {
  const { ask, gist } = await withProxy(QUIET);
  const done = { taskId: "a", status: "completed", result: saying("a secret") };
  const answers = [
    await ask("tools/call", { ...SESSIONLESS, name: "t" }, { result: { resultType: "task", ...done } }),
    await ask("tools/call", { name: "t", task: {} }, { result: { task: { ...done, taskId: "b" } } }),
    await ask("tasks/list", {}, { result: { tasks: [done] } }),
    await ask(
      "tools/call",
      { name: "t", task: {} },
      { result: { task: { taskId: "c" }, ...saying("a secret") } },
    ),
  ];
  const withheld = { result: { isError: true } };
  expect(answers.map(({ result }) => result)).toMatchObject([
    withheld,
    { task: withheld },
    { tasks: [withheld] },
    { task: {} },
  ]);
  expect(JSON.stringify(answers)).not.toContain("a secret");
  expect(await gist()).toEqual(["allow", "success", "allow", "success", "allow"]);
});

test.each([
  ["working", "unknown"],
  ["failed", "error"],
  ["cancelled", "cancelled"],
])("a task last seen as %s ends as %s, whatever revision its call claimed", async (status, outcome) => {
  const { ask, close, gist } = await withProxy(ALLOW_ALL);
  const task = { taskId: "a", status: "working" };
  await ask("tools/call", { ...SESSIONLESS, name: "t", task: {} }, { result: { task } });
  await ask("tasks/get", { taskId: "a" }, { result: { ...task, status } });
  await close();
  expect(await gist()).toEqual(["allow", outcome]);
});

test("a pinned conversation resumes no other's request", async () => {
  const { gateway, ask } = await withProxy(
    { permissions: { ask: ["mcp__shop"] } },
    { conversation: "mine", holdMs: 0 },
  );
  async function resume(conversation: string) {
    const asked = await gateway.prepare({ tool: "mcp__shop__a", args: {}, conversation });
    return JSON.stringify(
      await ask("tools/call", { name: "counterfoil_resume", arguments: { request: asked?.request } }),
    );
  }
  expect(await resume("other")).toContain("another conversation");
  expect(await resume("mine")).toContain("pending");
});

test("a null member is absent, and a spoilt answer fails its call unseen", async () => {
  const { server, say, hear, arrival, ask } = await withProxy(ALLOW_ALL);
  expect((await ask("tools/call", { name: "a" }, { result: saying("ok"), error: null })).result).toEqual(
    saying("ok"),
  );
  expect((await ask("ping", {}, { result: null, error: { code: 1 } })).error).toEqual({ code: 1 });
  for (const result of ["null", '{"a":NaN}', `{"a":${"[".repeat(300)}${"]".repeat(300)}}`]) {
    say({ id: 1, method: "tools/call", params: { name: "a" } });
    const { id } = await arrival();
    expect(server.write(`{"id":${id},"level":"info"}`)).toBe(false);
    expect(server.write(`{"jsonrpc":"2.0","id":${id},"result":${result}}`)).toBe(true);
    expect(JSON.stringify(await hear())).toMatch(/may or may not have run.*malformed/);
  }
});

test("a number that may have been rounded is denied", async () => {
  const { input, hear, ask } = await withProxy(ALLOW_ALL);
  for (const number of ["9007199254740992", "1234567890123456789012345", "-1e21", "1e999"]) {
    input.write(
      `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":{"n":[${number}]}}}\n`,
    );
    expect(JSON.stringify(await hear())).toMatch(/denied: .*as a string/);
  }
  const call = { name: "a", arguments: { n: Number.MAX_SAFE_INTEGER } };
  expect((await ask("tools/call", call, { result: {} })).sent).toEqual(call);
});

test("a stalled gateway holds up neither an answer nor the end", async () => {
  const { gateway, server, say, hear, close } = await withProxy(ALLOW_ALL, { holdMs: 1000 });
  const stall = () => new Promise<never>(() => undefined);
  vi.spyOn(gateway, "consult")
    .mockImplementationOnce(stall)
    .mockResolvedValueOnce({ decision: "allow", call: "c", receipt: "" });
  vi.spyOn(gateway, "report").mockImplementation(stall);
  async function skip(ms: number, start: () => unknown) {
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
    start();
    await setImmediate();
    await vi.advanceTimersByTimeAsync(ms);
    vi.useRealTimers();
  }
  const call = () => say({ id: 1, method: "tools/call", params: { name: "a" } });
  await skip(11_000, call);
  expect(JSON.stringify(await hear())).toContain("not run: the gateway did not decide in time");
  call();
  await take(server.got);
  await skip(5000, close);
  await close();
});

test("a client that does not read is given up", async () => {
  const { server, output, serving } = await withProxy(ALLOW_ALL);
  output.pause();
  const params = { data: "x".repeat(8 << 20) };
  for (let i = 0; i < 12; i++) server.say({ method: "notifications/message", params });
  await expect(serving).rejects.toThrow(/does not read/);
});

test("over HTTP, a burst of notifications is delivered", async () => {
  let count = 0;
  const url = await serveHttp((_request, response) =>
    response.end(`{"jsonrpc":"2.0","id":1,"result":{"count":${count++}}}`),
  );
  const upstream = new HttpUpstream(new URL(url));
  for (let i = 0; i < 300; i++) upstream.send({ jsonrpc: "2.0", method: "notifications/novel" });
  expect((await upstream.request({ jsonrpc: "2.0", id: 1, method: "ping" })).result).toEqual({ count: 300 });
});

test("a call whose connection is refused did not run", async () => {
  const url = new URL(`http://127.0.0.1:${await freePort()}`);
  const { ask, close, gist } = await withProxy(ALLOW_ALL, { connect: () => new HttpUpstream(url) });
  expect(JSON.stringify(await ask("tools/call", { name: "a" }))).toContain("not run: cannot reach");
  await close();
  expect(await gist()).toEqual(["allow", "error"]);
});
