import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import {
  Client,
  type ClientOptions,
  StreamableHTTPClientTransport,
  type Transport,
} from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { expect, onTestFinished, vi } from "vitest";
import type { JsonObject } from "../../src/index.js";
import { serveGateway } from "../../src/server/index.js";
import { CLI, ROOT, startIn } from "./cli.js";
import { approversOf, gistOf, withGateway } from "./gateway.js";

export const PAIRINGS = [
  ["stdio", "stdio"],
  ["stdio", "http"],
  ["http", "stdio"],
  ["http", "http"],
] as const;
export type Side = "stdio" | "http";
export const SESSIONLESS = { versionNegotiation: { mode: "auto" } } as const;

export const official = (name: string) => [
  process.execPath,
  join(ROOT, `node_modules/@modelcontextprotocol/server-${name}/dist/index.js`),
];

export function eventually(check: () => unknown): Promise<unknown> {
  return vi.waitFor(check, { timeout: 15_000, interval: 20 });
}

export function textOf(result: object): string {
  return (result as { content: { text?: string }[] }).content.map(({ text }) => text).join("\n");
}

/** The id in an answer that says "pending". */
export function pendingIn(result: object): string {
  const id = /^pending: .* request ([0-9a-f]{32}) /.exec(textOf(result))?.[1];
  if (id === undefined) throw new Error(`it is not pending: ${JSON.stringify(result)}`);
  return id;
}

export async function clientOf(transport: Transport, options: ClientOptions = {}): Promise<Client> {
  const client = new Client({ name: "test", version: "1" }, options);
  onTestFinished(() => client.close());
  await client.connect(transport);
  return client;
}

/** Starts a Node program, and waits for `ready` on its standard error. */
export async function startUntil(
  ready: RegExp,
  args: string[],
  env: NodeJS.ProcessEnv = {},
): Promise<string> {
  const child = spawn(process.execPath, args, {
    env: { ...process.env, ...env },
    stdio: ["ignore", "ignore", "pipe"],
  });
  const exited = once(child, "exit");
  onTestFinished(async () => {
    child.kill();
    await exited;
  });
  let said = "";
  child.stderr.on("data", (chunk: Buffer) => (said += chunk.toString()));
  await eventually(() => expect(said).toMatch(ready));
  return ready.exec(said)?.[0] ?? "";
}

/** A running gateway and ledger, and ways to put a proxy named "shop" in front of a server. */
export async function withMcp(policy: object) {
  const work = await withGateway(policy);
  const agents = await serveGateway(work.gateway, { port: 0 });
  onTestFinished(() => agents.close());
  work.save("agent.json", JSON.stringify({ url: agents.url, token: agents.token }));
  const mcp = [CLI, "mcp", "--gateway", join(work.cwd, "agent.json"), "--name", "shop"];
  const notes = join(work.cwd, "notes.jsonl");
  const own = (name: string) => [process.execPath, join(ROOT, `test/support/mcp-${name}-server.js`), notes];

  const listen = (args: string[], env?: NodeJS.ProcessEnv) =>
    startUntil(/http:\S+\/mcp/, [...mcp, "--port", "0", ...args], env);
  async function transportTo(side: Side, args: string[], env: Record<string, string> = {}) {
    return side === "http"
      ? new StreamableHTTPClientTransport(new URL(await listen(["--no-auth", ...args], env)))
      : new StdioClientTransport({ command: process.execPath, args: [...mcp, ...args], env, stderr: "pipe" });
  }
  return {
    ...work,
    ...(await approversOf(work.gateway)),
    agents,
    mcp,
    own,
    listen,
    transportTo,
    connect: async (side: Side, args: string[], options?: ClientOptions) =>
      clientOf(await transportTo(side, args), options),
    /** The arguments that name the sessionless server. */
    sessionless: async (side: Side) =>
      side === "stdio"
        ? ["--", ...own("sessionless")]
        : ["--upstream", (await startIn(work.cwd, [...own("sessionless"), "http"])).url],
    /** What one of our own servers has written down. */
    noted: () =>
      (existsSync(notes) ? readFileSync(notes, "utf8").split("\n").slice(0, -1) : []).map(
        (line) => JSON.parse(line) as JsonObject,
      ),
    gist: async (tool?: string) =>
      gistOf(
        (await work.journal()).filter(
          ({ tool_name }) => tool === undefined || tool_name === `mcp__shop__${tool}`,
        ),
      ),
  };
}
