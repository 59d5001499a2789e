import { once } from "node:events";
import { get, type IncomingMessage } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { ClientCredentialsProvider, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { exportJWK, generateKeyPair, type JWTPayload, SignJWT, UnsecuredJWT } from "jose";
import { expect, test } from "vitest";
import { ALLOW_ALL } from "../support/gateway.js";
import { serveHttp } from "../support/http.js";
import { freePort } from "../support/port.js";
import { clientOf, eventually, pendingIn, SESSIONLESS, textOf, withMcp } from "../support/mcp.js";

const [ISSUER, RESOURCE] = ["https://login.example", "https://shop.example/mcp"];
const METADATA = "/.well-known/oauth-protected-resource/mcp";
const INITIALIZE = { method: "initialize", params: { protocolVersion: "2025-11-25" } };
const { publicKey, privateKey } = await generateKeyPair("ES256");
const jwks = JSON.stringify({ keys: [await exportJWK(publicKey)] });

const claims = () => ({
  iss: ISSUER,
  aud: RESOURCE,
  sub: "ann",
  scope: "shop",
  exp: Math.floor(Date.now() / 1000) + 600,
});
const tokenOf = (more: JWTPayload = {}, key = privateKey) =>
  new SignJWT({ ...claims(), ...more }).setProtectedHeader({ alg: "ES256" }).sign(key);
const bearer = async (more?: JWTPayload) => ({ authorization: `Bearer ${await tokenOf(more)}` });

async function withOAuth(policy: object) {
  const work = await withMcp(policy);
  work.save("jwks.json", jwks);
  const oauth = [
    "--issuer",
    ISSUER,
    "--resource",
    RESOURCE,
    "--jwks",
    join(work.cwd, "jwks.json"),
    "--scope",
    "*=shop",
  ];
  return {
    ...work,
    start: (args: string[], env?: NodeJS.ProcessEnv) =>
      work.listen([...oauth, "--hold", "0.05s", ...args], env),
  };
}

function post(url: string, message: object, headers: Record<string, string> = {}): Promise<Response> {
  return fetch(url, { method: "POST", headers, body: JSON.stringify({ jsonrpc: "2.0", id: 1, ...message }) });
}

/** A sessionless request, with the headers that repeat it. */
function sessionless(
  url: string,
  method: string,
  params: Record<string, unknown>,
  headers: Record<string, string>,
) {
  const _meta = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {
      elicitation: { form: {} },
      extensions: { "io.modelcontextprotocol/tasks": {} },
    },
  };
  const mirrors = {
    "mcp-protocol-version": "2026-07-28",
    "mcp-method": method,
    "mcp-name": String(params.name ?? params.taskId),
  };
  return post(url, { method, params: { ...params, _meta } }, { ...mirrors, ...headers });
}

const resultOf = async (reply: Promise<Response>) =>
  ((await (await reply).json()) as { result: Record<string, unknown> }).result;

test("only an unexpired token of the issuer's, for this resource, is taken", async () => {
  const { start, own, noted } = await withOAuth(ALLOW_ALL);
  const url = await start(["--scope", "refund=pay", "--", ...own("paging")]);
  expect(await (await fetch(new URL(METADATA, url))).json()).toMatchObject({
    resource: RESOURCE,
    authorization_servers: [ISSUER],
    scopes_supported: ["shop", "pay"],
  });
  const challengeOf = ({ status, headers }: Response) => [status, headers.get("www-authenticate")];
  const where = `resource_metadata="https://shop.example${METADATA}", scope="shop"`;
  expect(challengeOf(await post(url, INITIALIZE))).toEqual([401, `Bearer ${where}`]);

  const faults = [
    { iss: "https://other.example" },
    { aud: "https://other.example/mcp" },
    { exp: 1 },
    { exp: undefined },
    { sub: undefined },
  ];
  for (const token of [
    ...(await Promise.all(faults.map((fault) => tokenOf(fault)))),
    await tokenOf({}, (await generateKeyPair("ES256")).privateKey),
    await new SignJWT(claims()).setProtectedHeader({ alg: "HS256" }).sign(Buffer.from(jwks)),
    new UnsecuredJWT(claims()).encode(),
    "opaque",
  ]) {
    const reply = await post(url, INITIALIZE, { authorization: `Bearer ${token}` });
    expect(challengeOf(reply)).toEqual([401, `Bearer error="invalid_token", ${where}`]);
  }
  expect((await post(url, INITIALIZE, { ...(await bearer()), origin: "https://page.example" })).status).toBe(
    403,
  );
  const statusAs = async (host: string) =>
    (
      (await once(get(new URL(METADATA, url), { headers: { host }, agent: false }), "response")) as [
        IncomingMessage,
      ]
    )[0].resume().statusCode;
  expect([await statusAs("rebound.example"), await statusAs("shop.example")]).toEqual([403, 200]);
  expect(noted()).toEqual([]);
  expect((await post(url, INITIALIZE, await bearer())).status).toBe(200);
});

test("a session is its subject's alone, and the resume tool needs the scope of what it runs", async () => {
  const { start, own, approve, journal } = await withOAuth({ permissions: { ask: ["mcp__shop"] } });
  const url = await start(["--scope", "ref*=pay", "--", ...own("paging")]);
  const [ann, payingAnn, ben] = [
    await bearer(),
    await bearer({ scope: "shop pay" }),
    await bearer({ sub: "ben", scope: "shop pay" }),
  ];
  const open = async (who: typeof ann) => ({
    "mcp-session-id": (await post(url, INITIALIZE, who)).headers.get("mcp-session-id") ?? "",
  });
  const session = await open(ann);
  const call = (name: string, args: object, who: typeof ann, where = session) =>
    post(url, { method: "tools/call", params: { name, arguments: args } }, { ...who, ...where });

  const lacking = await call("refund", {}, ann);
  expect([lacking.status, lacking.headers.get("www-authenticate")]).toEqual([
    403,
    expect.stringMatching(/"insufficient_scope".* scope="shop pay"$/),
  ]);
  const request = pendingIn(await resultOf(call("refund", {}, payingAnn)));
  await approve(request);
  expect((await call("counterfoil_resume", { request }, ann)).status).toBe(403);
  expect((await call("counterfoil_resume", { request }, ben)).status).toBe(404);
  expect(textOf(await resultOf(call("counterfoil_resume", { request }, ben, await open(ben))))).toMatch(
    /^denied/,
  );
  expect(textOf(await resultOf(call("counterfoil_resume", { request }, payingAnn)))).toContain("refunded");
  expect((await journal()).at(-1)).toMatchObject({ outcome: "success", subject: "ann" });

  // This token has two seconds left, with the tolerance for clocks, and its stream ends with it.
  const expiring = await bearer({ exp: Math.ceil(Date.now() / 1000) - 3 });
  const stream = await fetch(url, { headers: { ...expiring, ...session } });
  expect([stream.status, await stream.text()]).toEqual([200, expect.stringMatching(/^:/)]);

  const end = async (who: typeof ann) =>
    (await fetch(url, { method: "DELETE", headers: { ...who, ...session } })).status;
  expect([await end(ben), await end(ann), await end(ann)]).toEqual([404, 204, 404]);
});

test("without sessions, tasks and continuations are their subject's, and the server sees only its own token", async () => {
  const work = await withOAuth(ALLOW_ALL);
  const url = await work.start([...(await work.sessionless("http")), "--upstream-token-env", "SHOP_TOKEN"], {
    SHOP_TOKEN: "the-servers-own",
  });
  const [ann, ben] = [await bearer(), await bearer({ sub: "ben" })];
  const call = (name: string, headers: Record<string, string>, more = {}) =>
    sessionless(url, "tools/call", { name, arguments: { region: "eu" }, ...more }, headers);

  const { taskId } = await resultOf(call("survey", { ...ann, cookie: "a=b", "mcp-param-region": "us" }));
  expect(await resultOf(sessionless(url, "tasks/get", { taskId }, ann))).toMatchObject({ taskId });
  expect(await (await sessionless(url, "tasks/get", { taskId }, ben)).json()).toMatchObject({
    error: { code: -32602 },
  });

  const { requestState } = await resultOf(call("deploy", ann));
  const next = { requestState, inputResponses: { sure: { action: "accept", content: {} } } };
  expect(textOf(await resultOf(call("deploy", ben, next)))).toMatch(/^denied/);
  expect(textOf(await resultOf(call("deploy", ann, next)))).toBe("deployed to eu");

  const mismatched = await call("erase", { ...ann, "mcp-name": "locate" });
  expect([mismatched.status, await mismatched.json()]).toMatchObject([
    400,
    { id: 1, error: { code: -32020 } },
  ]);

  const seen = work.noted().flatMap(({ headers }) => (headers ? [headers as Record<string, string>] : []));
  expect(new Set(seen.map(({ authorization }) => authorization))).toEqual(
    new Set(["Bearer the-servers-own"]),
  );
  expect(JSON.stringify(seen)).not.toMatch(/eyJ|cookie|"us"/);
});

test("a held call does not run once its client has dropped the stream", async () => {
  const { listen, own, approve, gateway, noted } = await withMcp({ permissions: { ask: ["mcp__shop"] } });
  const url = await listen(["--no-auth", "--", ...own("paging")]);
  const session = { "mcp-session-id": (await post(url, INITIALIZE)).headers.get("mcp-session-id") ?? "" };
  const held = await post(
    url,
    { method: "tools/call", params: { name: "refund", _meta: { progressToken: 1 } } },
    session,
  );
  let said = "";
  for await (const chunk of held.body?.pipeThrough(new TextDecoderStream()) ?? [])
    if ((said += chunk).includes("}}")) break;
  const request = /[0-9a-f]{32}/.exec(said)?.[0] ?? "";
  // Its id is free again once the proxy has let go of it.
  await eventually(async () =>
    expect(await resultOf(post(url, { method: "tools/list" }, session))).toHaveProperty("tools"),
  );
  await approve(request);
  expect(await gateway.status(request)).toMatchObject({ status: "approved" });
  expect(noted().map(({ method }) => method)).toEqual(["initialize", "tools/list"]);
});

test("a subject that leaves sessions open loses its oldest, and nobody else's", async () => {
  const { start } = await withOAuth(ALLOW_ALL);
  const upstream = await serveHttp(async (request, response) => {
    const { id } = JSON.parse(await text(request)) as { id: number };
    response.end(JSON.stringify({ jsonrpc: "2.0", id, result: {} }));
  });
  const url = await start(["--upstream", upstream]);
  const sessions = [];
  for (const sub of ["ben", ...Array<string>(17).fill("ann")]) {
    const who = await bearer({ sub });
    sessions.push({
      ...who,
      "mcp-session-id": (await post(url, INITIALIZE, who)).headers.get("mcp-session-id") ?? "",
    });
  }
  const pinged = await Promise.all(
    sessions.slice(0, 3).map((headers) => post(url, { method: "ping" }, headers)),
  );
  expect(pinged.map(({ status }) => status)).toEqual([200, 404, 200]);
});

test("the official client finds the issuer, and steps up to the scope that a tool needs", async () => {
  const work = await withMcp(ALLOW_ALL);
  const granted: (string | null)[] = [];
  const issuer: string = await serveHttp(async (request, response) => {
    response.setHeader("content-type", "application/json");
    if (request.url === "/jwks") return response.end(jwks);
    const endpoints = { authorization_endpoint: `${issuer}/authorize`, token_endpoint: `${issuer}/token` };
    if (request.url !== "/token")
      return response.end(JSON.stringify({ issuer, ...endpoints, response_types_supported: ["code"] }));
    const form = new URLSearchParams(await text(request));
    const scope = form.get("scope");
    granted.push(scope);
    const access_token = await tokenOf({ iss: issuer, aud: form.get("resource") ?? "", scope });
    return response.end(JSON.stringify({ access_token, token_type: "Bearer", scope }));
  });
  const port = await freePort();
  const oauth = `--port ${port} --issuer ${issuer} --resource http://127.0.0.1:${port}/mcp --jwks ${issuer}/jwks --scope *=shop --scope erase=admin`;
  const url = await work.listen([...oauth.split(" "), ...(await work.sessionless("stdio"))]);

  const authProvider = new ClientCredentialsProvider({
    clientId: "agent",
    clientSecret: "test",
    expectedIssuer: issuer,
  });
  const client = await clientOf(
    new StreamableHTTPClientTransport(new URL(url), { authProvider }),
    SESSIONLESS,
  );
  expect(textOf(await client.callTool({ name: "locate", arguments: { region: "eu" } }))).toBe("in eu");
  expect(textOf(await client.callTool({ name: "erase", arguments: { region: "eu" } }))).toBe("erased");
  expect(granted).toEqual(["shop", "shop admin"]);
});

test("a scope is matched as the policy names tools, and guards every request", async () => {
  const work = await withOAuth(ALLOW_ALL);
  const scopes = ["mcp__shop__survey=admin", "pay_out=admin", "get.*=admin"].flatMap((each) => [
    "--scope",
    each,
  ]);
  const url = await work.start([...scopes, ...(await work.sessionless("stdio"))]);
  const [none, narrow, wide] = [
    await bearer({ scope: "" }),
    await bearer(),
    await bearer({ scope: "shop admin" }),
  ];
  const call = (name: string, who: typeof none) =>
    sessionless(url, "tools/call", { name, arguments: { region: "eu" } }, who);
  for (const name of ["survey", "pay.out", "get_order"]) expect((await call(name, narrow)).status).toBe(403);
  const { taskId } = await resultOf(call("survey", wide));
  const replies = [
    await post(url, INITIALIZE, none),
    await sessionless(url, "tools/list", {}, none),
    await sessionless(url, "tasks/get", { taskId }, narrow),
    await sessionless(url, "tasks/get", { taskId }, wide),
  ];
  expect(replies.map(({ status }) => status)).toEqual([403, 403, 403, 200]);
});

test("in a session too, a header must agree with the body", async () => {
  const { listen, own } = await withMcp(ALLOW_ALL);
  const url = await listen(["--no-auth", "--", ...own("paging")]);
  const session = { "mcp-session-id": (await post(url, INITIALIZE)).headers.get("mcp-session-id") ?? "" };
  const call = { method: "tools/call", params: { name: "get_motto" } };
  for (const [name, value, status] of [
    ["mcp-method", "ping", 400],
    ["mcp-name", "refund", 400],
    ["mcp-protocol-version", "junk", 400],
    ["mcp-method", "tools/call", 200],
  ] as const)
    expect((await post(url, call, { ...session, [name]: value })).status).toBe(status);
});
