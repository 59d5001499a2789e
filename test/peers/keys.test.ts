// Keys in a real ssh-agent and behind a module, and post-quantum keys against Python's cryptography and PyNaCl.

import { spawn } from "node:child_process";
import { existsSync, readFileSync, renameSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { connectGateway } from "../../src/index.js";
import { CLI, run, serveIn, startIn } from "../support/cli.js";
import { codeBlocks } from "../support/docs.js";
import { onDisk } from "../support/files.js";
import { requestOf } from "../support/gateway.js";
import { at } from "../support/receipts.js";
import { until } from "../support/witness.js";
import { has, withLedger, workIn } from "../support/work.js";

const POLICY = JSON.stringify({ permissions: { allow: ["look"], ask: ["refund"] } });

function succeeding(cli: ReturnType<typeof workIn>["cli"]) {
  return async (words: string) => {
    const { code, stdout, stderr } = await cli(words);
    expect([words, code, stderr]).toEqual([words, 0, expect.anything()]);
    return stdout;
  };
}

async function serveGateway(cwd: string) {
  const { banner } = await startIn(cwd, [process.execPath, CLI, "gateway", "serve", "--port", "0"]);
  const gateway = await connectGateway(join(cwd, "gateway/agent.json"));
  return { gateway, approvers: /--url (\S+)/.exec(banner)?.[1] };
}

test("the log's, the admin's, the gateway's and an approver's keys stay in ssh-agent", async () => {
  const { cwd, cli, save, read } = workIn();
  const ok = succeeding(cli);
  const socket = join(cwd, "agent.sock");
  const agent = spawn("ssh-agent", ["-D", "-a", socket], { stdio: "ignore" });
  vi.stubEnv("SSH_AUTH_SOCK", socket);
  onTestFinished(() => void (vi.unstubAllEnvs(), agent.kill()));
  await until(() => expect(existsSync(socket)).toBe(true));
  const ssh = async (program: string, ...args: string[]) =>
    expect((await run(program, args, { cwd })).code).toBe(0);
  const names = ["log", "admin", "one", "two", "carol"];
  for (const name of names)
    await ssh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "a comment", "-f", name);
  await ssh("ssh-keygen", "-q", "-t", "ecdsa", "-N", "", "-f", "ecdsa");

  const refusals = {
    "log.pub": "ssh-agent refused",
    log: "give its .pub file",
    "ecdsa.pub": "type ssh-ed25519",
  };
  for (const [file, message] of Object.entries(refusals))
    expect(await cli(`init --log-key ${file}`)).toMatchObject({ code: 2, stderr: has(message) });
  await ssh("ssh-add", ...names);

  await ok("init --log-key log.pub --admin-key admin.pub");
  const ledger = await serveIn(cwd);
  save("policy.json", POLICY);
  await ok("gateway init --agent support --policy policy.json --key one.pub");
  await ok("key add --key gateway/public.key --name support --admin-key admin.pub");
  await ok("key add --key carol.pub --name carol --role approver --admin-key admin.pub");
  const { gateway, approvers } = await serveGateway(cwd);
  const [look, refund] = [gateway.guard("look", () => 1), gateway.guard("refund", () => 2)];
  const request = await requestOf(refund({}));
  await ok(`approve ${request} --yes --url ${approvers} --key carol.pub`);
  expect(await refund.resume(request)).toBe(2);

  expect(await cli("gateway rotate --admin-key admin.pub")).toMatchObject({
    code: 2,
    stderr: has("name the next with --key"),
  });
  await ok("gateway rotate --admin-key admin.pub --key two.pub");
  const unfit = {
    "one.pub": "was revoked",
    "admin.pub": "registered as the admin",
    "carol.pub": "as the approver",
  };
  for (const [file, message] of Object.entries(unfit))
    expect(await cli(`gateway rotate --admin-key admin.pub --key ${file}`)).toMatchObject({
      code: 2,
      stderr: has(message),
    });
  await ssh("ssh-add", "-d", "one.pub", "two.pub");
  await expect(look({})).rejects.toThrow("the gateway cannot sign; its log says why");
  await ssh("ssh-add", "two");
  await look({});

  // While the log's key is away the ledger takes nothing, and afterwards it goes on by itself.
  await until(async () => expect(await ok("gateway status")).toContain(" 0 undelivered"));
  await ssh("ssh-add", "-d", "log.pub");
  await look({});
  await until(async () => expect((await fetch(`${ledger.url}/readyz`)).status).toBe(503));
  await sleep(1500);
  const unready = await fetch(`${ledger.url}/readyz`);
  expect([unready.status, await unready.text()]).toEqual([503, has(/until its key signs again"/)]);
  await ssh("ssh-add", "log");
  await until(async () => expect(await ok("gateway status")).toContain(" 0 undelivered"));
  expect(await ok("audit")).toContain("SOUND");
  expect(read("ledger/secrets/log.key")).toBe(`${read("log.pub").split(" ", 2).join(" ")}\n`);
  for (const folder of ["ledger", "gateway"])
    expect(onDisk(join(cwd, folder), ["BEGIN PRIVATE KEY"])).toEqual([]);

  // Only signing needs the agent.
  await ledger.stop();
  vi.stubEnv("SSH_AUTH_SOCK", "");
  await ok("fsck");
  await ok("backup --out backup.gz");
  expect(await cli("serve --port 0")).toMatchObject({ code: 2, stderr: has("SSH_AUTH_SOCK is not set") });
});

test("the documented module signs for a ledger, and for its successor", async () => {
  const { cwd, cli, save } = workIn();
  const ok = succeeding(cli);
  save("kms.mjs", at(codeBlocks("docs/keys.md", "js"), 0));
  save(
    "my-kms.mjs",
    `import crypto from "node:crypto"; import fs from "node:fs";
    const key = crypto.createPrivateKey(fs.readFileSync(new URL("inside-kms.key", import.meta.url)));
    export const publicKeyOf = async () => crypto.createPublicKey(key).export({ type: "spki", format: "der" });
    export const signRaw = async (_, message) => crypto.sign(null, message, key);`,
  );
  expect(await ok("keygen inside-kms.key")).toBe(await ok("key show kms.mjs"));
  await ok("init --log-key kms.mjs");
  const ledger = await serveIn(cwd);
  await ok("reader add auditor");
  await ok("backup --out backup.gz");
  await ledger.stop();

  renameSync(join(cwd, "inside-kms.key"), join(cwd, "retired.key"));
  await ok("keygen inside-kms.key");
  expect(await cli("serve --port 0")).toMatchObject({ code: 2, stderr: has("now has another key") });
  renameSync(join(cwd, "ledger/data"), join(cwd, "lost"));
  expect(await cli("restore backup.gz --origin next.example")).toMatchObject({
    code: 2,
    stderr: has("name the new one's with --log-key"),
  });
  expect(
    await cli("restore backup.gz --origin next.example --log-key ledger/secrets/admin.key"),
  ).toMatchObject({ code: 2, stderr: has("must be outside") });
  await ok("restore backup.gz --dir next --log-key kms.mjs --trust ledger/trust.policy");
  expect(readFileSync(join(cwd, "next/secrets/log.key"), "utf8")).toContain("kms.mjs");
  await serveIn(cwd, ["--port", "0", "--dir", "next"]);
  expect(await ok("audit --dir next")).toContain("SOUND");
});

test("a gateway moves to two signatures and then to ML-DSA alone, in one chain", async () => {
  const { cwd, cli, save } = await withLedger([]);
  const ok = succeeding(cli);
  save("policy.json", POLICY);
  await ok("gateway init --agent support --policy policy.json");
  await ok("key add --key gateway/public.key --name support");
  await ok("keygen carol.key --algorithm Ed25519+ML-DSA-65");
  await ok("key add --key carol.key --name carol --role approver");
  const { gateway, approvers } = await serveGateway(cwd);
  const refund = gateway.guard("refund", () => 2);
  for (const option of [" --algorithm Ed25519+ML-DSA-65", "", " --algorithm ML-DSA-65"]) {
    await ok(`gateway rotate --admin-key ledger/secrets/admin.key${option}`);
    const request = await requestOf(refund({}));
    await ok(`approve ${request} --yes --url ${approvers} --key carol.key`);
    expect(await refund.resume(request)).toBe(2);
  }
  await ok("keygen weak.key");
  expect(await cli("gateway rotate --key weak.key")).toMatchObject({
    code: 2,
    stderr: has("add --algorithm Ed25519"),
  });
  await until(async () => expect(await ok("gateway status")).toContain(" 0 undelivered"));
  const keys = await ok("key list");
  expect([keys.match(/\+ML-DSA-65/g)?.length, keys.match(/ML-DSA-65:/g)?.length]).toEqual([3, 1]);
  expect(await ok("audit")).toContain("SOUND");
  await ok("prove --tool refund --out all.json");
  expect(await ok("verify all.json --dir ledger")).toContain("12 entries");
});

test("Python reads our post-quantum keys and signatures, we read its, and an Ed25519-only verifier takes both", async () => {
  const { cwd, cli, save } = await withLedger([]);
  const ok = succeeding(cli);
  for (const [name, algorithm] of [
    ["pq", "ML-DSA-65"],
    ["both", "Ed25519+ML-DSA-65"],
  ]) {
    await ok(`keygen ${name}.key --algorithm ${algorithm}`);
    save(`${name}.json`, await ok(`sign --key ${name}.key --agent ${name} --tool ação --args {} --result 1`));
  }
  const script = `
import base64, json, jcs, nacl.signing
from cryptography.hazmat.primitives import serialization as s
from cryptography.hazmat.primitives.asymmetric import mldsa
raw = lambda text: base64.urlsafe_b64decode(text + "==")
b64 = lambda data: base64.urlsafe_b64encode(data).rstrip(b"=").decode()

ours = json.load(open("pq.json")); outer = ours.pop("signature")
s.load_pem_private_key(open("pq.key", "rb").read(), None).public_key().verify(raw(outer["sig"]), jcs.canonicalize(ours))

both = json.load(open("both.json")); outer = both.pop("signature")
nacl.signing.VerifyKey(raw(outer["public_key"])).verify(jcs.canonicalize(both), raw(outer["sig"]))
inner = both.pop("companion_signature")
message = b"counterfoil companion v1\\n" + outer["public_key"].encode() + b"\\n" + jcs.canonicalize(both)
mldsa.MLDSA65PublicKey.from_public_bytes(raw(inner["public_key"])).verify(raw(inner["sig"]), message)

key = mldsa.MLDSA65PrivateKey.generate()
open("theirs.pem", "wb").write(key.public_key().public_bytes(s.Encoding.PEM, s.PublicFormat.SubjectPublicKeyInfo))
flat = {"type": "agent.tool_call.v1", "tool_name": "ação"}
flat["signature"] = {"alg": "ML-DSA-65", "sig": b64(key.sign(jcs.canonicalize(flat))), "public_key": b64(key.public_key().public_bytes_raw())}
payload = {"type": "protectmcp:decision", "issuer_id": "py", "issued_at": "2026-07-08T15:00:00Z"}
acta = {"payload": payload, "signature": {"alg": "ML-DSA-65", "kid": "py", "sig": key.sign(jcs.canonicalize(payload)).hex()}}
json.dump([flat, acta], open("theirs.json", "w"))
`;
  expect(await run("python3", ["-c", script], { cwd })).toMatchObject({ code: 0, stderr: "" });
  expect(await ok("verify theirs.json --key theirs.pem")).toContain("2 receipts");
  await ok("key add --key theirs.pem --name py --id py");

  // The refusal's own command registers both keys.
  const { stdout, stderr } = await cli("submit both.json");
  await ok(/counterfoil (key add .*)/.exec(stdout + stderr)?.[1] ?? "");
  await ok("submit theirs.json both.json");
  await ok("prove --agent both --out both-bundle.json");
  expect(await ok("verify both-bundle.json --dir ledger")).toContain("registered companion, ML-DSA-65:");
});
