// Measures `counterfoil witness` beside litewitness, on the same signed requests. docs/performance.md has the method.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { signCheckpoint } from "../src/checkpoint/checkpoint.js";
import { ED25519, formatVerifierKey, noteKey } from "../src/checkpoint/note.js";
import { formatSubmission } from "../src/checkpoint/witness-protocol.js";
import { randomBytes, signerFromSeed } from "../src/crypto/index.js";
import { Tree } from "../src/merkle/tree.js";
import { drive, quantile, request } from "./load.js";
import { CLI } from "./server.js";

const [ROUNDS, REQUESTS, LOGS] = [5, 3200, 32];
const TOOLS = join(import.meta.dirname, "../.tools/bin");
const cwd = mkdtempSync(join(tmpdir(), "counterfoil-bench-"));
const env = { ...process.env, SSH_AUTH_SOCK: join(cwd, "agent") };
const run = (program: string, words: string) =>
  execFileSync(program, words.split(" "), { cwd, env, stdio: "pipe" }).toString();

/** A log that grows by 37 entries for each checkpoint. */
function growingLog(origin: string) {
  const signer = signerFromSeed(randomBytes(32));
  const tree = Tree.empty();
  async function requests(count: number): Promise<Buffer[]> {
    const made = [];
    while (made.length < count) {
      const old = tree.size;
      for (let i = 0; i < 37; i++) tree.append(randomBytes(32));
      const proof = (await tree.prover(tree.size, [Math.max(old - 1, 0)])).consistency(old);
      const { note } = await signCheckpoint(origin, { size: tree.size, root: tree.root() }, 1, signer);
      made.push(request("/add-checkpoint", formatSubmission({ old, proof, note })));
    }
    return made;
  }
  return { origin, vkey: formatVerifierKey(noteKey(origin, ED25519, signer.publicKey)), requests };
}

async function start(program: string, words: (port: number) => string): Promise<string> {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), "close");
  const child = spawn(program, words(port).split(" "), { cwd, stdio: "ignore" });
  child.unref();
  process.once("exit", () => child.kill("SIGKILL"));
  await sleep(1500);
  return `http://127.0.0.1:${port}`;
}

process.once("exit", () => rmSync(cwd, { recursive: true, maxRetries: 5 }));
const logs = Array.from({ length: LOGS }, (_, i) => growingLog(`log.example/${i}`));
await start("ssh-agent", () => `-D -a ${env.SSH_AUTH_SOCK}`);
execFileSync("ssh-keygen", ["-q", "-t", "ed25519", "-N", "", "-f", "key"], { cwd });
run("ssh-add", "key");
for (const { origin, vkey } of logs) {
  run(join(TOOLS, "witnessctl"), `add-log -origin ${origin}`);
  run(join(TOOLS, "witnessctl"), `add-key -origin ${origin} -key ${vkey}`);
}
const [, fingerprint] = run("ssh-keygen", "-l -f key.pub").split(" ");
const witnesses = {
  counterfoil: await start(
    process.execPath,
    (port) => `${CLI} witness --port ${port} --log ${logs.map(({ vkey }) => vkey).join(" ")}`,
  ),
  litewitness: await start(
    join(TOOLS, "litewitness"),
    (port) => `-name lite -ssh-agent agent -key ${fingerprint} -listen 127.0.0.1:${port}`,
  ),
};

const rates = new Map<string, number[]>();
// The first round is not counted.
for (let round = 0; round <= ROUNDS; round++) {
  for (const count of [1, LOGS]) {
    const queues = await Promise.all(logs.slice(0, count).map((log) => log.requests(REQUESTS / count)));
    for (const [name, url] of Object.entries(witnesses)) {
      const timings = await Promise.all(queues.map((queue) => drive(url, queue, 1)));
      const label = `${name}, ${count === 1 ? "one log" : `${count} logs`}`;
      const rate = Math.round(REQUESTS / Math.max(...timings.map(({ seconds }) => seconds)));
      if (round > 0) rates.set(label, [...(rates.get(label) ?? []), rate]);
    }
  }
}
console.table(
  Object.fromEntries(
    Array.from(rates, ([label, each]) => [
      label,
      { "median/s": quantile(each, 0.5), lowest: Math.min(...each), highest: Math.max(...each) },
    ]),
  ),
);
