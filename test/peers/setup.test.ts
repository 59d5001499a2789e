import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { expect, onTestFinished, test } from "vitest";
import { serveGateway } from "../../src/server/index.js";
import { CLI, cliIn, ROOT, run, startIn } from "../support/cli.js";
import { ALLOW_ALL, approversOf, gistOf, withGatewayFolder } from "../support/gateway.js";
import { serveHttp } from "../support/http.js";
import { freePort } from "../support/port.js";
import { tempDir } from "../support/ledger.js";
import { addKey, at, testKey } from "../support/receipts.js";
import { until } from "../support/witness.js";
import { has, parse, workIn } from "../support/work.js";

const FILESYSTEM = join(ROOT, "node_modules/@modelcontextprotocol/server-filesystem/dist/index.js");

/** Some builds of Node load libraries from there. */
const RUNTIME = ["--allow-read", join(process.execPath, "../../lib")];

async function clientOf(args: string[], command = process.execPath) {
  const client = new Client({ name: "test", version: "1" });
  const home = tempDir();
  await client.connect(
    new StdioClientTransport({ command, args, cwd: home, env: { HOME: home }, stderr: "ignore" }),
  );
  onTestFinished(() => client.close());
  const call = async (name: string, args: Record<string, unknown>) =>
    JSON.stringify((await client.callTool({ name, arguments: args })).content);
  return { client, call };
}

async function served(policy: object | string) {
  const work = await withGatewayFolder({}, typeof policy === "string" ? { policy } : {});
  if (typeof policy === "object") work.setPolicy(policy);
  const gateway = await work.open();
  const server = await serveGateway(gateway, { port: 0 });
  onTestFinished(() => server.close());
  const agentFile = join(tempDir(), "agent.json");
  writeFileSync(agentFile, JSON.stringify({ ...server, ...gateway.offLimits }));
  return { ...work, gateway, proxy: [CLI, "mcp", "--gateway", agentFile] };
}

test("what setup prints takes a real server from nothing to an approved, audited call", async () => {
  const { cwd, read, save } = workIn();
  mkdirSync(join(cwd, "files"));
  const cli = cliIn(cwd, { env: { COUNTERFOIL_PASSPHRASE: "correct horse", HOME: cwd } });
  const setUp =
    (...command: string[]) =>
    async () =>
      cli(`setup --json --name files --ledger-port ${await freePort()} --`, ...command);
  expect([await setUp("no-such-server")(), readdirSync(cwd)]).toMatchObject([
    { code: 2, stdout: has("could not be started") },
    ["files"],
  ]);

  const printed = parse((await setUp(process.execPath, FILESYSTEM, "./files")()).stdout);
  const { configuration, start, approve } = printed as {
    configuration: { mcpServers: { files: { command: string; args: string[] } } };
    start: string;
    approve: string;
  };
  expect([printed.tools, read("approver.key")]).toEqual([
    expect.arrayContaining(["mcp__files__write_file"]),
    has("ENCRYPTED"),
  ]);
  expect(await setUp("anything")()).toMatchObject({ code: 2, stdout: has("replaces nothing") });
  const line = "    - mcp__files__read_text_file\n";
  save("policy.yaml", read("policy.yaml").replace(line, "").replace("allow:\n", `allow:\n${line}`));
  expect((await cli("policy check --strict --dir gateway")).code).toBe(0);

  await cli("init --dir other");
  expect((await cli("gateway serve --ledger other")).stderr).toContain("is not the ledger");
  expect(
    (await cli("policy explain --dir gateway --tool Read --args", '{"file_path":"approver.key"}')).stdout,
  ).toContain("protected");
  const { banner, stop } = await startIn(cwd, [
    process.execPath,
    CLI,
    ...start.split(" ").slice(1),
    "--port",
    "0",
    "--json",
  ]);
  const { command, args } = configuration.mcpServers.files;
  const { call } = await clientOf(args, command);
  const path = join(cwd, "files/note.txt");
  const writing = call("write_file", { path, content: "approved" });
  const approving = approve
    .replace("counterfoil ", "")
    .replace(/http:\S+/, String(parse(banner).approver_url));
  const { id } = await until(async () =>
    at(parse((await cli(`${approving} --json`)).stdout).items as { id: string }[], 0),
  );
  expect(existsSync(path)).toBe(false);
  await cli(`${approving} ${id} --yes`);
  expect([await writing, await call("read_text_file", { path })]).toEqual([
    has("Successfully"),
    has("approved"),
  ]);
  await until(async () =>
    expect((await cli("audit")).stdout).toMatch(
      /SOUND.*approver +files-agent +mcp__files__write_file +\S+ +\S+ +\d+/s,
    ),
  );
  expect(await stop()).toBe(0);
  expect(parse((await cli("gateway status --json")).stdout)).toMatchObject({ receipts: 6, undelivered: 0 });
});

test("the property agency runs behind the proxy, with no code of the user's", async () => {
  const {
    proxy,
    gateway,
    client: ledger,
    admin,
    journal,
  } = await served(join(ROOT, "examples/agency/policy-mcp.yaml"));
  const broker = testKey("broker");
  await ledger.administer(addKey(broker, { role: "approver" }), admin);
  const { client, call } = await clientOf([
    ...proxy,
    "--name",
    "agency",
    "--",
    process.execPath,
    join(ROOT, "examples/agency/server.js"),
  ]);
  expect((await client.listTools()).tools.map(({ name }) => name)).not.toContain("get_owner_details");

  const answers = [];
  for (const [n, listing] of [
    [1, "AP-202"],
    [1, "XX-000"],
    [1, "AP-101"],
    [1, "CA-303"],
    [2, "CA-303"],
  ])
    answers.push(
      await call("prebook_visit", { contact: `+551190000000${n}`, listing, status: "disponível" }),
    );
  answers.push(await call("get_owner_details", {}));
  expect(answers).toEqual([
    has("not available"),
    has("could not be evaluated"),
    has(/visit.{2}:1/),
    has("already has"),
    has(/visit.{2}:2/),
    has("denied"),
  ]);

  const desk = await approversOf(gateway);
  const sending = call("send_registration_form", { to: "tenant@example.com" });
  const shown = await desk.as(broker).show(await until(async () => at(await desk.as(broker).list(), 0).id));
  await desk.as(broker).approve(shown);
  expect([shown.text, await sending]).toEqual([has("tenant@example.com"), has("sent_to")]);
  expect(gistOf(await journal()).join(" ")).toBe(
    "deny deny allow success deny allow success deny ask approval allow success",
  );
});

test("a sandboxed server reaches only the files that are named", async () => {
  const { proxy } = await served(ALLOW_ALL);
  const root = tempDir();
  const [readable = "", writable = "", hidden = ""] = ["readable", "writable", "hidden"].map((name) => {
    mkdirSync(join(root, name));
    writeFileSync(join(root, name, "note"), "the note");
    return join(root, name, "note");
  });
  const confinement = [
    ...RUNTIME,
    "--allow-read",
    join(ROOT, "node_modules"),
    "--allow-read",
    join(readable, ".."),
    "--allow-write",
    join(writable, ".."),
  ];
  const { call } = await clientOf([
    ...proxy,
    "--name",
    "files",
    "--sandbox",
    ...confinement,
    "--",
    process.execPath,
    FILESYSTEM,
    root,
  ]);
  expect(
    await Promise.all([readable, writable, hidden].map((path) => call("read_text_file", { path }))),
  ).toEqual([has("the note"), has("the note"), has(/ENOENT|does not exist/)]);
  for (const path of [readable, writable, hidden]) await call("write_file", { path, content: "changed" });
  expect([readable, writable, hidden].map((path) => readFileSync(path, "utf8"))).toEqual([
    "the note",
    "changed",
    "the note",
  ]);
});

test("a sandbox has a network only if it is given one, and a server never starts without its sandbox", async () => {
  const { proxy, cwd, folder } = await served(ALLOW_ALL);
  const url = await serveHttp((_, response) => response.end());
  const script = `fetch("${url}").then(() => console.error("reached"), () => console.error("cut off"))`;
  const starting = (flags: string[], env = {}) =>
    run(
      process.execPath,
      [...proxy, "--name", "s", ...RUNTIME, ...flags, "--", process.execPath, "-e", script],
      {
        cwd,
        env,
      },
    );
  expect([(await starting(["--sandbox"])).stderr, (await starting(["--allow-network"])).stderr]).toEqual([
    has("cut off"),
    has("reached"),
  ]);

  const broken = tempDir();
  writeFileSync(join(broken, "bwrap"), "#!/bin/sh\necho no user namespaces >&2\nexit 1\n", { mode: 0o755 });
  for (const [flags, env, cause] of [
    [["--sandbox"], { PATH: tempDir() }, "bubblewrap"],
    [["--sandbox"], { PATH: broken }, "no user namespaces"],
    [["--allow-read", "."], {}, "is the gateway's"],
    [["--allow-read", join(folder, "secrets")], {}, "is the gateway's"],
    [["--allow-read", "ledger"], {}, "is the gateway's"],
    [["--allow-write", "policy.json"], {}, "is the gateway's"],
    [["--allow-write", "nowhere"], {}, "there is no nowhere"],
  ] as const) {
    const { code, stderr } = await starting([...flags], env);
    expect([code, stderr, /reached|cut off/.test(stderr)]).toEqual([2, has(cause), false]);
  }
});

test("a sandbox hides a gateway that lies among the system's own folders", async () => {
  const { proxy, cwd, save, read } = await served(ALLOW_ALL);
  const { url, token } = parse(readFileSync(at(proxy, 3), "utf8"));
  save(
    "agent.json",
    JSON.stringify({ url, token, protected_folders: ["/usr/src/gateway", "/usr/src/ledger"] }),
  );
  const peek =
    "cat /usr/src/policy.json /usr/src/agent.json /usr/src/gateway/secrets/* /usr/src/ledger/secrets/* >&2";
  const moved = ["--dev-bind", "/", "/", "--bind", cwd, "/usr/src", process.execPath, CLI];
  const { stderr } = await run("bwrap", [
    ...moved,
    ..."mcp --gateway /usr/src/agent.json --name s --sandbox -- sh -c".split(" "),
    peek,
  ]);
  expect([stderr, /PRIVATE KEY|cf[ar]_/.test(stderr)]).toEqual([has(read("policy.json")), false]);
});
