// The agency's own system, as an MCP server on stdio. It knows nothing of the gateway: see policy-mcp.yaml.

import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

const catalogue = JSON.parse(readFileSync(new URL("catalogue.json", import.meta.url), "utf8"));
const visits = [];
const TOOLS = {
  get_listing: ({ id }) => catalogue[id],
  read_calendar: () => ({ taken: visits.map(({ slot }) => slot) }),
  prebook_visit: (visit) => ({ visit: visits.push(visit) }),
  confirm_visit: ({ visit }) => ({ confirmed: visit }),
  send_registration_form: ({ to }) => ({ sent_to: to }),
  get_owner_details: () => ({ phone: "+5511900000009" }),
};
const METHODS = {
  initialize: () => ({
    protocolVersion: "2025-11-25",
    capabilities: { tools: {} },
    serverInfo: { name: "agency", version: "1" },
  }),
  "tools/list": () => ({
    tools: Object.keys(TOOLS).map((name) => ({ name, inputSchema: { type: "object" } })),
  }),
  "tools/call"({ name, arguments: args }) {
    const found = TOOLS[name]?.(args);
    return { content: [{ type: "text", text: JSON.stringify(found ?? "not found") }], isError: !found };
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  const answer = METHODS[method]
    ? { result: METHODS[method](params) }
    : { error: { code: -32601, message: "no such method" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
}
