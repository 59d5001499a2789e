// Measures what each adapter adds to an allowed call, through `gateway serve`. docs/performance.md has the method.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Agent, run, setTracingDisabled, tool } from "@openai/agents";
import { assistantMessage, functionCall, ScriptedModel } from "@openai/agents/testing";
import { z } from "zod";
import type * as Claude from "../src/adapters/claude/index.js";
import type * as OpenAi from "../src/adapters/openai/index.js";
import type * as Counterfoil from "../src/index.js";
import { built, cleanUp, folderWith, microsecondsSince, ms, serveGateway } from "./gateways.js";
import { quantile } from "./load.js";
import { CLI } from "./server.js";

const ROOT = join(import.meta.dirname, "..");
const { agentFile, stop } = await serveGateway(
  await folderWith({ permissions: { allow: ["mcp__all__echo", "echo", "Bash(ls *)"] } }),
);
const gate = await (await built<typeof Counterfoil>("index.js")).connectGateway(agentFile);

type Step = (i: number) => unknown;

/** In turns, a block at a time, so that a busy moment falls on both. The first third only warms up. */
async function compare(name: string, plain: Step, guarded: Step, count = 6000): Promise<void> {
  if (!name.includes(process.argv[2] ?? "")) return;
  const [without, within]: [number[], number[]] = [[], []];
  const block = count / 60;
  for (let first = 0; first < count; first += block) {
    for (const [step, times] of [
      [plain, without],
      [guarded, within],
    ] as const) {
      for (let i = first; i < first + block; i++) {
        const began = performance.now();
        await step(i);
        if (i >= count / 3) times.push(microsecondsSince(began));
      }
    }
  }
  const [before, after] = [quantile(without, 0.5), quantile(within, 0.5)];
  console.log(
    `${name}: p50 ${ms(before)} without and ${ms(after)} with (p99 ${ms(quantile(within, 0.99))}); adds ${ms(after - before)}`,
  );
}

async function mcp(): Promise<void> {
  const server = [join(ROOT, "node_modules/@modelcontextprotocol/server-everything/dist/index.js")];
  const proxy = (...flags: string[]) => [
    CLI,
    "mcp",
    "--gateway",
    agentFile,
    "--name",
    "all",
    ...flags,
    "--",
    process.execPath,
    ...server,
  ];
  const listener = spawn(process.execPath, proxy("--port", "0", "--no-auth"), {
    stdio: ["ignore", "ignore", "pipe"],
  });
  const [line] = (await once(createInterface(listener.stderr), "line")) as [string];
  const stdio = (args: string[]) =>
    new StdioClientTransport({ command: process.execPath, args, stderr: "ignore" });
  const clients: Client[] = [];
  async function echoing(transport: Parameters<Client["connect"]>[0]): Promise<Step> {
    const client = new Client({ name: "bench", version: "1" });
    clients.push(client);
    await client.connect(transport);
    return async (i) => {
      if ((await client.callTool({ name: "echo", arguments: { message: `call ${i}` } })).isError)
        throw new Error("it was refused");
    };
  }
  const direct = await echoing(stdio(server));
  await compare("MCP over stdio", direct, await echoing(stdio(proxy())));
  await compare(
    "MCP over HTTP",
    direct,
    await echoing(new StreamableHTTPClientTransport(new URL(line.slice(line.indexOf("http"))))),
  );
  await Promise.all(clients.map((client) => client.close()));
  if (listener.kill()) await once(listener, "exit");
}

const eventsOf = (i: number) => {
  const common = {
    session_id: "s",
    transcript_path: "",
    cwd: "/srv",
    tool_name: "Bash",
    tool_use_id: `use-${i}`,
    tool_input: { command: "ls -l" },
  };
  return [
    { ...common, hook_event_name: "PreToolUse" },
    { ...common, hook_event_name: "PostToolUse", tool_response: { stdout: "a" } },
  ] as const;
};

async function claude(): Promise<void> {
  // With no variables, Node starts at its quickest, and the hook compares worst.
  const node = (args: string[], input?: object) =>
    execFileSync(process.execPath, args, { env: {}, input: JSON.stringify(input ?? {}) });
  const hook: Step = (i) => node([CLI, "hook", "--gateway", agentFile], eventsOf(i >> 1)[i & 1]);
  await compare("the hook, for one event, beside node -e 0", () => node(["-e", "0"]), hook, 360);

  const { hooks } = (await built<typeof Claude>("adapters/claude/index.js")).claudeAdapter(gate);
  const { signal } = new AbortController();
  await compare("the Claude SDK's two hooks", eventsOf, async (i) => {
    for (const event of eventsOf(i))
      await hooks[event.hook_event_name][0]?.hooks[0]?.(event, event.tool_use_id, { signal });
  });
}

async function openAi(): Promise<void> {
  setTracingDisabled(true);
  const echo = {
    name: "echo",
    description: "",
    parameters: z.object({ n: z.number() }),
    execute: () => "ok",
  };
  const guarded = (await built<typeof OpenAi>("adapters/openai/index.js")).guardTools(gate).tool(echo);
  const running =
    (each: typeof guarded): Step =>
    (n) => {
      const model = new ScriptedModel([
        [functionCall("echo", { n }, { callId: `call-${n}` })],
        [assistantMessage("done")],
      ]);
      return run(new Agent({ name: "bench", model, tools: [each] }), "go");
    };
  await compare("a scripted OpenAI run with one call", running(tool(echo)), running(guarded), 1800);
}

function python(): void {
  const script = `
import statistics, sys, time
from counterfoil_guard import Gateway
echo = Gateway(sys.argv[1]).guard(name="echo")(lambda n: n)
def timed(n):
    began = time.perf_counter()
    echo(n)
    return time.perf_counter() - began
print(statistics.median([timed(n) for n in range(3000)][1000:]) * 1e6)`;
  console.log(
    `Python: adds ${ms(Number(execFileSync("python3", ["-B", "-c", script, agentFile], { cwd: join(ROOT, "examples") })))}`,
  );
}

try {
  for (const each of [mcp, claude, openAi]) await each();
  if ("Python".includes(process.argv[2] ?? "")) python();
} finally {
  await stop();
  await cleanUp();
}
