import { dirname } from "node:path";
import { count, CounterfoilError, failureOf } from "../errors.js";
import { createFolder, gatewayPaths, readFolder } from "../gateway/folder.js";
import { GATEWAY_NOTICE_LEVELS } from "../gateway/notices.js";
import type { NextKey } from "../gateway/rotate.js";
import { replaceFile } from "../keyfile/files.js";
import { loadSigner } from "../keyfile/keys.js";
import { pathsIn } from "../ledger/paths.js";
import { describeKey } from "../receipt/keys.js";
import { registerCommand, shellWord } from "../rules/mend.js";
import { locate } from "./connect.js";
import { type ListenFlags, log, logError, logStart, readListening, untilSignal } from "./daemon.js";
import { type CommonOptions, DEFAULT_DIR, readTrust } from "./inputs.js";
import { EXIT, report, table, warn } from "./output.js";
import { askPassphrase } from "./prompt.js";

export interface FolderOptions extends CommonOptions {
  dir: string;
}

interface InitOptions extends FolderOptions, NextKey {
  agent: string;
  policy: string;
  managedPolicy?: string;
  url?: string;
  trust?: string;
  retentionDays?: number;
  protect?: string[];
}

export async function init(options: InitOptions): Promise<void> {
  const { dir, agent, trust = pathsIn(DEFAULT_DIR).trust } = options;
  const { url } = await locate({ url: options.url, trust: options.trust, dir: dirname(trust) });
  const { publicKey, companion, warnings } = await createFolder(dir, {
    ...options,
    url,
    trust,
    protectedFolders: options.protect,
  });
  report(options, { dir, agent, url, public_key: publicKey, companion_key: companion, warnings }, [
    `Created the gateway of ${agent} in ${dir}, for the ledger at ${url}`,
    "Next, the ledger's admin registers its key, and you start it:",
    `  ${registerCommand({ publicKey: gatewayPaths(dir).publicKey }, "gateway", agent)}`,
    `  counterfoil gateway serve --dir ${shellWord(dir)}`,
  ]);
  if (!options.json) warn(...warnings.map((warning) => `warning: ${warning}`));
}

interface ServeOptions extends FolderOptions, Omit<ListenFlags, "host"> {
  port: number;
  agentFile?: string;
  approverPort?: number;
  approverHost: string;
  approverUrl?: string;
  webhook?: string;
  ledger?: string;
}

export async function serve(options: ServeOptions): Promise<void> {
  const stopped = untilSignal();
  const ledger = options.ledger === undefined ? undefined : await runOwnLedger(options.ledger, options.dir);
  // The ledger outlasts the gateway, to take its last receipts.
  await serveUntil(stopped, options).finally(ledger?.close);
}

/** At the address where the gateway will look for it. */
async function runOwnLedger(dir: string, gatewayDir: string) {
  const {
    settings: { url },
    origin,
  } = await readFolder(gatewayDir);
  if (!(await readTrust(pathsIn(dir).trust)).logs.some(({ key }) => key.name === origin))
    throw new CounterfoilError("usage", `${dir} is not the ledger ${origin}, which this gateway writes to`);
  const [, port] = /^http:\/\/(?:127\.0\.0\.1|localhost):(\d+)\/?$/.exec(url) ?? [];
  if (port === undefined)
    throw new CounterfoilError(
      "usage",
      `--ledger serves on loopback, and this gateway's ledger is at ${url}; run that with "counterfoil serve"`,
    );
  return (await import("./serve.js")).runLedger(dir, { port: Number(port) });
}

async function serveUntil(stopped: Promise<void>, options: ServeOptions): Promise<void> {
  const { dir, port, approverPort = port && port + 1, agentFile = gatewayPaths(dir).agentFile } = options;
  const listening = await readListening({ ...options, port: approverPort, host: options.approverHost });
  const [{ Gateway }, { serveGateway }, { serveApprovers }] = await Promise.all([
    import("../gateway/gateway.js"),
    import("../server/agent-routes.js"),
    import("../server/approver-routes.js"),
  ]);

  const gateway = await Gateway.open(dir, {
    onNotice: (message, event) => log(GATEWAY_NOTICE_LEVELS[event], event, message),
  });
  process.on("SIGHUP", () => {
    gateway.reload().then(
      (id) => log("info", "policy_loaded", `the policy is now ${id}`),
      (error: unknown) =>
        log("error", "policy_ignored", `the old policy stays in force: ${failureOf(error).message}`),
    );
  });
  const servers = [];
  try {
    const agents = await serveGateway(gateway, { port, onError: logError });
    servers.push(agents);
    const approvers = await serveApprovers(gateway, {
      ...listening,
      publicUrl: options.approverUrl,
      webhook: options.webhook,
      onError: logError,
    });
    servers.push(approvers);
    const { url, token } = agents;
    await replaceFile(agentFile, [`${JSON.stringify({ url, token, ...gateway.offLimits })}\n`], {
      mode: 0o600,
    });

    const { policyId, folder } = gateway;
    const facts = { url, approver_url: approvers.url, agent: folder.settings.agent, policy_id: policyId };
    report(options, { ...facts, agent_file: agentFile }, [
      `Listening on ${url}`,
      ...table(
        [
          ["agent", `${facts.agent}, which needs ${agentFile}`],
          ["policy", policyId],
          [
            "approvers",
            `${approvers.url} in a browser, or counterfoil approve --url ${shellWord(approvers.url)} --key FILE`,
          ],
        ],
        "  ",
      ),
    ]);
    logStart(`gateway listening on ${url}`, facts);
    await stopped;
  } finally {
    await Promise.all(servers.map((server) => server.close()));
    await gateway.close();
  }
}

export async function rotate(options: FolderOptions & NextKey & { adminKey?: string }): Promise<void> {
  const folder = await readFolder(options.dir);
  const admin =
    options.adminKey === undefined ? undefined : await loadSigner(options.adminKey, askPassphrase);
  const { next, name, newKey, oldKey, setAside } = await (
    await import("../gateway/rotate.js")
  ).rotate(folder, admin, options);
  const shown = newKey.split("+").map(describeKey).join(" and ");
  const switched =
    setAside === 0
      ? `The gateway now signs with ${shown}, and all that the old key signed is delivered.`
      : `The gateway now signs with ${shown}. The ledger has refused ${count(setAside, "receipt")}; see "counterfoil gateway status".`;
  const lines = {
    register: [
      "A new key is ready, and the old one still signs. The ledger's admin registers it under the old one's name, and you run this again:",
      `  ${registerCommand({ publicKey: newKey }, "gateway", name)}`,
    ],
    revoke: [
      switched,
      `${setAside === 0 ? "The" : "Once those are in the log, or given up, the"} ledger's admin can revoke the old key:`,
      `  counterfoil key revoke --key ${oldKey}`,
    ],
    done: [switched, "The old key can sign no more."],
  };
  report(
    options,
    { next, name, public_key: newKey, old_public_key: oldKey, set_aside: setAside },
    lines[next],
  );
  if (next === "register") process.exitCode = EXIT.unchecked;
  else if (setAside > 0) process.exitCode = EXIT.findings;
}
