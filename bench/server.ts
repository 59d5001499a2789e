import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { LedgerClient, loadSigner } from "../src/index.js";
import { pathsIn } from "../src/ledger/paths.js";
import type { Gateways } from "./workload.js";

export const CLI = join(import.meta.dirname, "../dist/cli/main.js");

/** A real `counterfoil serve` with default settings. */
export async function serve(dir: string) {
  const child = spawn(process.execPath, [CLI, "serve", "--dir", dir, "--port", "0", "--json"], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  const [banner] = (await once(child.stdout, "data")) as [Buffer];
  const { url } = JSON.parse(banner.toString()) as { url: string };
  const client = new LedgerClient({ url, trust: readFileSync(pathsIn(dir).trust, "utf8") });
  return {
    url,
    client,
    pid: child.pid,
    async register(gateways: Gateways) {
      const admin = await loadSigner(pathsIn(dir).adminKey);
      for (const { agent: name, signer } of gateways.all) {
        const public_key = Buffer.from(signer.publicKey).toString("base64url");
        const key = { public_key, algorithm: "Ed25519", role: "gateway", name } as const;
        await client.administer({ type: "ledger.key.v1", action: "add", ...key }, admin);
      }
    },
    async stop() {
      child.kill();
      await once(child, "exit");
    },
  };
}
