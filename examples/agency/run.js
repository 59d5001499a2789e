// A property agency's assistant. Run it with: node examples/agency/run.js
// The script plays the model, and the broker too.

import { readFile } from "node:fs/promises";
import { CallRefused, openGateway } from "counterfoil";
import { serveApprovers } from "counterfoil/server";
import { setUp } from "../setting.js";

const { dir, at, client, approverAt, stop } = await setUp({
  files: import.meta.dirname,
  agent: "assistant",
  approver: "broker",
});

const visits = [];
const TOOLS = {
  search_catalogue: async ({ rooms }) =>
    Object.entries(JSON.parse(await readFile(at("catalogue.json"), "utf8")))
      .filter(([, listing]) => listing.rooms >= rooms)
      .map(([id]) => id),
  read_calendar: () =>
    ["10:00", "14:00", "16:00"].filter((slot) => !visits.some((visit) => visit.slot === slot)),
  prebook_visit: (visit) => ({ visit: visits.push(visit) }),
  confirm_visit: ({ visit }) => ({ confirmed: visit }),
  send_registration_form: ({ to }) => ({ sent_to: to }),
};

let gateway = await openGateway(at("gateway"));

/** Every call that the model makes goes through the gateway, whether or not there is such a tool. */
async function call(conversation, tool, args) {
  const missing = () => Promise.reject(new Error("there is no such tool"));
  const guarded = gateway.guard(tool, Object.hasOwn(TOOLS, tool) ? TOOLS[tool] : missing);
  try {
    console.log(`${conversation} ${tool}: ${JSON.stringify(await guarded(args, { conversation }))}`);
  } catch (error) {
    if (!(error instanceof CallRefused)) throw error;
    console.log(`${conversation} ${tool}: ${error.decision}: ${error.reason}`);
    return error.request;
  }
}

const [first, second] = ["+5511900000001", "+5511900000002"];
await call("chat-1", "search_catalogue", { rooms: 2 });
await call("chat-1", "read_calendar", {});
await call("chat-1", "prebook_visit", {
  contact: first,
  listing: "AP-202",
  slot: "10:00",
  status: "disponível",
});
await call("chat-1", "prebook_visit", { contact: first, listing: "AP-101", slot: "10:00" });
await call("chat-1", "prebook_visit", { contact: first, listing: "CA-303", slot: "14:00" });
await call("chat-2", "prebook_visit", { contact: second, listing: "CA-303", slot: "14:00" });
await call("chat-2", "get_owner_details", { listing: "CA-303" });

const needApproval = [
  ["confirm_visit", { visit: 1, to: first }],
  ["send_registration_form", { to: "tenant@example.com" }],
];
for (const [tool, args] of needApproval) await call("chat-1", tool, args);

console.log("\nThe gateway restarts. The limits and the requests are still there.");
await gateway.close();
gateway = await openGateway(at("gateway"));
await call("chat-1", "prebook_visit", { contact: first, listing: "CA-303", slot: "16:00" });

const listener = await serveApprovers(gateway, { port: 0 });
const broker = approverAt(listener.url);
for (const { id } of await broker.list()) {
  const request = await broker.show(id);
  console.log(`\nThe broker reads this, and approves:\n${request.text}`);
  await broker.approve(request);
}
for (const [tool, args] of needApproval) await call("chat-1", tool, args);
await listener.close();
await gateway.close();

console.log("\nA sample of the week's conversations, from the ledger. It holds no contact and no address.");
const week = { since: Date.now() - 7 * 86_400_000 };
const sampled = new Set();
for await (const { receipt } of client.search({ ...week, type: "agent.decision.v1", sample: 20 }))
  sampled.add(receipt.conversation_id);
for (const conversation of [...sampled].sort()) {
  for await (const { receipt } of client.search({
    ...week,
    conversation,
    type: "agent.decision.v1",
    order: "oldest",
  }))
    console.log(`  ${conversation} ${receipt.decision} ${receipt.tool_name} (${receipt.rule})`);
}
await stop();

console.log(
  `\nThe operator sees the arguments with: counterfoil gateway show --conversation chat-1 --dir ${dir}/gateway`,
);
