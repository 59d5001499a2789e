import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { keyOf, LedgerClient, loadSigner, registrationOf } from "../src/index.js";
import { pathsIn } from "../src/ledger/paths.js";
import type { Gateways } from "./workload.js";

export const CLI = join(import.meta.dirname, "../dist/cli/main.cjs");

/** A quorum of 2 of 3 real witnesses, of which one is frozen and never answers. Returns what ends them. */
export async function addWitnesses(dir: string): Promise<() => void> {
  const children: ChildProcess[] = [];
  for (const name of ["w1", "w2", "frozen"]) {
    const words = ["witness", "--dir", join(dir, "..", name), "--log", pathsIn(dir).trust, "--name", name];
    const { child, banner } = await launch(words);
    execFileSync(process.execPath, [
      CLI,
      "trust",
      "add-witness",
      banner.verifier_key,
      banner.url,
      "--dir",
      dir,
    ]);
    if (name === "frozen") child.kill("SIGSTOP");
    children.push(child);
  }
  return () => children.forEach((child) => child.kill("SIGKILL"));
}

async function launch(words: string[]) {
  const child = spawn(process.execPath, [CLI, ...words, "--port", "0", "--json"], {
    stdio: ["ignore", "pipe", "ignore"],
  });
  const [banner] = (await once(child.stdout, "data")) as [Buffer];
  return { child, banner: JSON.parse(banner.toString()) as Record<"url" | "verifier_key", string> };
}

/** A real `counterfoil serve` with default settings. */
export async function serve(dir: string, ...flags: string[]) {
  const { child, banner } = await launch(["serve", "--dir", dir, ...flags]);
  const { url } = banner;
  const client = new LedgerClient({ url, trust: readFileSync(pathsIn(dir).trust, "utf8") });
  return {
    url,
    client,
    pid: child.pid,
    async register(gateways: Gateways) {
      const admin = await loadSigner(pathsIn(dir).adminKey);
      for (const { agent: name, signer } of gateways.all)
        await client.administer({ ...registrationOf(keyOf(signer)), role: "gateway", name }, admin);
    },
    async stop() {
      if (child.kill()) await once(child, "exit");
    },
  };
}

/** Resident memory, without the files that LevelDB maps and the system can drop. Linux only; 0 elsewhere. */
export function megabytesOf(pid: number | undefined): number {
  const status = existsSync(`/proc/${pid}/status`) ? readFileSync(`/proc/${pid}/status`, "utf8") : "";
  return Math.round(Number(/RssAnon:\s*(\d+)/.exec(status)?.[1] ?? 0) / 1024);
}
