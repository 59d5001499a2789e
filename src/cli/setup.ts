import { existsSync } from "node:fs";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { isAbsolute, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { stringify } from "yaml";
import { qualified } from "../adapters/mcp/names.js";
import { spawnServer } from "../adapters/mcp/spawn.js";
import { listTools } from "../adapters/mcp/tools.js";
import { LedgerClient } from "../client/client.js";
import { base64url } from "../crypto/bytes.js";
import { count, CounterfoilError } from "../errors.js";
import { createFolder, gatewayPaths } from "../gateway/folder.js";
import { createFile } from "../keyfile/files.js";
import { createKeyFile, loadSigner } from "../keyfile/keys.js";
import { initLedger } from "../ledger/folder.js";
import { pathsIn } from "../ledger/paths.js";
import { plainName } from "../permissions/index.js";
import { Name, type Role } from "../receipt/control.js";
import { shaped } from "../receipt/shape.js";
import { shellWord } from "../rules/mend.js";
import { AGENT_PORT } from "../client/gateway-api.js";
import type { CommonOptions } from "./inputs.js";
import { report, warn } from "./output.js";
import { askPassphrase } from "./prompt.js";
import { runLedger } from "./serve.js";

interface SetupOptions extends CommonOptions {
  dir: string;
  name: string;
  approver: string;
  env?: string[];
  ledgerPort: number;
}

export async function setup(command: string[], options: SetupOptions): Promise<void> {
  const { dir, name, approver, env = [] } = options;
  const made = {
    ledger: join(dir, "ledger"),
    gateway: join(dir, "gateway"),
    policy: join(dir, "policy.yaml"),
    key: join(dir, "approver.key"),
  };
  const taken = Object.values(made).find((path) => existsSync(path));
  if (taken !== undefined)
    throw new CounterfoilError(
      "bad_folder",
      `${taken} already exists, and setup replaces nothing; use another --dir, or if an earlier setup was cut short, remove ${Object.values(made).join(", ")}`,
    );
  if (options.ledgerPort === 0)
    throw new CounterfoilError("usage", "--ledger-port must be fixed, since the gateway keeps it");
  const agent = `${name}-agent`;
  if (shaped(Name, approver, "--approver", "usage") === "admin" || approver === agent)
    throw new CounterfoilError("usage", `--approver: the name ${approver} is taken`);

  // Whatever is likely to fail comes before anything is created.
  const server = spawnServer({ command, env });
  // The server has a process group of its own, which Ctrl-C does not reach.
  const stop = () => void server.close();
  process.once("SIGINT", stop);
  const listed = await listTools(server).finally(() => (process.off("SIGINT", stop), server.close()));
  const tools = listed.map((tool) => qualified(name, plainName(tool.name)));
  const passphrase = await askPassphrase({ twice: true, prompt: "A new passphrase for the approver's key" });

  await mkdir(dir, { recursive: true });
  await createFile(made.policy, policyFor(tools, approver), 0o644);
  await initLedger(made.ledger);
  const [url, { trust, url: urlFile }] = [`http://127.0.0.1:${options.ledgerPort}`, pathsIn(made.ledger)];
  const { publicKey } = await createFolder(made.gateway, {
    agent,
    policy: made.policy,
    url,
    trust,
    protectedFolders: [made.key],
  });
  const approverKey = base64url.encode((await createKeyFile(made.key, passphrase)).publicKey);
  await register(made.ledger, [
    ["gateway", agent, publicKey],
    ["approver", approver, approverKey],
  ]);
  await writeFile(urlFile, `${url}\n`);

  // A client starts its servers in a folder and with a PATH of its own.
  const proxy = [
    fileURLToPath(new URL("main.cjs", import.meta.url)),
    "mcp",
    "--gateway",
    resolve(gatewayPaths(made.gateway).agentFile),
    "--name",
    name,
  ];
  const args = [...proxy, ...env.flatMap((each) => ["--env", each]), "--", ...command.map(anchored)];
  const unvalued = env.filter((each) => !each.includes("=")).map((each) => [each, "FILL THIS IN"] as const);
  const configuration = {
    mcpServers: {
      [name]: {
        command: process.execPath,
        args,
        env: unvalued.length > 0 ? Object.fromEntries(unvalued) : undefined,
      },
    },
  };
  const start = `counterfoil gateway serve --dir ${shellWord(made.gateway)} --ledger ${shellWord(made.ledger)}`;
  const approve = `counterfoil approve --url http://127.0.0.1:${AGENT_PORT + 1} --key ${shellWord(made.key)}`;
  report(options, { tools, policy: made.policy, configuration, start, approve }, [
    `The server has ${count(tools.length, "tool")}, and ${made.policy} asks for approval of each.`,
    "",
    "1. Run the ledger and the gateway:",
    `  ${start}`,
    "2. Give your MCP client this configuration, in place of the server's own:",
    ...JSON.stringify(configuration, null, 2)
      .split("\n")
      .map((line) => `  ${line}`),
    "3. Answer requests, here or wherever you move the approver's key:",
    `  ${approve}`,
  ]);
  for (const word of command.slice(1).filter((each) => existsSync(each) && !isAbsolute(anchored(each))))
    warn(`warning: if ${word} means the path here, write ${resolve(word)} in the configuration`);
}

/** A word that is plainly a path from here, made absolute. */
function anchored(word: string): string {
  return /^\.\.?(\/|$)|^[^-@/][^:]*\/|\.\w+$/.test(word) && existsSync(word) ? resolve(word) : word;
}

function policyFor(tools: readonly string[], approver: string): string {
  const policy = {
    permissions: { allow: null, ask: tools, deny: null },
    approvals: [{ for: "*", by: [approver] }],
  };
  return `# Move a tool's line under "allow" or "deny", then restart the gateway. What is not listed asks.\n${stringify(policy, { nullStr: "" })}`;
}

async function register(
  dir: string,
  keys: readonly (readonly [Role, name: string, publicKey: string])[],
): Promise<void> {
  const paths = pathsIn(dir);
  const admin = await loadSigner(paths.adminKey);
  const trust = await readFile(paths.trust, "utf8");
  const { url, close } = await runLedger(dir, { port: 0 });
  try {
    const client = new LedgerClient({ url, trust });
    for (const [role, name, public_key] of keys)
      await client.administer(
        { type: "ledger.key.v1", action: "add", algorithm: "Ed25519", role, name, public_key },
        admin,
      );
  } finally {
    await close();
  }
}
