import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, statSync, symlinkSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { connectGateway, createKeyFile, type JsonObject } from "../../src/index.js";
import { CLI, cliIn, ROOT, run, startIn } from "../support/cli.js";
import { codeBlocks } from "../support/docs.js";
import {
  alice,
  ALLOW_ALL,
  approversOf,
  gistOf,
  refusalOf,
  requestOf,
  withGateway,
  withGatewayFolder,
} from "../support/gateway.js";
import { startWebhook } from "../support/http.js";
import { addKey, at, jsonLines } from "../support/receipts.js";
import { until } from "../support/witness.js";
import { has, parse, withLedger, workIn } from "../support/work.js";

const PASSPHRASE = { COUNTERFOIL_PASSPHRASE: "correct horse" };
const shell = (cwd: string, script: string, input = "") =>
  run("sh", ["-e", "-c", `counterfoil() { "${process.execPath}" "${CLI}" "$@"; }\n${script}`], {
    cwd,
    input,
    env: PASSPHRASE,
  });

async function serveGatewayIn(cwd: string, ...flags: string[]) {
  const server = await startIn(cwd, [
    process.execPath,
    CLI,
    "gateway",
    "serve",
    "--port",
    "0",
    "--json",
    ...flags,
  ]);
  return {
    ...server,
    approvers: String(parse(server.banner).approver_url),
    gate: await connectGateway(join(cwd, "gateway/agent.json")),
  };
}

/** A gateway's folder, and in lead.key an approver's encrypted key. */
async function withApproverKey(policy: object) {
  const work = await withGatewayFolder(policy);
  const signer = await createKeyFile(join(work.cwd, "lead.key"), PASSPHRASE.COUNTERFOIL_PASSPHRASE);
  const key = Buffer.from(signer.publicKey).toString("base64url");
  await work.client.administer(
    addKey({ ...alice, name: "lead", key }, { role: "approver", key_id: "lead-1" }),
    work.admin,
  );
  return work;
}

test("the gateway's page runs as written", async () => {
  const { cwd, save } = await withLedger([]);
  const [setUp = "", serve, approve = "", review = ""] = codeBlocks("docs/gateway.md", "sh");
  save("policy.yaml", at(codeBlocks("docs/gateway.md", "yaml"), 0));
  expect([await shell(cwd, setUp), serve]).toMatchObject([
    { code: 0, stderr: "" },
    "counterfoil gateway serve --dir gateway\n",
  ]);
  const { approvers, stop } = await serveGatewayIn(cwd);
  expect(statSync(join(cwd, "gateway/agent.json")).mode & 0o777).toBe(0o600);

  mkdirSync(join(cwd, "node_modules"));
  symlinkSync(ROOT, join(cwd, "node_modules/counterfoil"));
  save("agent.mjs", at(codeBlocks("docs/gateway.md", "js"), 0));
  const agent = run(process.execPath, ["agent.mjs"], { cwd });
  await until(async () =>
    expect((await shell(cwd, approve.replace(/http:\S+/, approvers), "y\n")).stdout).toMatch(
      /"amount": 50\n.*Approved/s,
    ),
  );
  expect(await agent).toMatchObject({ code: 0, stdout: has("refunded: 50") });
  expect(await stop()).toBe(0);
  expect(await shell(cwd, review)).toMatchObject({
    code: 0,
    stdout: has(
      /ask refund.*approved by supervisor.*allow refund.*success refund.*Exported 4.*SOUND.*supervisor +support +refund/s,
    ),
  });
});

test("the policy's page and the README's policy run as written", async () => {
  const { cwd, save, cli } = workIn();
  save("policy.yaml", at(codeBlocks("docs/policy.md", "yaml"), 0));
  expect(await shell(cwd, at(codeBlocks("docs/policy.md", "sh"), 0))).toMatchObject({
    code: 0,
    stdout: has(
      /with 0 warnings.*ask: .*conditions\.small-refund.*supervisor, finance.*limits\.refunds-per-customer/s,
    ),
  });
  const explain = async (tool: string, args: object) =>
    parse(
      (await cli(`policy explain --policy policy.yaml --json --tool ${tool} --args`, JSON.stringify(args)))
        .stdout,
    );
  expect(await explain("Bash", { command: "git status && cat .env" })).toEqual({
    decision: "deny",
    rule: "Read(.env)",
    reason: has("denies"),
  });

  save("policy.yaml", at(codeBlocks("README.md", "yaml"), 0));
  expect([await explain("refund", { amount: 50 }), await explain("refund", { amount: 80 })]).toMatchObject([
    { decision: "allow" },
    { decision: "ask" },
  ]);
  save("policy.yaml", "permissions:\n  deny: [Write(a)]\n");
  expect(await cli("policy check --strict --policy policy.yaml")).toMatchObject({
    code: 3,
    stdout: has("policy.yaml, line 2"),
  });
  save("policy.yaml", "permissions:\n  denny: []\n");
  expect(await cli("policy check --policy policy.yaml")).toMatchObject({
    code: 2,
    stderr: has("line 2: permissions.denny"),
  });
});

test("an export is read by submit, verify and audit, and an edited value in it is caught", async () => {
  const { open, register, cli, read, save, logged, publicKey } = await withGatewayFolder(
    { permissions: { allow: ["pay", "Bash"], deny: ["drop"] } },
    { registered: false },
  );
  const gateway = await open();
  const long = { text: "\u202e".repeat(1 << 20) };
  await gateway.guard("pay", () => long)(
    { to: "SECRET", amount: 5 },
    { conversation: "a", context: { why: "SECRET" } },
  );
  await gateway.guard("Bash", () => "SECRET")({ command: "ls" }, { conversation: "b", cwd: "/nowhere" });
  await refusalOf(gateway.guard("drop", () => 0)({ to: "SECRET" }));
  await gateway.close();
  await register();

  await cli("gateway export --out all.jsonl");
  expect(await cli("submit all.jsonl")).toMatchObject({ code: 0, stderr: has("5 receipts logged") });
  expect(JSON.stringify(await logged())).not.toContain("SECRET");
  expect((await cli(`verify all.jsonl --key=${publicKey}`)).code).toBe(0);
  expect((await cli("gateway export --receipts-only --conversation b")).stdout).toBe(
    jsonLines((await logged()).receipts.slice(2, 4)),
  );
  expect((await cli("gateway export --until 2020-01-01")).stdout).toBe("");

  const audit = async (words: string) => {
    const { code, stdout } = await cli(`audit --json ${words}`);
    return [
      code,
      ...["matched_rows", "rows_without_receipt", "receipts_without_row"].map(
        (name) => (parse(stdout)[name] as unknown[]).length,
      ),
    ];
  };
  expect(await audit("--records all.jsonl --receipts all.jsonl")).toEqual([0, 5, 0, 0]);
  for (const [before, after, counts] of [
    ['"amount":5', '"amount":6', [3, 2, 1]],
    ['"why":"SECRET"', '"why":"asked to"', [4, 1, 0]],
    ['"arguments":{"to":"SECRET"}', '"arguments":{"to":"nobody"}', [4, 1, 0]],
  ] as const) {
    save("edited.jsonl", read("all.jsonl").replaceAll(before, after));
    expect(await audit("--records edited.jsonl")).toEqual([3, ...counts]);
  }
  await cli("gateway export --out part.jsonl --conversation b");
  expect(await audit("--records part.jsonl --conversation b")).toEqual([0, 2, 0, 0]);
  expect((await cli("gateway export --out gateway/gateway.json")).code).toBe(2);
  save(
    "own.jsonl",
    jsonLines([
      { tool: "pay", arguments: { amount: 5, to: "SECRET" } },
      { tool: "Bash", arguments: { command: "ls" }, result: "SECRET" },
    ]),
  );
  expect(await audit("--records own.jsonl --salts all.jsonl")).toEqual([0, 2, 0, 0]);
  save("newer.jsonl", read("all.jsonl").replaceAll('"counterfoil_record":1', '"counterfoil_record":2'));
  expect((await cli("audit --records newer.jsonl")).stdout).toContain("format version 2");

  save("args.json", '{"command": "ls"}');
  expect(await cli(`verify all.jsonl --args args.json --key=${publicKey}`)).toMatchObject({
    code: 2,
    stderr: has("salted commitments"),
  });
});

test("Python, with PyNaCl and jcs alone, accepts the chain as the lesson does, and opens its commitments", async () => {
  const { gateway, cli, cwd } = await withGateway(ALLOW_ALL);
  for (const args of [{}, { ação: [1.5], "9": null, "10": "\u{1f600}" }])
    await gateway.guard("pay", () => "ok")(args);
  await cli("gateway export --out all.jsonl");
  const script = `
import base64, hashlib, json, jcs
from nacl.signing import VerifyKey
raw = lambda text: base64.urlsafe_b64decode(text + "==")
sha = lambda data: hashlib.sha256(data).digest()
def root(hashes):
    if len(hashes) == 1: return hashes[0]
    split = 1 << (len(hashes) - 1).bit_length() - 1
    return sha(b"\\1" + root(hashes[:split]) + root(hashes[split:]))
lines = [json.loads(line) for line in open("all.jsonl", encoding="utf-8")]
previous = None
for sequence, (receipt, record) in enumerate(zip(lines[::2], lines[1::2])):
    fields = {name: value for name, value in receipt.items() if name != "signature"}
    VerifyKey(raw(receipt["signature"]["public_key"])).verify(jcs.canonicalize(fields), raw(receipt["signature"]["sig"]))
    assert (receipt["sequence"], receipt["previous_receipt_hash"]) == (sequence, previous)
    previous = "sha256:" + sha(jcs.canonicalize(receipt)).hex()
    args = {"args." + name: value for name, value in record["arguments"].items()} or {"args": {}}
    leaves = [jcs.canonicalize({"name": name, "salt": record["salts"][name], "value": args[name]}) for name in sorted(args)]
    assert receipt["tool_args_hash"] == "sha256:" + root([sha(b"\\0" + leaf) for leaf in leaves]).hex()
    print(receipt["type"], all(name in receipt for name in "agent_id tool_name result_hash policy_id timestamp".split()))
`;
  expect(await run("python3", ["-c", script], { cwd })).toMatchObject({
    stderr: "",
    stdout: "agent.decision.v1 False\nagent.tool_call.v1 True\n".repeat(2),
  });
});

test("on a terminal, approve takes an unseen passphrase, shows every character, and takes a rejection", async () => {
  const { cwd, open } = await withApproverKey({});
  const gateway = await open();
  const { url } = await approversOf(gateway);
  const send = gateway.guard("send", () => "sent");
  const requests = [];
  for (const to of ["a\u202e\u001b[2K", "b", "c"]) requests.push(await requestOf(send({ to })));

  const command = `stty cols 200; "${process.execPath}" "${CLI}" approve --key lead.key --url ${url}`;
  const terminal = spawn("script", ["-qec", command, "/dev/null"], { cwd });
  onTestFinished(() => void terminal.kill());
  const exited = once(terminal, "exit");
  const screen = { text: "", seen: 0 };
  terminal.stdout.on("data", (chunk: Buffer) => (screen.text += chunk.toString()));
  for (const [prompt = "", typed] of [
    ["Passphrase", "correct horse"],
    ["[s]kip", "n"],
    ["reason", "odd address"],
    ["[s]kip", "s"],
    ["[s]kip", "y"],
  ]) {
    await until(() => expect(screen.text.slice(screen.seen)).toContain(prompt));
    screen.seen = screen.text.length;
    terminal.stdin.write(`${typed}\r`);
  }
  expect([(await exited)[0], screen.text]).toEqual([0, has('"to": "a\\u202e\\u001b[2K"')]);
  expect(screen.text).not.toMatch(/horse|\u202e/);
  expect(await Promise.all(requests.map(async (id) => (await gateway.status(id)).status))).toEqual([
    "rejected",
    "pending",
    "approved",
  ]);
});

test("a served gateway takes approvals over TLS by a webhook's link, a new policy on SIGHUP, and a new key", async () => {
  const { cwd, cli, setPolicy, logged, publicKey } = await withApproverKey({});
  const subject = "-subj /CN=localhost -addext subjectAltName=IP:127.0.0.1";
  await run(
    "openssl",
    `req -x509 -newkey ed25519 -nodes -keyout tls.key -out tls.crt ${subject}`.split(" "),
    { cwd },
  );
  const webhook = await startWebhook();
  const { gate, pid, stop, stderr } = await serveGatewayIn(
    cwd,
    ...`--tls-cert tls.crt --tls-key tls.key --webhook ${webhook.url}`.split(" "),
  );
  const pay = gate.guard("pay", ({ amount }: { amount: number }) => amount);
  const request = await requestOf(pay({ amount: 5 }));
  const link = String((await until(() => at(webhook.alerts, 0))).link);
  expect(link).toMatch(/^https:/);

  const approving = (env: object, words: string) =>
    cliIn(cwd, { env: { ...PASSPHRASE, ...env } })(`approve --key lead.key --url ${link}${words}`);
  const trusting = { NODE_EXTRA_CA_CERTS: join(cwd, "tls.crt") };
  expect(await approving({}, " --yes")).toMatchObject({ code: 2, stderr: has("self-signed") });
  expect(await approving(trusting, "")).toMatchObject({ code: 2, stderr: has("not answered") });
  expect(await approving(trusting, " --yes --valid-for 1h")).toMatchObject({
    code: 0,
    stdout: has('"amount": 5'),
  });
  expect((await cli("gateway status")).stdout).toContain(`${request}  approved, not run  pay`);
  expect(await pay.resume(request)).toBe(5);

  setPolicy(ALLOW_ALL);
  process.kill(Number(pid), "SIGHUP");
  await until(() => pay({ amount: 6 }));
  const rotated = parse((await cli("gateway rotate --json --admin-key ledger/secrets/admin.key")).stdout);
  expect(rotated).toMatchObject({ next: "done", old_public_key: publicKey });
  await pay({ amount: 7 });
  expect(await stop()).toBe(0);

  const { receipts, findings } = await logged();
  expect([gistOf(receipts).slice(0, 4), findings]).toEqual([["ask", "approval", "allow", "success"], []]);
  expect((receipts.at(-1)?.signature as JsonObject).public_key).toBe(rotated.public_key);
  expect(
    (await stderr)
      .trim()
      .split("\n")
      .map((line) => parse(line).event),
  ).toEqual(["started", "policy_loaded", "key_changed"]);
  const { policy_id: first } = at(receipts, 0);
  expect(parse((await cli("gateway show --json --policy", first as string)).stdout)).toMatchObject({
    policy_id: first,
    policy: {},
  });
});

test("a gateway whose approvers' port is taken says so, and does not stay half started", async () => {
  const { cli } = await withGatewayFolder({});
  const taken = createServer().listen(0, "127.0.0.1");
  onTestFinished(() => void taken.close());
  await once(taken, "listening");
  const { port } = taken.address() as AddressInfo;
  expect(await cli(`gateway serve --port 0 --approver-port ${port}`)).toMatchObject({
    code: 2,
    stderr: has("--approver-port"),
  });
});
