// A 2025-11-25 server with no SDK, so that it can do what an SDK would not. It writes all it receives to a file.
import { appendFileSync } from "node:fs";
import process from "node:process";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers";

const PAGES = {
  first: { names: ["refund", "delete_order", "resources.read"], nextCursor: "second" },
  second: { names: ["delete_customer"], nextCursor: "" },
  "": { names: ["get_order", "delete_all", "counterfoil_resume"] },
};
const text = (value) => ({ content: [{ type: "text", text: JSON.stringify(value) }] });
const send = (message) => process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);

const TOOLS = {
  refund: (args) => text({ refunded: args }),
  get_order: ({ id }) => (id === "lost" ? { ...text("no such order"), isError: true } : text({ total: 30 })),
  get_customer: () => ({ ...text("see the structure"), structuredContent: { tier: "gold" } }),
  get_motto: () => ({ content: [{ type: "text", text: "be kind" }] }),
  variables: () => text(process.env),
  linger: () => (setTimeout(() => undefined, 30_000), text(process.pid)),
  hang: () => undefined,
  die: () => process.exit(7),
};
const METHODS = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {} },
    serverInfo: { name: "paging", version: "1" },
  }),
  "tools/list"({ cursor = "first" }) {
    const { names, nextCursor } = PAGES[cursor];
    return { tools: names.map((name) => ({ name, inputSchema: { type: "object" } })), nextCursor };
  },
  "tools/call": ({ name, arguments: args }) => TOOLS[name](args),
};

process.stdout.write('Paging server is ready\n{"level":"info"}\nListening... ');
for await (const line of createInterface({ input: process.stdin })) {
  appendFileSync(process.argv[2], `${line}\n`);
  const { id, method, params = {} } = JSON.parse(line);
  if (id === undefined) continue;
  const result = METHODS[method]?.(params);
  if (result) send({ id, result });
  else if (!METHODS[method]) send({ id, error: { code: -32601, message: "no such method" } });
}
