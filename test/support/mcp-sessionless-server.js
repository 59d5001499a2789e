// A 2026-07-28 server on the official SDK: over stdio, or with "http" on a free port. It writes what it does to a file.
import { once } from "node:events";
import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import process from "node:process";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { acceptedContent, createMcpHandler, inputRequired, McpServer } from "@modelcontextprotocol/server";
import { InMemoryTaskStore, TasksExtension } from "@modelcontextprotocol/server/ext/tasks";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const [file, transport] = process.argv.slice(2);
const note = (event) => appendFileSync(file, `${JSON.stringify(event)}\n`);
const text = (value) => ({ content: [{ type: "text", text: value }] });
const store = new InMemoryTaskStore();

function build() {
  const tasks = new TasksExtension(store, { defaultPollIntervalMs: 20 });
  const server = new McpServer({ name: "sessionless", version: "1" }, { extensions: [tasks] });
  const region = z.string().meta({ "x-mcp-header": "Region" });
  const tool = (name, run) => server.registerTool(name, { inputSchema: z.object({ region }) }, run);

  tool("locate", ({ region }) => text(`in ${region}`));
  tool("erase", () => text("erased"));
  tool("deploy", ({ region }, { mcpReq }) => {
    if (acceptedContent(mcpReq.inputResponses, "sure")) {
      note({ deployed: region, state: mcpReq.requestState() });
      return text(`deployed to ${region}`);
    }
    const requestedSchema = { type: "object", properties: {} };
    const sure = inputRequired.elicit({ message: "Sure?", requestedSchema });
    return inputRequired({ inputRequests: { sure }, requestState: "the server's own" });
  });
  tool("survey", async ({ region }, context) => {
    const task = await tasks.create(context);
    void sleep(50).then(() => store.handle(task.taskId).complete(text(`surveyed ${region}`)));
    return task;
  });
  tool("watch", async ({ region }, { mcpReq }) => {
    const params = { progressToken: mcpReq._meta.progressToken, progress: 1, message: region };
    await mcpReq.notify({ method: "notifications/progress", params });
    await once(mcpReq.signal, "abort");
    note({ cancelled: region });
    return text("too late");
  });
  tool("change", () => {
    if (handler) handler.notify.toolsChanged();
    else server.sendToolListChanged();
    return text("changed");
  });
  return server;
}

const handler = transport === "http" ? createMcpHandler(build, { legacy: "reject" }) : undefined;
if (handler) {
  const listener = createServer(async (request, response) => {
    const { method, headers } = request;
    note({ headers });
    const left = new globalThis.AbortController();
    response.on("close", () => left.abort());
    const body = method === "POST" ? await buffer(request) : undefined;
    const reply = await handler.fetch(
      new globalThis.Request("http://127.0.0.1/mcp", { method, headers, body, signal: left.signal }),
    );
    response.writeHead(reply.status, Object.fromEntries(reply.headers));
    for await (const chunk of reply.body ?? []) response.write(chunk);
    response.end();
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  process.stdout.write(`http://127.0.0.1:${listener.address().port}/mcp\n`);
} else {
  serveStdio(build, { legacy: "reject" });
}
