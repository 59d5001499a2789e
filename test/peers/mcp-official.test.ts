import { existsSync, mkdirSync, readFileSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { z } from "zod";
import { eventually, official, PAIRINGS, SESSIONLESS, textOf, withMcp } from "../support/mcp.js";
import { startIn } from "../support/cli.js";

const Anything = z.looseObject({});
const DOCUMENT = "demo://resource/static/document/";

test("server-filesystem writes only what is allowed, or approved while the call is held", async () => {
  const { cwd, connect, approve, gateway, logged } = await withMcp({
    permissions: {
      allow: ["mcp__shop__read_*"],
      ask: ["mcp__shop__write_file"],
      deny: ["mcp__shop__move_file"],
    },
  });
  const folder = join(realpathSync(cwd), "files");
  mkdirSync(folder);
  const path = join(folder, "note.txt");
  const client = await connect("stdio", [
    "--conversation",
    "chat-17",
    "--",
    ...official("filesystem"),
    folder,
  ]);

  const names = (await client.listTools()).tools.map(({ name }) => name);
  expect(names).toContain("write_file");
  expect(names).not.toContain("move_file");

  let request = "";
  const writing = client.callTool(
    { name: "write_file", arguments: { path, content: "hello" } },
    { onprogress: ({ message = "" }) => (request = message.slice(-32)) },
  );
  await eventually(() => expect(request).not.toBe(""));
  expect(existsSync(path)).toBe(false);
  await approve(request);
  expect((await writing).isError).toBeUndefined();

  const moving = await client.callTool({
    name: "move_file",
    arguments: { source: path, destination: `${path}.old` },
  });
  expect([moving.isError, textOf(moving)]).toEqual([
    true,
    expect.stringMatching(/^denied: .*mcp__shop__move_file/),
  ]);
  expect(readFileSync(path, "utf8")).toBe("hello");
  expect(textOf(await client.callTool({ name: "read_text_file", arguments: { path } }))).toBe("hello");
  await client.callTool({ name: "read_text_file", arguments: { path: `${path}.old` } });

  await gateway.flush();
  const { receipts, findings } = await logged();
  const outcomes = receipts
    .filter(({ outcome }) => outcome)
    .map((each) => [each.tool_name, each.outcome, each.conversation_id]);
  expect(findings).toEqual([]);
  expect(outcomes).toEqual([
    ["mcp__shop__write_file", "success", "chat-17"],
    ["mcp__shop__read_text_file", "success", "chat-17"],
    ["mcp__shop__read_text_file", "error", "chat-17"],
  ]);
});

/** It takes no address to listen on, and does not say which port it got. */
const ON_LOOPBACK = `data:text/javascript,${encodeURIComponent(`
  import { Server } from "node:net";
  const { listen } = Server.prototype;
  const { log } = console;
  Server.prototype.listen = function () {
    return listen.call(this, 0, "127.0.0.1", () => log("http://127.0.0.1:" + this.address().port + "/mcp"));
  };
  console.log = () => {};
`)}`;

test.each(PAIRINGS)("server-everything under 2025-11-25, from %s to %s", async (front, back) => {
  const { cwd, connect, gist } = await withMcp({
    permissions: { allow: ["mcp__shop"], deny: ["mcp__shop__get-*"] },
    conditions: [
      { name: "documents", for: "mcp__shop__resources_read", require: 'args.uri.endsWith("features.md")' },
      { name: "cities", for: "mcp__shop__prompts_get", require: 'args.arguments.city != "Atlantis"' },
    ],
  });
  const [node = "", script = ""] = official("everything");
  const server =
    back === "stdio"
      ? ["--", node, script, "stdio"]
      : ["--upstream", (await startIn(cwd, [node, "--import", ON_LOOPBACK, script, "streamableHttp"])).url];
  // It tries the newer revision first, and must be able to fall back.
  const client = await connect(front, server, {
    ...SESSIONLESS,
    capabilities: { elicitation: { form: {} }, sampling: {} },
  });
  const changed = new Promise((resolve) =>
    client.setNotificationHandler("notifications/tools/list_changed", resolve),
  );
  client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { name: "Ada" } }));
  client.setRequestHandler("sampling/createMessage", () => ({
    role: "assistant",
    model: "scripted",
    content: { type: "text", text: "a haiku" },
  }));
  expect(client.getNegotiatedProtocolVersion()).toBe("2025-11-25");
  // The server adds tools once it knows the client. Over HTTP it says so before any stream is open.
  if (back === "stdio") await changed;
  await eventually(async () =>
    expect(JSON.stringify(await client.listTools())).toContain("trigger-sampling-request"),
  );

  const call = (name: string, args = {}, options = {}) => client.callTool({ name, arguments: args }, options);
  expect(textOf(await call("echo", { message: "hi" }))).toBe("Echo: hi");
  expect(textOf(await call("get-sum", { a: 1, b: 2 }))).toMatch(/^denied/);
  expect(textOf(await call("trigger-elicitation-request"))).toContain("Ada");
  expect(textOf(await call("trigger-sampling-request", { prompt: "write" }))).toContain("a haiku");

  const stop = new AbortController();
  const steps: unknown[] = [];
  const onprogress = (step: unknown) => steps.push(step) === 2 && stop.abort();
  await expect(
    call("trigger-long-running-operation", { duration: 2, steps: 20 }, { signal: stop.signal, onprogress }),
  ).rejects.toThrow();
  expect(steps).toEqual([1, 2].map((progress) => ({ progress, total: 20 })));
  await eventually(async () =>
    expect(await gist("trigger-long-running-operation")).toEqual(["allow", "cancelled"]),
  );

  expect((await client.readResource({ uri: `${DOCUMENT}features.md` })).contents).toHaveLength(1);
  await expect(client.readResource({ uri: `${DOCUMENT}architecture.md` })).rejects.toThrow(/denied/);
  const prompt = (city: string) => client.getPrompt({ name: "args-prompt", arguments: { city } });
  expect(JSON.stringify(await prompt("Lima"))).toContain("Lima");
  await expect(prompt("Atlantis")).rejects.toThrow(/denied/);
  for (const tool of ["resources_read", "prompts_get"])
    expect(await gist(tool)).toEqual(["allow", "success", "deny"]);

  const ask = (method: string, params: Record<string, unknown>) =>
    client.request({ method, params }, Anything);
  const research = { name: "simulate-research-query", arguments: { topic: "tides" }, task: { ttl: 60_000 } };
  const { taskId } = (await ask("tools/call", research)).task as { taskId: string };
  expect(await ask("tasks/get", { taskId })).toMatchObject({ status: "working" });
  expect(await ask("tasks/list", {})).toMatchObject({ tasks: [{ taskId }] });
  expect(await gist(research.name)).toEqual(["allow"]);
  expect(textOf(await ask("tasks/result", { taskId }))).toContain("tides");
  expect(await gist(research.name)).toEqual(["allow", "success"]);
});
