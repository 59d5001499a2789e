// Gateways for the benchmarks, with a real ledger that takes their receipts.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { initGateway, loadSigner } from "../src/index.js";
import { pathsIn } from "../src/ledger/paths.js";
import { initLedger } from "../src/server/index.js";
import { CLI, serve } from "./server.js";

/** From the build that users run: the loader that reads the benchmarks also names every closure, which costs time. */
export function built<Module>(path: string): Promise<Module> {
  return import(join(import.meta.dirname, "../dist", path)) as Promise<Module>;
}

export const microsecondsSince = (start: number) => (performance.now() - start) * 1000;
export const ms = (microseconds: number) => `${(microseconds / 1000).toFixed(2)} ms`;

export const cwd = mkdtempSync(join(tmpdir(), "counterfoil-bench-"));
const paths = pathsIn(join(cwd, "ledger"));
await initLedger(join(cwd, "ledger"));
const ledger = await serve(join(cwd, "ledger"));
let gateways = 0;

export async function folderWith(policy: object): Promise<string> {
  const agent = `agent-${gateways++}`;
  writeFileSync(join(cwd, `${agent}.json`), JSON.stringify(policy));
  const options = { agent, policy: join(cwd, `${agent}.json`), url: ledger.url, trust: paths.trust };
  const { publicKey: public_key } = await initGateway(join(cwd, agent), options);
  const key = { public_key, algorithm: "Ed25519", role: "gateway", name: agent } as const;
  await ledger.client.administer(
    { type: "ledger.key.v1", action: "add", ...key },
    await loadSigner(paths.adminKey),
  );
  return join(cwd, agent);
}

export async function serveGateway(dir: string) {
  const child = spawn(process.execPath, [CLI, "gateway", "serve", "--dir", dir, "--port", "0"], {
    stdio: ["ignore", "pipe", "ignore"],
  });
  await once(child.stdout, "data");
  return { agentFile: join(dir, "agent.json"), stop: async () => child.kill() && once(child, "exit") };
}

export async function cleanUp(): Promise<void> {
  await ledger.stop();
  rmSync(cwd, { recursive: true });
}
