// The real SDK with its scripted model, against a real ledger and a served gateway.

import { Agent, run, RunState, setTracingDisabled, toolNamespace } from "@openai/agents";
import { assistantMessage, functionCall, ScriptedModel } from "@openai/agents/testing";
import { mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, expectTypeOf, onTestFinished, test, vi } from "vitest";
import { z } from "zod";
import { guardTools } from "../../src/adapters/openai/index.js";
import { connectGateway } from "../../src/index.js";
import { serveGateway } from "../../src/server/index.js";
import { ROOT, run as runProgram } from "../support/cli.js";
import { codeBlocks } from "../support/docs.js";
import { approversOf, gistOf, withGateway } from "../support/gateway.js";
import { at } from "../support/receipts.js";
import { has } from "../support/work.js";

setTracingDisabled(true);

const CARD = "4111111111111111";
const POLICY = {
  permissions: { allow: ["refund"], deny: ["wipe"], ask: ["Bash"] },
  conditions: [{ name: "small", for: "refund", require: "args.amount <= 20", otherwise: "ask" }],
  approvals: [{ for: "*", by: ["alice"] }],
  results: [{ name: "no-cards", for: "*", require: '!result_text.matches("[0-9]{16}")' }],
};
const parameters = z.object({ amount: z.number() });
interface Context {
  chat: string;
}

async function setUp() {
  const work = await withGateway(POLICY);
  const server = await serveGateway(work.gateway, { port: 0 });
  onTestFinished(() => server.close());
  const connect = async () =>
    guardTools<Context>(await connectGateway(server), { conversation: ({ chat }) => chat });
  const tools = await connect();
  const ran: unknown[] = [];
  const refund = {
    name: "refund",
    description: "",
    parameters,
    execute: (args: object) => (ran.push(args), "done"),
  };
  return { ...work, ...tools, ...(await approversOf(work.gateway)), server, connect, ran, refund };
}

type Tools = Agent<Context>["tools"];
const ok = [assistantMessage("ok")];

function scripted(tools: Tools, steps: ConstructorParameters<typeof ScriptedModel>[0]) {
  const model = new ScriptedModel(steps);
  const agent = new Agent<Context>({ name: "support", model, tools });
  /** What the model was last told by its tools. */
  const told = () =>
    [model.lastCall?.request.input ?? []]
      .flat()
      .flatMap((item) =>
        typeof item === "object" && item.type === "function_call_result" ? [item.output] : [],
      )
      .map((output) => (output as { text: string }).text);
  return { agent, told };
}

/** One turn in which the model calls `name` with each of `calls`. */
async function start(tools: Tools, name: string, ...calls: Record<string, unknown>[]) {
  const turn = calls.map((args, i) => functionCall(name, args, { callId: `call-${i}` }));
  const { agent, told } = scripted(tools, [turn, ok]);
  const result = await run(agent, "go", { context: { chat: "chat-17" } });
  return { agent, told, result, state: result.state, saved: result.state.toString() };
}

/** Loads a saved state into a new agent, approves all in the SDK alone, and gives what the model is then told. */
async function force(tools: Tools, saved: string) {
  const { agent, told } = scripted(tools, [ok]);
  const state = await RunState.fromString(agent, saved);
  for (const item of state.getInterruptions()) state.approve(item);
  await run(agent, state);
  return told();
}

async function paused() {
  const work = await setUp();
  const tools = [work.tool(work.refund)];
  const begun = await start(tools, "refund", { amount: 50 });
  const request = String(await work.requestOf(begun.state, at(begun.result.interruptions, 0)));
  return { ...work, ...begun, tools, request };
}

test("an allowed call runs with zod's types and is logged, and a denied one tells the model why", async () => {
  const { tool, refund, ran, gateway, logged } = await setUp();
  const typed = tool({
    name: "refund",
    description: "",
    parameters,
    execute(args, context) {
      expectTypeOf(args).toEqualTypeOf<{ amount: number }>();
      return `${args.amount} in ${context?.context.chat}`;
    },
  });
  expect((await start([typed], "refund", { amount: 5 })).told()).toEqual(["5 in chat-17"]);
  const wipe = tool({ ...refund, name: "wipe" });
  expect((await start([wipe], "wipe", { amount: 5 })).told()).toEqual([has(/^denied: .*wipe/)]);
  expect(ran).toEqual([]);
  await gateway.flush();
  const { receipts, findings } = await logged();
  expect([gistOf(receipts), findings]).toEqual([["allow", "success", "deny"], []]);
  expect(receipts.map((each) => each.conversation_id)).toEqual(Array(3).fill("chat-17"));
});

test("a call that asks pauses, and runs once its signed approval is applied", async () => {
  const { agent, state, told, request, approve, applyAnswers, ran, gateway, logged } = await paused();
  expect([await applyAnswers(state), ran]).toEqual([state.getInterruptions(), []]);
  const waiting = applyAnswers(state, { waitMs: 30_000 });
  await approve(request);
  expect(await waiting).toEqual([]);
  await run(agent, state);
  expect([told(), ran]).toEqual([["done"], [{ amount: 50 }]]);
  await gateway.flush();
  const { receipts, findings } = await logged();
  expect([gistOf(receipts), findings]).toEqual([["ask", "approval", "allow", "success"], []]);
});

test("a rejection gives the model the approver's reason", async () => {
  const { agent, state, told, request, as, applyAnswers, ran } = await paused();
  await as().reject(request, "too much");
  expect(await applyAnswers(state)).toEqual([]);
  await run(agent, state);
  expect([told(), ran]).toEqual([["denied: alice rejected it: too much"], []]);
});

test("one approved state runs the tool once, however often and wherever it is resumed", async () => {
  const { tools, saved, request, approve, connect, refund, ran, journal } = await paused();
  await approve(request);
  const elsewhere = [(await connect()).tool(refund)];
  const both = await Promise.all([force(tools, saved), force(elsewhere, saved)]);
  expect(both.flat().sort()).toEqual(["denied: the approval was already used", "done"]);
  expect(await force(elsewhere, saved)).toEqual(["denied: the approval was already used"]);
  expect(await force(tools, saved.replaceAll("call-0", "call-9"))).toEqual([has("waiting for approval")]);
  expect(ran).toEqual([{ amount: 50 }]);
  expect(gistOf(await journal()).filter((gist) => gist === "success")).toHaveLength(1);
});

test("arguments edited in a saved state are refused, even those that need no approval", async () => {
  const { tools, saved, request, approve, ran } = await paused();
  await approve(request);
  const edited = (amount: number) => saved.replace(/(amount\\*":)50/g, `$1${amount}`);
  for (const amount of [5000, 5])
    expect(await force(tools, edited(amount))).toEqual([has(/^denied: .*other arguments/)]);
  for (const id of ["call-0", "chat-17"])
    expect(await force(tools, edited(5000).replaceAll(id, "other"))).toEqual([has("waiting for approval")]);
  expect(ran).toEqual([]);
  expect(await force(tools, saved)).toEqual(["done"]);
});

test("approval in the SDK alone runs nothing", async () => {
  const { tools, saved, request, ran } = await paused();
  expect([await force(tools, saved), ran]).toEqual([[has(`waiting for approval of request ${request}`)], []]);
});

test("an expired request lets the run go on, with the reason", async () => {
  const { agent, state, told, clock, applyAnswers, ran } = await paused();
  clock.ahead = 25 * 3600_000;
  expect(await applyAnswers(state)).toEqual([]);
  await run(agent, state);
  expect([told(), ran]).toEqual([[has("denied: the request expired")], []]);
});

test("two identical calls share one pause and one run", async () => {
  const { tool, refund, requestOf, approve, applyAnswers, ran } = await setUp();
  const { agent, state, result, told } = await start(
    [tool(refund)],
    "refund",
    { amount: 50 },
    { amount: 50 },
  );
  expect(result.interruptions).toHaveLength(1);
  const request = String(await requestOf(state, at(result.interruptions, 0)));
  await approve(request);
  await applyAnswers(state);
  await run(agent, state);
  expect([told().sort(), ran]).toEqual([["done", has(request)], [{ amount: 50 }]]);
});

test("a request is found for a tool in a namespace", async () => {
  const { tool, refund, requestOf, approve, ran } = await setUp();
  const bash = tool({ ...refund, name: "Bash", parameters: z.object({ command: z.string() }) });
  const tools = toolNamespace({ name: "ops", description: "Operations", tools: [bash] });
  const { state, result, saved } = await start(tools, "ops.Bash", { command: "ls" });
  await approve(String(await requestOf(state, at(result.interruptions, 0))));
  expect([await force(tools, saved), ran]).toEqual([["done"], [{ command: "ls" }]]);
});

test("a gateway that is down runs nothing, before a pause or after an approval", async () => {
  const { tools, saved, request, approve, server, ran } = await paused();
  await approve(request);
  await server.close();
  await expect(start(tools, "refund", { amount: 5 })).rejects.toThrow("the gateway at");
  await expect(force(tools, saved)).rejects.toThrow("the gateway at");
  expect(ran).toEqual([]);
});

test("a gateway that stops just before execute runs nothing", async () => {
  const { gateway, refund, ran } = await setUp();
  const close = () => gateway.close().then(() => ({ behavior: { type: "allow" } as const }));
  const tools = [
    guardTools<Context>(gateway).tool({ ...refund, inputGuardrails: [{ name: "close", run: close }] }),
  ];
  expect([(await start(tools, "refund", { amount: 5 })).told(), ran]).toEqual([[has("closed")], []]);
});

test("a withheld result or error reaches neither the model, the state nor the error function", async () => {
  const { tool, refund } = await setUp();
  const fail = (message: string) => () => Promise.reject(new Error(message));
  const errorFunction = (_: unknown, error: unknown) => `failed: ${String(error)}`;
  for (const execute of [() => ({ card: CARD }), fail(CARD)]) {
    const { told, saved } = await start([tool({ ...refund, execute, errorFunction })], "refund", {
      amount: 5,
    });
    expect(told()).toEqual([has("it ran, and its result is withheld")]);
    expect(saved).not.toContain(CARD);
  }
  const failing = tool({ ...refund, execute: fail("no stock"), errorFunction });
  expect((await start([failing], "refund", { amount: 5 })).told()).toEqual(["failed: Error: no stock"]);

  const structured = tool({
    ...refund,
    outputSchema: z.object({ card: z.string() }),
    execute: () => ({ card: CARD }),
    errorFunction: (_, error) => ({ card: String(error) }),
  });
  const { told, saved } = await start([structured], "refund", { amount: 5 });
  expect([told(), saved.includes(CARD)]).toEqual([[has("its result is withheld")], false]);
});

test("a result is withheld when its outcome cannot be recorded", async () => {
  const { gateway, refund } = await setUp();
  const execute = () => gateway.close().then(() => "the result");
  const { told } = await start([guardTools<Context>(gateway).tool({ ...refund, execute })], "refund", {
    amount: 5,
  });
  expect(told()).toEqual([has("the tool ran, but its outcome may not be recorded")]);
});

test("the tool's own needsApproval and guardrails still work", async () => {
  const { tool, refund, requestOf, applyAnswers, ran } = await setUp();
  for (const needsApproval of [
    true,
    (_: unknown, { amount }: { amount: number }) => Promise.resolve(amount === 5),
  ]) {
    const tools = [tool({ ...refund, needsApproval })];
    const { state, result, saved } = await start(tools, "refund", { amount: 5 });
    expect(await requestOf(state, at(result.interruptions, 0))).toBeUndefined();
    expect(await applyAnswers(state)).toHaveLength(1);
    expect(await force(tools, saved)).toEqual(["done"]);
  }
  const stop = [
    {
      name: "stop",
      run: () => Promise.resolve({ behavior: { type: "rejectContent", message: "no" } as const }),
    },
  ];
  for (const guardrails of [{ inputGuardrails: stop }, { outputGuardrails: stop }])
    expect((await start([tool({ ...refund, ...guardrails })], "refund", { amount: 7 })).told()).toEqual([
      "no",
    ]);
  expect(ran).toEqual([{ amount: 5 }, { amount: 5 }, { amount: 7 }]);
});

test("the page's program waits for its approval, and ends", async () => {
  const { cwd, save, server, as, approve, journal } = await setUp();
  save("gateway/agent.json", JSON.stringify({ url: server.url, token: server.token }));
  mkdirSync(join(cwd, "node_modules"));
  symlinkSync(ROOT, join(cwd, "node_modules/counterfoil"));
  for (const name of ["@openai", "zod"])
    symlinkSync(join(ROOT, "node_modules", name), join(cwd, "node_modules", name));
  const prelude = `
    import { setDefaultModelProvider, setTracingDisabled } from "@openai/agents";
    import { assistantMessage, functionCall, ScriptedModel } from "@openai/agents/testing";
    setTracingDisabled(true);
    const call = functionCall("refund", { order: "A-1029", amount: 50 }, { callId: "1" });
    const model = new ScriptedModel([[call], [assistantMessage("ok")]]);
    setDefaultModelProvider({ getModel: () => model });
  `;
  save("agent.mjs", prelude + at(codeBlocks("docs/openai.md", "js"), 0));
  const running = runProgram(process.execPath, ["agent.mjs"], {
    cwd,
    env: { HOME: cwd, OPENAI_API_KEY: "" },
  });
  const { id } = await vi.waitFor(async () => at(await as().list(), 0), { timeout: 30_000, interval: 200 });
  await approve(id);
  expect(await running).toMatchObject({ code: 0, stdout: `request ${id}\nok\n` });
  expect(gistOf(await journal())).toEqual(["ask", "approval", "allow", "success"]);
});
