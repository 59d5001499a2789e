import { spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, mkdirSync, statSync } from "node:fs";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { pathToFileURL } from "node:url";
import type { Settings } from "@anthropic-ai/claude-agent-sdk";
import { expect, onTestFinished, test } from "vitest";
import { digest } from "../../src/index.js";
import { eventsOf, permission, POLICY, requestIn, withServedGateway } from "../support/claude.js";
import { serveGateway } from "../../src/server/index.js";
import { CLI, cliIn, run } from "../support/cli.js";
import { codeBlocks } from "../support/docs.js";
import { gistOf } from "../support/gateway.js";
import { at } from "../support/receipts.js";
import { has, parse, workIn } from "../support/work.js";

const echo = eventsOf("toolu_1", "echo 1");
const blocked = (why: RegExp | string) => ({ code: 2, stderr: has(why) });

function hookIn(cwd: string, env: NodeJS.ProcessEnv = {}) {
  return async (event: object | string, flags = "--gateway agent.json") => {
    const input = typeof event === "string" || event instanceof Buffer ? event : JSON.stringify(event);
    const { code, stdout, stderr } = await cliIn(cwd, { input, env: { HOME: cwd, ...env } })(
      `hook ${flags}`.trim(),
    );
    return { code, stderr, reply: stdout ? parse(stdout) : undefined };
  };
}

async function withHook(policy?: object) {
  const work = await withServedGateway(policy);
  return { ...work, hook: hookIn(work.cwd) };
}

/** A folder whose agent.json leads to something that is no gateway. */
async function withImpostor(onRequest: (socket: Socket) => void) {
  const server = createServer((socket) =>
    socket.on("error", () => undefined).once("data", () => onRequest(socket)),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  const work = workIn();
  work.save(
    "agent.json",
    JSON.stringify({ url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, token: "t" }),
  );
  return { ...work, server, hook: hookIn(work.cwd) };
}

function startHook(cwd: string, ...flags: string[]) {
  const child = spawn(process.execPath, [CLI, "hook", "--gateway", "agent.json", ...flags], {
    cwd,
    env: { HOME: cwd },
  });
  const ended = Promise.all([text(child.stderr), once(child, "exit")]).then(([stderr]) => ({
    code: child.exitCode,
    stderr,
  }));
  return { child, ended };
}

test("decisions and outcomes are joined by tool_use_id, and changed arguments are recorded as such", async () => {
  const { hook, gateway, logged } = await withHook();
  const [changed, failed, stopped] = [
    eventsOf("b", "echo é"),
    eventsOf("c".repeat(200), "echo 3"),
    eventsOf("../d:1", "echo 4"),
  ];
  for (const { pre } of [echo, changed, failed, stopped])
    expect(await hook(pre)).toEqual({ code: 0, stderr: "", reply: permission("allow") });
  for (const event of [
    stopped.failure("stopped", true),
    failed.failure("no"),
    eventsOf("b", "echo e").post(),
    echo.post(),
  ])
    expect(await hook(event)).toEqual({ code: 0, stderr: "", reply: {} });
  expect(await hook(eventsOf("e", "rm -r x").pre)).toMatchObject({
    code: 0,
    reply: permission("deny", "rm *"),
  });

  await gateway.flush();
  const { receipts, findings } = await logged();
  expect(findings).toEqual([]);
  expect(gistOf(receipts).join(" ")).toBe("allow allow allow allow cancelled error success success deny");
  expect(
    receipts
      .slice(4, 8)
      .map((receipt) => [receipt.decision_ref, receipt.args_changed, receipt.conversation_id]),
  ).toEqual([3, 2, 1, 0].map((i) => [digest(receipts[i]), i === 1 ? true : undefined, "chat-1"]));
});

test.each([POLICY, { permissions: POLICY.permissions }])(
  "a call left to the host's prompt is no signed approval: %#",
  async (policy) => {
    const { hook, journal } = await withHook(policy);
    const { pre, post } = eventsOf("a", { url: "https://example.com" }, "WebFetch");
    expect(await hook(pre)).toMatchObject({ code: 0, reply: permission("ask") });
    await hook(post());
    const receipts = await journal();
    expect(receipts).toMatchObject([{ decision: "ask", code: "host_prompt" }, { outcome: "success" }]);
    expect(JSON.stringify(receipts)).not.toMatch(/approv|request_id/);
  },
);

test("it waits for a signed approval, denies by its deadline, and lets one identical retry run", async () => {
  const { hook, gateway, approve, as } = await withHook();
  const { pre } = eventsOf("a", "git push origin");
  const pending = await hook(pre, "--gateway agent.json --deadline=3s");
  expect(pending).toMatchObject({ code: 0, reply: permission("deny", "identical retry") });
  await approve(requestIn(pending));
  expect((await hook({ ...pre, tool_use_id: "b" })).reply).toEqual(permission("allow"));

  const nextRequest = async () => ((await once(gateway.desk.events, "request")) as [{ id: string }])[0].id;
  const [approved] = await Promise.all([hook({ ...pre, tool_use_id: "c" }), nextRequest().then(approve)]);
  expect(approved.reply).toEqual(permission("allow"));
  const [rejected] = await Promise.all([
    hook({ ...pre, tool_use_id: "d" }),
    nextRequest().then((id) => as().reject(id, "not today")),
  ]);
  expect(rejected.reply).toEqual(permission("deny", "not today"));
});

test("a result is replaced if it is withheld, or if anything keeps it from being recorded", async () => {
  const { hook, server } = await withHook();
  const leak = echo.post({ stdout: "4111", stderr: "", interrupted: false });
  const replaced = {
    decision: "block",
    hookSpecificOutput: { updatedToolOutput: { stdout: has("withholds") } },
  };
  await hook(echo.pre);
  expect(await hook(leak)).toMatchObject({ code: 0, reply: replaced });
  await server.close();
  for (const flags of ["--gateway agent.json", "--gateway missing.json", "--gatewy agent.json"]) {
    const failed = await hook(leak, flags);
    expect(failed).toMatchObject({ code: 2, reply: replaced });
    expect(JSON.stringify(failed.reply)).not.toMatch(/"4111"/);
  }
  expect(await hook(echo.failure("4111"))).toMatchObject({ code: 2, reply: { continue: false } });
  expect(await hook(echo.pre)).toMatchObject({ ...blocked("cannot reach"), reply: permission("deny") });
});

test("what the gateway refuses as JSON is denied as a call, and described as an outcome", async () => {
  const { hook, journal } = await withHook({ permissions: POLICY.permissions });
  const values = [
    '"\\ud800"',
    "9007199254740993",
    "1e999",
    `"${"x".repeat(17 << 20)}"`,
    "[".repeat(99) + "]".repeat(99),
  ];
  for (const value of values) {
    const holding = (event: object) => JSON.stringify(event).replace('"?"', value);
    const denied = await hook(holding(eventsOf("a", { command: "echo 1", extra: "?" }).pre));
    expect(denied.reply).toEqual(permission("deny", "the call is malformed"));
    const { pre, post } = eventsOf(`b${values.indexOf(value)}`, "echo 1");
    await hook(pre);
    expect(await hook(holding(post({ stdout: "?" })))).toMatchObject({ code: 0, stderr: "" });
  }
  const content = "x".repeat(9 << 20);
  const write = eventsOf("w", { file_path: "/project/a", content }, "Write");
  await hook(write.pre);
  expect(await hook(write.post({ content }))).toMatchObject({ code: 0, stderr: "" });
  const receipts = await journal();
  expect(gistOf(receipts)).toEqual([
    ...values.flatMap(() => ["deny", "allow", "success"]),
    "allow",
    "success",
  ]);
  expect(receipts.at(-1)).not.toHaveProperty("args_changed");
});

test("bad flags, input and agent files exit 2", async () => {
  const { hook, save, agentFile, journal } = await withHook();
  for (const flags of [
    "",
    "--gateway",
    "--gateway agent.json --json",
    "--gateway agent.json --deadline",
    "instal",
  ])
    expect(await hook(echo.pre, flags)).toMatchObject(blocked("--"));
  expect(await hook(echo.pre, "--gateway agent.json --deadline 0")).toMatchObject(blocked("--deadline"));
  for (const input of ["", "{", Buffer.from(JSON.stringify(eventsOf("a", "echo é").pre), "latin1")])
    expect(await hook(input)).toMatchObject(blocked("standard input"));
  for (const input of ["null", { ...echo.pre, hook_event_name: "Stop" }])
    expect(await hook(input)).toMatchObject(blocked("hook_event_name"));
  for (const name of ["cwd", "session_id", "tool_name", "tool_input", "tool_use_id"])
    expect(await hook({ ...echo.pre, [name]: undefined })).toMatchObject(blocked(name));
  expect(await hook(echo.pre, "--gateway missing.json")).toMatchObject(blocked("missing.json"));
  save("agent.json", JSON.stringify({ ...agentFile, token: "wrong" }));
  expect(await hook(echo.pre)).toMatchObject(blocked("not the agent's token"));
  save("agent.json", "{");
  expect(await hook(echo.pre)).toMatchObject(blocked("gateway serve"));
  expect(await journal()).toEqual([]);
});

test.each([
  "hello",
  "HTTP/1.1 200 OK\r\n\r\n<html>",
  'HTTP/1.1 200 OK\r\nContent-Length: 20\r\n\r\n{"decision":"allow"}',
  'HTTP/1.1 500 Oops\r\nContent-Length: 59\r\n\r\n{"decision":"allow","receipt":"r","call":"chat-1::toolu_1"}',
])("a gateway that answers %j blocks", async (reply) => {
  const { hook } = await withImpostor((socket) => socket.end(reply));
  for (const event of [echo.pre, echo.post()]) expect(await hook(event)).toMatchObject(blocked("gateway's"));
});

test("a silent gateway, endless input, a signal and an exception each exit 2", async () => {
  const { hook, cwd, server, save } = await withImpostor(() => undefined);
  expect(await hook(echo.pre, "--gateway agent.json --deadline 1.5")).toMatchObject(
    blocked("gateway did not answer"),
  );
  expect(await startHook(cwd, "--deadline", "0.3").ended).toMatchObject(blocked("input did not end"));
  for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"] as const) {
    const { child, ended } = startHook(cwd);
    child.stdin.end(JSON.stringify(echo.pre));
    await once(server, "connection");
    child.kill(signal);
    expect(await ended).toMatchObject(blocked(signal));
  }
  save("bug.cjs", 'process.stdin.on("end", () => { throw new Error("a bug"); });');
  expect(await hookIn(cwd, { NODE_OPTIONS: "--require ./bug.cjs" })(echo.pre)).toMatchObject(
    blocked("a bug"),
  );
});

test("it loads one file, and no package", async () => {
  const { cwd, save, read } = await withHook();
  save(
    "spy.mjs",
    `import { appendFileSync } from "node:fs";
    export const load = (url, context, next) => (appendFileSync("loaded", url + "\\n"), next(url, context));`,
  );
  const hook = hookIn(cwd, { NODE_OPTIONS: "--no-warnings --loader ./spy.mjs" });
  for (const event of [echo.pre, echo.post()]) expect((await hook(event)).code).toBe(0);
  expect(new Set(read("loaded").trim().split("\n"))).toEqual(new Set([pathToFileURL(CLI).href]));
});

const SETTINGS = ".claude/settings.json";

function withProject(work = workIn()) {
  mkdirSync(join(work.cwd, ".claude"));
  const install = (...flags: string[]) =>
    cliIn(work.cwd, { env: { HOME: join(work.cwd, "home") } })("hook install --project .", ...flags);
  return { ...work, install, settings: (name = SETTINGS) => JSON.parse(work.read(name)) as Settings };
}

test("install writes the manual's three hooks, which run as they are written", async () => {
  const { cwd, install, settings, save } = withProject(await withHook());
  expect(await install("--gateway", "agent.json")).toMatchObject({ code: 0, stderr: "" });
  const args = [CLI, "hook", "--gateway", join(cwd, "agent.json")];
  const handler = {
    ...parse(at(codeBlocks("docs/claude-code.md", "json"), 0)),
    command: process.execPath,
    args,
  };
  expect(handler).toMatchObject({ onFailure: "block", timeout: 570 });
  const groups = [{ matcher: "*", hooks: [handler] }];
  expect(settings()).toEqual({
    hooks: { PreToolUse: groups, PostToolUse: groups, PostToolUseFailure: groups },
  });
  const { stdout } = await run(process.execPath, args, {
    input: JSON.stringify(echo.pre),
    env: { HOME: cwd },
  });
  expect(parse(stdout)).toEqual(permission("allow"));

  save(SETTINGS, "{}");
  expect(await install("--local", "--deadline", "1h")).toMatchObject({
    code: 0,
    stderr: has("every call is blocked"),
  });
  expect(settings(".claude/settings.local.json").hooks?.PreToolUse).toMatchObject([
    { hooks: [{ timeout: 3630 }] },
  ]);
});

test("install keeps the rest of the file as it is, and renews its own hooks in place", async () => {
  const { cwd, install, save, read, settings } = withProject();
  const head =
    '\ufeff{\r\n\t"hooks": {\r\n\t\t"PreToolUse": [\r\n\t\t\t{"matcher":"Bash", "hooks":[{"type":"command","command":"lint"}]}';
  const tail = '\r\n\t},\r\n\r\n\t"permissions":  { "allow": ["Read", "Grep"] }\r\n}';
  save(SETTINGS, `${head}\r\n\t\t]${tail}`);
  chmodSync(join(cwd, SETTINGS), 0o600);
  await install();
  const first = read(SETTINGS);
  expect([first.slice(0, head.length), first.slice(-tail.length)]).toEqual([head, tail]);
  expect(first).toContain('\r\n\t\t"PostToolUse": [\r\n\t\t\t{\r\n');
  expect(statSync(join(cwd, SETTINGS)).mode & 0o777).toBe(0o600);
  expect([(await install()).stdout, read(SETTINGS)]).toEqual([has("already"), first]);
  await install("--gateway", "gateway/other.json");
  expect(read(SETTINGS)).toBe(first.replaceAll("agent.json", "other.json"));

  const narrowed = {
    matcher: "Bash",
    hooks: [{ type: "command", command: "counterfoil hook --gateway a.json" }],
  };
  save(SETTINGS, JSON.stringify({ disableAllHooks: true, hooks: { PreToolUse: [narrowed] } }));
  expect((await install()).stderr).toMatch(/disableAllHooks.*narrowed/s);
  expect(settings().hooks?.PreToolUse).toMatchObject([{ matcher: "Bash", hooks: [{ onFailure: "block" }] }]);
});

test("install refuses what it cannot read, and changes nothing", async () => {
  const { install, save, read, cli } = withProject();
  for (const content of [
    "{",
    "[]",
    '{"a":1,}',
    '{"hooks":[]}',
    '{"hooks":{"PostToolUse":{}}}',
    '{"hooks":{},"hooks":{}}',
  ]) {
    save(SETTINGS, content);
    expect([await install(), read(SETTINGS)]).toMatchObject([blocked("left as it is"), content]);
  }
  expect(await cli("hook install --project missing")).toMatchObject(blocked("no folder"));
  expect(await cli("hook --help")).toMatchObject({ code: 0, stdout: has(/--deadline.*install/s) });
});

test("install refuses a second place for the hook, and a file that is no agent's", async () => {
  const { install, save } = withProject();
  save("policy.json", "{}");
  expect(await install("--gateway", "policy.json")).toMatchObject({
    code: 2,
    stderr: has("is not an agent file"),
  });
  expect((await install()).code).toBe(0);
  expect(await install("--local")).toMatchObject({ code: 2, stderr: has("remove that one first") });
});

test("an outcome waits for a gateway that is restarting", async () => {
  const { hook, server, gateway, journal } = await withHook();
  await hook(echo.pre);
  await server.close();
  const port = Number(new URL(server.url).port);
  const dropping = createServer((socket) => socket.destroy()).listen(port, "127.0.0.1");
  const reporting = hook(echo.post());
  await once(dropping, "connection");
  await once(dropping.close(), "close");
  const restarted = await serveGateway(gateway, { port });
  onTestFinished(() => restarted.close());
  expect([(await reporting).code, gistOf(await journal())]).toEqual([0, ["allow", "success"]]);
});
