import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import * as v from "valibot";
import { ControlHeadReply } from "../src/client/api.js";
import { keyOf, LedgerClient, loadSigner, registrationOf } from "../src/index.js";
import { pathsIn } from "../src/ledger/paths.js";
import { signControl } from "../src/receipt/sign.js";
import { drive } from "./load.js";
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
      const { origin } = await client.treeHead();
      let head = v.parse(ControlHeadReply, await (await fetch(`${url}/v1/control/head`)).json());
      const leaves = [];
      for (const { agent: name, signer } of gateways.all) {
        const change = { ...registrationOf(keyOf(signer)), role: "gateway", name } as const;
        const { leaf, hash } = await signControl(change, origin, head, admin);
        head = { origin, sequence: head.sequence + 1, receipt_hash: hash };
        leaves.push(leaf);
      }
      await Promise.all(leaves.map((leaf) => client.appendLeaf(leaf)));
    },
    /** Throws unless the requests log that many receipts: a batch is answered with 200 even if they are refused. */
    async log(requests: Buffer[], count: number, connections = 16, perSecond?: number) {
      const before = await client.treeHead();
      const timing = await drive(url, requests, connections, perSecond);
      const logged = (await client.treeHead()).size - before.size;
      if (logged !== count) throw new Error(`${logged} of ${count} receipts were logged`);
      return timing;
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

export function bytesOnDisk(dir: string): number {
  const { data } = pathsIn(dir);
  return readdirSync(data).reduce((sum, file) => sum + statSync(join(data, file)).size, 0);
}
