import { StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks";
import { expect, onTestFinished, test } from "vitest";
import { spawnServer } from "../../src/adapters/mcp/spawn.js";
import { listTools } from "../../src/adapters/mcp/tools.js";
import { clientOf, eventually, PAIRINGS, pendingIn, SESSIONLESS, textOf, withMcp } from "../support/mcp.js";

const POLICY = {
  permissions: { allow: ["mcp__shop"], ask: ["mcp__shop__deploy"], deny: ["mcp__shop__erase"] },
  facts: { place: { tool: "mcp__shop__locate", with: { region: "args.region" } } },
  conditions: [{ name: "known", for: "mcp__shop__deploy", require: 'facts.place != "in mars"' }],
  limits: [{ name: "once", for: "mcp__shop__deploy", max: 1, window: "1h" }],
  results: [{ name: "quiet", for: "mcp__shop__survey", require: '!result_text.contains("area 51")' }],
};
const call = (name: string, region: string) => ({ name, arguments: { region } });

test.each(PAIRINGS)("2026-07-28, from %s to %s", async (front, back) => {
  const { connect, sessionless, approve, noted, gist } = await withMcp(POLICY);
  const tasks = new TasksClientExtension();
  const client = await connect(front, ["--hold", "0.05s", ...(await sessionless(back))], {
    ...SESSIONLESS,
    capabilities: { elicitation: { form: {} } },
    extensions: [tasks],
  });
  client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: {} }));
  expect(client.getNegotiatedProtocolVersion()).toBe("2026-07-28");

  const listed = await client.listTools();
  expect(listed.tools.map(({ name }) => name)).toEqual([
    "locate",
    "deploy",
    "survey",
    "watch",
    "change",
    "counterfoil_resume",
  ]);
  expect(listed).toMatchObject({ cacheScope: "private" });
  // Over HTTP the server refuses this unless a header repeats it, encoded.
  expect(textOf(await client.callTool(call("locate", "São Paulo")))).toBe("in São Paulo");
  expect(await client.callTool(call("erase", "eu"))).toMatchObject({ isError: true });
  expect(textOf(await client.callTool(call("deploy", "mars")))).toMatch(/^denied: .*in mars/);

  // Two rounds, on one approval and a quota of one.
  const request = pendingIn(await client.callTool(call("deploy", "eu")));
  await approve(request);
  const resumed = await client.callTool({ name: "counterfoil_resume", arguments: { request } });
  expect(textOf(resumed)).toBe("deployed to eu");
  expect(noted().filter((note) => "deployed" in note)).toEqual([
    { deployed: "eu", state: "the server's own" },
  ]);
  expect(await gist("deploy")).toEqual(["deny", "ask", "allow", "success"]);

  for (const [region, shown] of [
    ["eu", /^surveyed eu$/],
    ["area 51", /^it ran, and its result is withheld/],
  ] as const) {
    const started = await tasks.callTool(call("survey", region));
    const ended = started.kind === "task" ? await tasks.waitFor(started.task.taskId) : undefined;
    expect(ended?.status === "completed" && textOf(ended.result)).toMatch(shown);
    expect(await tasks.get(ended?.taskId ?? "")).toEqual(ended);
  }
  expect(await gist("survey")).toEqual(["allow", "success", "allow", "success"]);

  const stop = new AbortController();
  await expect(
    client.callTool(call("watch", "eu"), { signal: stop.signal, onprogress: () => stop.abort() }),
  ).rejects.toThrow();
  await eventually(() => expect(noted()).toContainEqual({ cancelled: "eu" }));
  await eventually(async () => expect(await gist("watch")).toEqual(["allow", "cancelled"]));

  const changed = new Promise((resolve) =>
    client.setNotificationHandler("notifications/tools/list_changed", resolve),
  );
  await client.listen({ toolsListChanged: true });
  await client.callTool(call("change", "eu"));
  await changed;
});

test("clients that share a server keep their own progress, and a retry from any connection meets its approval", async () => {
  const { listen, sessionless, approve, gist } = await withMcp(POLICY);
  const url = new URL(await listen(["--no-auth", "--hold", "0.05s", ...(await sessionless("stdio"))]));
  const options = { ...SESSIONLESS, capabilities: { elicitation: { form: {} } } };
  const connect = () => clientOf(new StreamableHTTPClientTransport(url), options);
  const [one, other] = [await connect(), await connect()];
  const heard = (client: typeof one, region: string) =>
    new Promise((resolve) => {
      client
        .callTool(call("watch", region), { onprogress: ({ message }) => resolve(message) })
        .catch(resolve);
    });
  expect(await Promise.all([heard(one, "north"), heard(other, "south")])).toEqual(["north", "south"]);

  await approve(pendingIn(await one.callTool(call("deploy", "eu"))));
  other.setRequestHandler("elicitation/create", () => ({ action: "accept", content: {} }));
  expect(textOf(await other.callTool(call("deploy", "eu")))).toBe("deployed to eu");
  expect(await gist("deploy")).toEqual(["ask", "allow", "success"]);
});

test("a server's tools are listed under either revision", async () => {
  const { own } = await withMcp({});
  const namesOf = async (command: string[]) => {
    const server = spawnServer({ command, env: [] });
    onTestFinished(() => server.close());
    return (await listTools(server)).map(({ name }) => name);
  };
  expect(await namesOf(own("paging"))).toHaveLength(7);
  expect(await namesOf(own("sessionless"))).toContain("deploy");
  await expect(namesOf(["/no/such/program"])).rejects.toThrow(/could not be started/);
});
