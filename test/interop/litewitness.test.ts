// torchwood's litewitness, which signs through a real ssh-agent. Ours run as the real commands.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, existsSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { LedgerClient, loadSigner, signReceipt } from "../../src/index.js";
import { CLI, run, serveIn, startIn } from "../support/cli.js";
import { freePort } from "../support/port.js";
import { ORIGIN } from "../support/ledger.js";
import { addKey, call, testKey } from "../support/receipts.js";
import { logKeyOf, until } from "../support/witness.js";
import { has, parse, workIn } from "../support/work.js";

const gateway = testKey("gateway");

function background(cwd: string, program: string, args: string[]) {
  const child = spawn(program, args, { cwd, stdio: ["ignore", "ignore", "pipe"] });
  const exited = once(child, "exit");
  const started = { log: "", stop: () => (child.kill("SIGKILL"), exited.then(() => undefined)) };
  child.stderr.on("data", (chunk) => (started.log += String(chunk)));
  onTestFinished(started.stop);
  return started;
}

/** A new ledger folder, and a litewitness that follows it. */
async function setUp() {
  const work = workIn();
  const { cwd, cli, read } = work;
  async function tool(program: string, ...args: string[]) {
    const { code, stdout, stderr } = await run(program, args, {
      cwd,
      env: { SSH_AUTH_SOCK: join(cwd, "agent") },
    });
    expect(code, stderr).toBe(0);
    return stdout;
  }
  await cli(`init --origin ${ORIGIN}`);
  const logKey = logKeyOf(join(cwd, "ledger"));
  background(cwd, "ssh-agent", ["-D", "-a", join(cwd, "agent")]);
  await tool("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "ssh.key");
  await until(() => tool("ssh-add", "ssh.key"));
  const [, fingerprint = ""] = (await tool("ssh-keygen", "-l", "-f", "ssh.key.pub")).split(" ");
  await tool("witnessctl", "add-log", "-db", "lite.db", "-origin", ORIGIN);
  await tool("witnessctl", "add-key", "-db", "lite.db", "-origin", ORIGIN, "-key", logKey);

  const address = `127.0.0.1:${await freePort()}`;
  async function startLite() {
    const flags = `-name lite.example -db lite.db -ssh-agent agent -key ${fingerprint} -listen ${address}`;
    const lite = background(cwd, "litewitness", flags.split(" "));
    await until(() => fetch(`http://${address}/`));
    return {
      ...lite,
      vkey: await until(() => /vkey="?([^"\s]+)/.exec(lite.log)?.[1] ?? expect.fail(lite.log)),
    };
  }
  async function startLedger(dir = "ledger") {
    const served = await serveIn(cwd, ["--port", "0", "--dir", dir]);
    const client = () =>
      new LedgerClient({
        url: served.url,
        trust: read("ledger/trust.policy"),
        token: read("ledger/secrets/reader.token").trim(),
      });
    await client().administer(addKey(gateway), await loadSigner(join(cwd, "ledger/secrets/admin.key")));
    /** Who cosigned a new receipt. */
    async function cosigners() {
      const { status, checkpoint } = await client().append(await signReceipt(call("gateway"), gateway), {
        wait: "witnessed",
      });
      expect(status).toBe("witnessed");
      return checkpoint.witnesses.map(({ name }) => name);
    }
    const metrics = async () =>
      (
        await fetch(`${served.url}/metrics`, {
          headers: { authorization: `Bearer ${read("ledger/secrets/reader.token").trim()}` },
        })
      ).text();
    return { ...served, cosigners, client, metrics };
  }
  const size = async () => parse(await tool("witnessctl", "list-logs", "-db", "lite.db")).size;
  return { ...work, logKey, liteUrl: `http://${address}`, startLite, startLedger, size };
}

test("litewitness alone cosigns our log, through a restart of each side", async () => {
  const { cli, liteUrl, startLite, startLedger, size } = await setUp();
  const [lite, first] = [await startLite(), await startLedger()];
  expect((await cli(`trust add-witness ${lite.vkey} ${liteUrl}`)).code).toBe(0);
  expect([await first.cosigners(), await first.cosigners()]).toEqual([["lite.example"], ["lite.example"]]);

  await lite.stop();
  await first.client().append(await signReceipt(call("gateway"), gateway));
  expect(await cli("prove 5 --wait 0")).toMatchObject({ code: 2, stderr: has("quorum_not_met") });
  await startLite();
  expect(await first.cosigners()).toEqual(["lite.example"]);

  await first.stop("SIGKILL");
  const second = await startLedger();
  expect([await second.cosigners(), await size()]).toEqual([["lite.example"], 9]);
  expect(await cli("prove 5 --out evidence.json")).toMatchObject({
    code: 0,
    stdout: has("Witnessed by lite.example at"),
  });
  expect((await cli("verify evidence.json --dir ledger --max-age 1m")).code).toBe(0);
  // It has no monitoring endpoint, which is no fault of the log.
  expect(parse((await cli("audit --json")).stdout)).toMatchObject({
    status: "witnessed",
    tree_size: 9,
    witnesses_asked: [{ name: "lite.example", problem: has("shows no checkpoint") }],
  });
});

test("litewitness and two of ours make a quorum of 2 of 3, whichever one is down", async () => {
  const { cwd, cli, logKey, liteUrl, startLite, startLedger } = await setUp();
  const ours = await Promise.all(
    ["w1", "w2"].map(async (name) => {
      const words = `witness --dir ${name} --name ${name} --log ${logKey} --port ${await freePort()}`;
      return () => startIn(cwd, [process.execPath, CLI, ...words.split(" ")]);
    }),
  );
  const running = await Promise.all(ours.map((start) => start()));
  const lite = await startLite();
  for (const [i, { url }] of running.entries()) await cli(`trust add-witness w${i + 1}/witness.vkey ${url}`);
  expect((await cli(`trust add-witness ${lite.vkey} ${liteUrl} --quorum 2`)).stdout).toContain(
    "2 of (w1, w2, lite.example)",
  );

  let ledger = await startLedger();
  await lite.stop();
  expect(await ledger.cosigners()).toEqual(["w1", "w2"]);
  await startLite();
  for (const [i, start] of ours.entries()) {
    await running[i]?.stop("SIGKILL");
    expect(await ledger.cosigners()).toEqual([`w${2 - i}`, "lite.example"]);
    await ledger.stop("SIGKILL");
    ledger = await startLedger();
    expect(await ledger.cosigners()).toEqual([`w${2 - i}`, "lite.example"]);
    await start();
  }
  expect(await cli("audit")).toMatchObject({ code: 0, stdout: has("the witness w1, when asked, showed") });
});

test("against a rolled-back folder, its bare word raises an alarm, and it cosigns no fork", async () => {
  const { cwd, cli, liteUrl, startLite, startLedger, size } = await setUp();
  await cli(`trust add-witness ${(await startLite()).vkey} ${liteUrl}`);
  cpSync(join(cwd, "ledger"), join(cwd, "old"), { recursive: true });
  const honest = await startLedger();
  await honest.cosigners();
  await honest.stop();

  const old = await startLedger("old");
  for (let i = 0; i < 3; i++) await old.client().append(await signReceipt(call("gateway"), gateway));
  await until(async () =>
    expect(await old.metrics()).toMatch(/failures_total{witness="lite.example"} [3-9]/),
  );
  expect(await old.metrics()).toMatch(
    /counterfoil_halted 0\n.*counterfoil_witness_alarm{witness="lite.example"} 1\n/s,
  );
  await old.stop();
  expect(await old.stderr).toMatch(/ALARM.*claims to hold a tree of 4 entries.*ALARM.*answered 422/s);
  expect([await size(), existsSync(join(cwd, "old/conflict.json"))]).toEqual([4, false]);
});
