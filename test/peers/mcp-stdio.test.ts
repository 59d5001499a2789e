import type { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { expect, test } from "vitest";
import { z } from "zod";
import { run } from "../support/cli.js";
import { ALLOW_ALL } from "../support/gateway.js";
import { clientOf, eventually, pendingIn, textOf, withMcp } from "../support/mcp.js";

const ASKING = {
  permissions: { allow: ["mcp__shop"], ask: ["mcp__shop__refund"], deny: ["mcp__shop__delete_*"] },
};
const refund = (amount: number, order = "A-1") => ({ name: "refund", arguments: { order, amount } });

async function withPaging(policy: object, flags: string[] = [], env?: Record<string, string>) {
  const work = await withMcp(policy);
  const transport = await work.transportTo("stdio", [...flags, "--", ...work.own("paging")], env);
  const errors = { text: "" };
  (transport as StdioClientTransport).stderr?.on(
    "data",
    (chunk: Buffer) => (errors.text += chunk.toString()),
  );
  const calls = () =>
    work
      .noted()
      .filter(({ method }) => method === "tools/call")
      .map(({ params }) => params);
  return { ...work, client: await clientOf(transport), errors, calls };
}

test("denied tools are hidden from every page and refused, and a banner goes to standard error", async () => {
  const { client, errors, calls, gist } = await withPaging(ASKING);
  const Page = z.object({
    tools: z.array(z.object({ name: z.string() })),
    nextCursor: z.string().optional(),
  });
  const page = (cursor?: string) => client.request({ method: "tools/list", params: { cursor } }, Page);
  expect([await page(), await page("second"), await page("")]).toEqual([
    { tools: [{ name: "refund" }, { name: "counterfoil_resume" }], nextCursor: "second" },
    { tools: [], nextCursor: "" },
    { tools: [{ name: "get_order" }] },
  ]);
  for (const name of ["delete_customer", "resources.read", "prompts_get"])
    expect(textOf(await client.callTool({ name }))).toMatch(/^denied: /);
  expect([calls(), await gist()]).toEqual([[], ["deny", "deny", "deny"]]);
  expect(errors.text).toBe('Paging server is ready\n{"level":"info"}\nListening...\n');
});

test("after the hold a call is pending, and a retry or the resume tool uses its approval once", async () => {
  const { client, approve, calls, gateway } = await withPaging(ASKING, ["--hold", "0.2s"]);
  const resume = (request: string) => client.callTool({ name: "counterfoil_resume", arguments: { request } });
  const started = performance.now();
  const first = pendingIn(await client.callTool(refund(10)));
  expect(performance.now() - started).toBeGreaterThan(200);
  expect(pendingIn(await resume(first))).toBe(first);
  await approve(first);

  const second = pendingIn(await client.callTool(refund(11)));
  pendingIn(await client.callTool({ ...refund(10), _meta: { "counterfoil/conversation": "another" } }));
  expect(calls()).toEqual([]);
  expect(textOf(await client.callTool(refund(10)))).toContain("refunded");
  expect(pendingIn(await client.callTool(refund(10)))).not.toBe(first);

  await approve(second);
  expect(textOf(await resume(second))).toContain("refunded");
  for (const used of [first, second]) expect(textOf(await resume(used))).toMatch(/^denied: /);

  const foreign = await gateway.prepare({ tool: "mcp__bank__refund", args: {} });
  await approve(foreign?.request ?? "");
  expect(textOf(await resume(foreign?.request ?? ""))).toMatch(/not for a tool of this server/);
  expect(calls()).toEqual([refund(10), refund(11)]);
});

test("a held call that was cancelled does not run when it is approved", async () => {
  const { client, approve, calls, gateway, gist, noted } = await withPaging(ASKING);
  const stop = new AbortController();
  let request = "";
  const onprogress = ({ message = "" }) => {
    request = message.slice(-32);
    stop.abort();
  };
  await expect(client.callTool(refund(10), { signal: stop.signal, onprogress })).rejects.toThrow();
  await client.listTools();
  await approve(request);

  await expect(client.callTool({ name: "hang" }, { timeout: 1000 })).rejects.toThrow();
  await eventually(async () => expect(await gist("hang")).toEqual(["allow", "cancelled"]));
  expect(calls()).toMatchObject([{ name: "hang" }]);
  expect(await gateway.status(request)).toMatchObject({ status: "approved" });
  const [hung, notice] = noted().slice(-2);
  expect(notice).toMatchObject({
    method: "notifications/cancelled",
    params: { requestId: hung?.id, reason: expect.any(String) as string },
  });
});

test("facts come from the server's own tools", async () => {
  const { client, calls } = await withPaging({
    ...ALLOW_ALL,
    facts: {
      order: { tool: "mcp__shop__get_order", with: { id: "args.order" } },
      customer: { tool: "mcp__shop__get_customer" },
      motto: { tool: "mcp__shop__get_motto" },
      foreign: { tool: "mcp__bank__get_motto" },
    },
    conditions: [
      { name: "total", for: "mcp__shop__refund", require: "args.amount <= facts.order.total" },
      {
        name: "forms",
        for: "mcp__shop__refund",
        require: 'facts.customer.tier == "gold" && facts.motto == "be kind"',
      },
      { name: "foreign", for: "mcp__shop__variables", require: 'facts.foreign == "be kind"' },
    ],
  });
  expect(textOf(await client.callTool({ name: "variables" }))).toMatch(/^denied/);
  expect(calls()).toEqual([]);
  expect(textOf(await client.callTool(refund(30)))).toContain("refunded");
  expect(calls()).toContainEqual({ name: "get_order", arguments: { id: "A-1" } });
  expect(textOf(await client.callTool(refund(31)))).toMatch(/^denied: .*facts.order.total/);
  expect((await client.callTool(refund(1, "lost")))._meta).toMatchObject({
    "counterfoil/refusal": { code: "policy_error" },
  });
});

test("a server inherits a minimal environment, and what is named", async () => {
  const { client } = await withPaging(ALLOW_ALL, ["--env", "NAMED", "--env", "GIVEN=a=b"], {
    NAMED: "yes",
    SECRET: "no",
  });
  const variables: unknown = JSON.parse(textOf(await client.callTool({ name: "variables" })));
  expect(variables).toMatchObject({ NAMED: "yes", GIVEN: "a=b", PATH: process.env.PATH });
  expect(variables).not.toHaveProperty("SECRET");
});

test("with the gateway down, nothing runs and nothing is listed", async () => {
  const { client, agents, calls } = await withPaging(ALLOW_ALL);
  await agents.close();
  const result = await client.callTool(refund(1));
  expect([result.isError, textOf(result)]).toEqual([true, expect.stringMatching(/^not run: cannot reach/)]);
  await expect(client.listTools()).rejects.toThrow(/cannot reach/);
  expect(calls()).toEqual([]);
});

test("a call whose server dies ends as unknown", async () => {
  const { client, errors, gist } = await withPaging(ALLOW_ALL);
  expect(textOf(await client.callTool({ name: "die" }))).toMatch(/may or may not have run.*code 7/);
  await eventually(() => expect(errors.text).toMatch(/error: .*exited with code 7/));
  expect(await gist()).toEqual(["allow", "unknown"]);
});

test("SIGHUP ends a server that is behind a wrapper", async () => {
  const { transportTo, own } = await withMcp(ALLOW_ALL);
  const transport = await transportTo("stdio", ["--", "sh", "-c", '"$@"; true', "sh", ...own("paging")]);
  const client = await clientOf(transport);
  const server = textOf(await client.callTool({ name: "linger" }));
  const { pid } = transport as StdioClientTransport;
  if (pid) process.kill(pid, "SIGHUP");
  // The server shares the proxy's standard error, which closes when both are gone.
  await new Promise<void>((resolve) => (client.onclose = resolve));
  expect(server).toMatch(/^\d+$/);
}, 15_000);

test("over stdio neither fastify nor jose is loaded", async () => {
  const { mcp, own } = await withMcp({});
  const { code, stderr } = await run(process.execPath, [...mcp, "--", ...own("paging")], {
    env: { NODE_DEBUG: "esm" },
  });
  expect([
    code,
    ...["lru-cache", "fastify", "jose"].map((name) => stderr.includes(`node_modules/${name}/`)),
  ]).toEqual([0, true, false, false]);
});

test("options that would leave it open are refused", async () => {
  const { mcp } = await withMcp({});
  const oauth = "--port 0 --issuer https://login.example --resource https://shop.example";
  for (const [words, complaint] of [
    ["", "either the server's command"],
    ["--name a__b -- node", "single underscores"],
    ["--port 0 -- node", "needs --issuer"],
    ["--port 0 --no-auth --behind-proxy -- node", "only for loopback"],
    ["--port 0 --no-auth --scope a=b -- node", "cannot be used with"],
    ["--env UNSET -- node", "is not set"],
    ["--upstream http://a:b@127.0.0.1:1", "no user or password"],
    [`${oauth} --jwks http://a:b@127.0.0.1:1 -- node`, "no user or password"],
    [`${oauth} --jwks keys --scope mcp__bank__pay=a -- node`, "no tool of the server"],
    ["--scope a=b -- node", "need --port"],
    ["--upstream http://127.0.0.1:1 --upstream-token-env UNSET", "holds no token"],
  ] as const) {
    const { code, stdout, stderr } = await run(process.execPath, [
      ...mcp,
      ...words.split(" ").filter(Boolean),
    ]);
    expect([code, stdout, stderr]).toEqual([2, "", expect.stringContaining(complaint)]);
  }
});
