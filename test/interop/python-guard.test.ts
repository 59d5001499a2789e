// examples/counterfoil_guard.py, against a served gateway and against servers that only look like one.

import { join } from "node:path";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test, vi } from "vitest";
import { serveGateway } from "../../src/server/index.js";
import { ROOT, run } from "../support/cli.js";
import { codeBlocks } from "../support/docs.js";
import { approversOf, gistOf, withGateway } from "../support/gateway.js";
import { serveHttp } from "../support/http.js";
import { at } from "../support/receipts.js";
import { has, workIn } from "../support/work.js";

const POLICY = {
  permissions: { allow: ["echo", "look_up_order"], ask: ["refund"], deny: ["wipe"] },
  approvals: [{ for: "refund", by: ["alice"] }],
  results: [{ name: "no-cards", for: "*", require: '!result_text.matches("[0-9]{16}")' }],
};

const PRELUDE = `
import asyncio, inspect, json, pickle
from counterfoil_guard import Gateway, Refused
gateway = Gateway("agent.json", timeout=TIMEOUT)
CARD = "4" * 16
def show(value):
    print(json.dumps(value), flush=True)
def attempt(function, *args, **kwargs):
    try:
        result = function(*args, **kwargs)
        show(asyncio.run(result) if inspect.iscoroutine(result) else result)
    except Refused as refusal:
        assert CARD not in repr((refusal, refusal.__context__, refusal.__cause__))
        assert vars(pickle.loads(pickle.dumps(refusal))) == vars(refusal)
        show(f"{refusal.decision} {refusal.code}")
        return refusal
`;

async function python(cwd: string, program: string, env: NodeJS.ProcessEnv = {}) {
  const { stdout, stderr, code } = await run("python3", ["-B", "-c", program], {
    cwd,
    env: {
      HOME: cwd,
      PYTHONPATH: join(ROOT, "examples"),
      LANGSMITH_TRACING: "false",
      LANGCHAIN_TRACING_V2: "false",
      ...env,
    },
  });
  expect({ code, stderr }).toEqual({ code: 0, stderr: "" });
  return stdout.trimEnd().split("\n");
}

async function shown(cwd: string, program: string, { timeout = 60, env = {} } = {}) {
  const lines = await python(cwd, PRELUDE.replace("TIMEOUT", String(timeout)) + program, env);
  return lines.map((line) => JSON.parse(line) as unknown);
}

async function setUp() {
  const work = await withGateway(POLICY);
  const server = await serveGateway(work.gateway, { port: 0 });
  onTestFinished(() => server.close());
  for (const file of ["agent.json", "gateway/agent.json"])
    work.save(file, JSON.stringify({ url: server.url, token: server.token }));
  const approvers = await approversOf(work.gateway);
  const pending = () =>
    vi.waitFor(
      async () => {
        const requests = (await approvers.as().list()).filter(({ status }) => status === "pending");
        return approvers.as().show(at(requests, 0).id);
      },
      { timeout: 30_000 },
    );
  return { ...work, ...approvers, server, pending };
}

for (const def of ["def", "async def"]) {
  test(`${def}: it runs what is allowed, and records how each call ended`, async () => {
    const { cwd, gateway, logged } = await setUp();
    const program = `
@gateway.guard
${def} echo(value, fault=None):
    "Says it back."
    if fault: raise {"error": ValueError, "stop": KeyboardInterrupt}[fault](value)
    return {"set": {1}, "pair": (1, 2)}.get(value, value)
@gateway.guard(name="wipe")
${def} other(): show("ran")
show([echo.__name__, echo.__doc__, str(inspect.signature(echo)), inspect.iscoroutinefunction(echo)])
with gateway.conversation("chat-17"):
    attempt(echo, "désolé 😀")
attempt(other)
attempt(echo, "pair")
attempt(echo, "set")
attempt(echo, CARD)
attempt(echo, CARD, "error")
for fault in ("error", "stop"):
    try: attempt(echo, "oh", fault)
    except (ValueError, KeyboardInterrupt) as error: show(type(error).__name__)
`;
    expect(await shown(cwd, program)).toEqual([
      ["echo", "Says it back.", "(value, fault=None)", def !== "def"],
      "désolé 😀",
      "deny rule",
      [1, 2],
      ...Array<string>(3).fill(has("withheld")),
      "ValueError",
      "KeyboardInterrupt",
    ]);
    await gateway.flush();
    const { receipts, findings } = await logged();
    expect([gistOf(receipts).filter((gist) => gist !== "allow"), findings]).toEqual([
      ["success", "deny", "success", "success", "success", "error", "error", "cancelled"],
      [],
    ]);
    expect(receipts.slice(0, 3).map((each) => each.conversation_id)).toEqual([
      "chat-17",
      "chat-17",
      undefined,
    ]);
  });

  test(`${def}: it waits for an answer, and resumes a request once, with the arguments that were judged`, async () => {
    const { cwd, pending, approve, as } = await setUp();
    const running = shown(
      cwd,
      `
${def} refund(order, /, amount=50, *notes, urgent=False, **rest): return [order, amount, notes, urgent, rest]
patient, refund = gateway.guard(wait=30)(refund), gateway.guard(refund)
request = attempt(refund, "A", 7.5, "x", "y", by="post").request
attempt(gateway.guard(name="echo")(lambda **_: "ran").resume, request)
attempt(refund.resume, request, wait=30)
attempt(refund.resume, request)
attempt(patient, "B")
show(str(attempt(patient, "C")))
`,
    );
    const first = await pending();
    expect(first.args).toEqual({ order: "A", amount: 7.5, notes: ["x", "y"], urgent: false, by: "post" });
    await approve(first.id);
    const second = await pending();
    expect(second.args).toEqual({ order: "B", amount: 50, notes: [], urgent: false });
    await approve(second.id);
    await as().reject((await pending()).id, "too much");
    expect(await running).toEqual([
      "ask rule",
      "deny approval_mismatch",
      ["A", 7.5, ["x", "y"], false, { by: "post" }],
      "deny approval_replayed",
      ["B", 50, [], false, {}],
      "deny rejected",
      "denied: alice rejected it: too much",
    ]);
  });
}

test("arguments with no exact JSON form are denied and recorded, and the rest are copied", async () => {
  const { cwd, journal } = await setUp();
  const program = String.raw`
import enum
@gateway.guard
def echo(value, /, **rest): return value is not given and value == given
loop = []; loop.append(loop)
for given in [float("nan"), float("inf"), 2**53, 1e20, 10**5000, (1,), {1: 2}, b"x", "\ud800", loop,
              enum.IntEnum("E", "A").A, "x" * (15 << 20)]:
    attempt(echo, given)
attempt(echo, 1, value=2)
given = [{"a": 2**53 - 1, "b": 1e21, "c": 0.1 + 0.2}, None, True]
attempt(echo, given)
try: gateway.guard(lambda: (yield))
except TypeError: show("no generators")
async def later(): show("it ran")
try: gateway.guard(lambda: later(), name="echo")()
except TypeError: show("no hidden coroutines")
`;
  expect(await shown(cwd, program)).toEqual([
    ...Array<string>(13).fill("deny guardrail"),
    true,
    "no generators",
    "no hidden coroutines",
  ]);
  expect(gistOf(await journal())).toEqual([
    ...Array<string>(13).fill("deny"),
    "allow",
    "success",
    "allow",
    "error",
  ]);
});

test("a cancelled task is recorded as that, and does not run if it had not begun", async () => {
  const { cwd, journal } = await setUp();
  const program = `
async def main():
    began = asyncio.Event()
    @gateway.guard
    async def echo():
        show("began")
        began.set()
        await asyncio.sleep(60)
    for moment in (began.wait, lambda: asyncio.sleep(0)):
        task = asyncio.ensure_future(echo())
        await moment()
        task.cancel()
        await asyncio.wait([task])
        show(task.cancelled())
asyncio.run(main())
`;
  expect(await shown(cwd, program)).toEqual(["began", true, true]);
  expect(gistOf(await journal())).toEqual(["allow", "cancelled", "allow", "cancelled"]);
});

test("the page's examples run, and LangChain keeps the tool's schema and tells the model of a refusal", async () => {
  const { cwd, pending, approve, journal } = await setUp();
  const more = `
import asyncio
print(look_up_order.name, look_up_order.description, list(look_up_order.args))
print(look_up_order.invoke({"order": "A"}))
print(look_up_order.invoke({"order": "4" * 16}))
@tool
@gateway.guard
async def echo(value: str, times: int = 2) -> str:
    "Says it back."
    return value * times
with gateway.conversation("chat-18"):
    print(asyncio.run(echo.ainvoke({"value": "a"})))
`;
  const running = python(cwd, codeBlocks("docs/python.md", "python").join("") + more);
  const { id } = await pending();
  await approve(id);
  expect(await running).toEqual([
    has(`waiting for approval of request ${id}`),
    "refunded 50 on A-1029",
    "look_up_order Look up an order. ['order']",
    "{'order': 'A', 'paid': 50}",
    has("it ran, and its result is withheld"),
    "aa",
  ]);
  expect(at(await journal(), -1)).toMatchObject({ outcome: "success", conversation_id: "chat-18" });
});

const ECHO = `
@gateway.guard
def echo():
    show("ran")
    return "the result"
`;

test("it ignores proxy variables, and runs nothing with a wrong token or a gateway that is down", async () => {
  const { cwd, save, server } = await setUp();
  const proxy = await serveHttp((_, response) => response.writeHead(502).end());
  const env = { http_proxy: proxy, HTTP_PROXY: proxy, no_proxy: "", NO_PROXY: "" };
  const program = `${ECHO}attempt(echo)`;
  expect(await shown(cwd, program, { env })).toEqual(["ran", "the result"]);
  save("agent.json", JSON.stringify({ url: server.url, token: "wrong" }));
  expect(await shown(cwd, program)).toEqual(["deny unauthorized"]);
  await server.close();
  expect(await shown(cwd, program)).toEqual(["deny unreachable"]);
});

test("nonsense at the first step runs nothing, and at the second withholds the result", async () => {
  const allow = '{"decision":"allow","receipt":"r","call":"c"}';
  const elsewhere = await serveHttp((_, response) => response.end(allow));
  type Reply = [status: number, body: string] | "silence";
  const nonsense: Reply[] = [
    ...["", "<html>", "[]", "{}", '{"decision":"allow"}', '{"receipt":1}', allow.slice(0, -1)].map(
      (body): Reply => [200, body],
    ),
    ...[201, 302, 307, 500].map((status): Reply => [status, allow]),
    "silence",
  ];
  const first: Reply[] = [...nonsense, [200, allow.replace("allow", "prompt")], [200, '{"decision":"ask"}']];
  const second: Reply[] = [...nonsense, [200, '{"receipt":"r","withheld":null}']];
  const replies = [...first, ...second.flatMap((reply): Reply[] => [[200, allow], reply])];
  const url = await serveHttp(async (request, response) => {
    await text(request);
    const reply = replies.shift();
    if (Array.isArray(reply)) response.writeHead(reply[0], { location: elsewhere }).end(reply[1]);
  });
  const { cwd, save } = workIn();
  save("agent.json", JSON.stringify({ url, token: "t" }));
  const codeOf = (reply: Reply) => (reply === "silence" ? "unreachable" : "bad_reply");
  const program = `${ECHO}for _ in range(${first.length + second.length}): attempt(echo)`;
  expect(await shown(cwd, program, { timeout: 2 })).toEqual([
    ...first.map((reply) => `deny ${codeOf(reply)}`),
    ...second.flatMap((reply) => ["ran", `withheld ${codeOf(reply)}`]),
  ]);
});
