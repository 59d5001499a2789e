import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { createHash, generateKeyPairSync, sign } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdtempSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { freePort } from "../test/support/port.js";
import { request } from "./load.js";
import type { Gateways } from "./workload.js";

const TOOLS = join(import.meta.dirname, "../.tools/bin");
const REKOR = "github.com/sigstore/rekor-tiles/v2/cmd/rekor-server/posix@v2.3.0";

export interface Peer {
  url: string;
  stop(): Promise<void>;
}

/** It needs Go. */
export function buildPeers(): void {
  const go = (...words: string[]) =>
    execFileSync("go", words, { env: { ...process.env, GOBIN: TOOLS }, stdio: "inherit" });
  go("-C", join(import.meta.dirname, "tessera"), "build", "-o", join(TOOLS, "tessera-peer"), ".");
  if (existsSync(join(TOOLS, "rekor-server"))) return;
  go("install", REKOR);
  renameSync(join(TOOLS, "posix"), join(TOOLS, "rekor-server"));
}

const stopper = (child: ChildProcess) => async () => {
  if (child.kill("SIGKILL")) await once(child, "exit");
};

/** With its garbage collector set to trade memory for time. */
const ENV = { GOGC: "400" };

export async function startTessera(scratch: string, gateways: Gateways, flags: string[]): Promise<Peer> {
  const keys = gateways.all.map(({ signer }) => Buffer.from(signer.publicKey).toString("base64url"));
  const words = [`-dir=${mkdtempSync(join(scratch, "tessera-"))}`, `-keys=${keys.join()}`, ...flags];
  const child = spawn(join(TOOLS, "tessera-peer"), words, { env: ENV, stdio: ["ignore", "pipe", "ignore"] });
  const [banner] = (await once(child.stdout, "data")) as [Buffer];
  return { url: banner.toString().trim(), stop: stopper(child) };
}

export async function startRekor(scratch: string): Promise<Peer> {
  const dir = mkdtempSync(join(scratch, "rekor-"));
  writeFileSync(
    join(dir, "key"),
    generateKeyPairSync("ed25519").privateKey.export({ format: "pem", type: "pkcs8" }),
  );
  const port = await freePort();
  const words = [
    ...[
      "serve",
      "--hostname=bench.example",
      "--signer-filepath=key",
      "--storage-dir=log",
      "--log-level=error",
    ],
    ...[`--http-port=${port}`, `--grpc-port=${await freePort()}`, `--http-metrics-port=${await freePort()}`],
    ...["--checkpoint-interval=100ms", "--batch-max-age=50ms", "--pushback-max-outstanding=100000"],
  ];
  const child = spawn(join(TOOLS, "rekor-server"), words, { cwd: dir, env: ENV, stdio: "ignore" });
  const url = `http://127.0.0.1:${port}`;
  while (!(await fetch(`${url}/healthz`).catch(() => undefined))?.ok) {
    if (child.exitCode !== null) throw new Error(`rekor-server exited with ${child.exitCode}`);
    await sleep(50);
  }
  return { url, stop: stopper(child) };
}

/** Rekor logs a signed digest, and not a document, and takes no pure Ed25519. P-256 is its quickest. */
export function rekorRequests(receipts: readonly string[]): Buffer[] {
  const keys = Array.from({ length: 64 }, () => {
    const { privateKey, publicKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
    return { privateKey, rawBytes: publicKey.export({ format: "der", type: "spki" }).toString("base64") };
  });
  return keys.flatMap(({ privateKey, rawBytes }, k) =>
    receipts
      .filter((_, i) => i % keys.length === k)
      .map((receipt) => {
        const signature = {
          content: sign("sha256", Buffer.from(receipt), privateKey).toString("base64"),
          verifier: { publicKey: { rawBytes }, keyDetails: "PKIX_ECDSA_P256_SHA_256" },
        };
        const digest = createHash("sha256").update(receipt).digest("base64");
        return request(
          "/api/v2/log/entries",
          JSON.stringify({ hashedRekordRequestV002: { digest, signature } }),
        );
      }),
  );
}
