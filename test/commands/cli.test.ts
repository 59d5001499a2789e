import { createPrivateKey, createPublicKey, generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { existsSync, statSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { FileVerifier } from "../../src/audit/file.js";
import { digest, signReceipt } from "../../src/index.js";
import { loadPublicKeys } from "../../src/keyfile/keys.js";
import { cliIn } from "../support/cli.js";
import { at, call, chainOf, jsonLines, testKey } from "../support/receipts.js";
import { has, parse, withLedger, workIn } from "../support/work.js";

const gateway = testKey("gateway");

describe("keys", () => {
  test("keygen writes a private PKCS#8 file, prints its public key, and replaces nothing", async () => {
    const { cli, cwd, read } = workIn();
    const { stdout } = await cli("keygen k.key");
    const pem = read("k.key");
    expect(stdout).toBe(`${createPublicKey(pem).export({ format: "jwk" }).x ?? ""}\n`);
    expect(statSync(join(cwd, "k.key")).mode & 0o777).toBe(0o600);
    expect(await cli("keygen k.key")).toMatchObject({ code: 2, stderr: has("already exists") });
    expect(read("k.key")).toBe(pem);
  });

  test("a key with a passphrase signs only with it", async () => {
    const { cwd, read } = workIn();
    const { stdout } = await cliIn(cwd, { input: "corréct horse\n" })("keygen k.key --passphrase");
    expect(
      createPrivateKey({ key: read("k.key"), passphrase: "corréct horse" }).export({ format: "jwk" }).x,
    ).toBe(stdout.trim());
    const sign = (passphrase: string) =>
      cliIn(cwd, { env: { COUNTERFOIL_PASSPHRASE: passphrase } })(
        "sign --key k.key --agent a --tool t --args 1 --result 2",
      );
    expect(await sign("corréct horse")).toMatchObject({ code: 0, stdout: has(stdout.trim()) });
    expect(await sign("wrong")).toMatchObject({ code: 2, stderr: has("passphrase does not open") });
  });

  test("a key file is read in every documented form, as Windows saves it too", async () => {
    const { save, cwd } = workIn();
    const { publicKey, privateKey } = generateKeyPairSync("ed25519");
    const jwk = publicKey.export({ format: "jwk" });
    const forms = [
      jwk.x ?? "",
      Buffer.from(jwk.x ?? "", "base64url")
        .toString("hex")
        .toUpperCase(),
      publicKey.export({ type: "spki", format: "pem" }).toString(),
      privateKey.export({ type: "pkcs8", format: "pem" }).toString(),
      JSON.stringify(jwk, null, 2),
      JSON.stringify({ keys: [jwk] }),
    ];
    for (const form of forms) {
      save("key", `\ufeff${form}\n`.replaceAll("\n", "\r\n"));
      expect(await loadPublicKeys(join(cwd, "key"))).toMatchObject([{ publicKey: jwk.x }]);
    }
    save("key", generateKeyPairSync("x25519").publicKey.export({ type: "spki", format: "pem" }));
    await expect(loadPublicKeys(join(cwd, "key"))).rejects.toThrow("x25519, not Ed25519");
    save("key", '{"d":hunter2}');
    await expect(loadPublicKeys(join(cwd, "key"))).rejects.toThrow(/^(?!.*hunter2).*invalid JSON/);
  });

  test("add, list and revoke, for a key that looks like an option too", async () => {
    const { cli } = await withLedger([]);
    let dashed = gateway;
    for (let i = 0; !dashed.key.startsWith("-h"); i++) dashed = testKey(`dashed ${i}`);

    expect(
      await cli(
        `key add --key ${dashed.key} --name gw --agent a-* --agent b --id k1 --valid-until 2040-01-02`,
      ),
    ).toMatchObject({ code: 0 });
    expect(await cli(`key add --key ${dashed.key} --name other`)).toMatchObject({
      code: 1,
      stderr: has("permanent"),
    });
    expect(await cli(`key add --key ${gateway.key} --name gw --valid-until 02/01/2040`)).toMatchObject({
      code: 2,
      stderr: has("--valid-until"),
    });
    expect(await cli(`key revoke --key ${dashed.key}`)).toMatchObject({ code: 0 });
    expect(parse((await cli("key list --json")).stdout).keys).toMatchObject([
      { name: "admin", role: "admin", revoked_at_index: null },
      {
        name: "gw",
        public_key: dashed.key,
        key_id: "k1",
        agents: ["a-*", "b"],
        valid_until: "2040-01-02T00:00:00Z",
        revoked_at_index: 3,
      },
    ]);
  });

  test("the command in a refusal mends it", async () => {
    const { cli, save } = await withLedger([]);
    save(
      "r.json",
      jsonLines([await signReceipt(call("one"), gateway), await signReceipt(call("two"), gateway)]),
    );
    for (const code of ["unknown_key", "wrong_agent"]) {
      const refused = await cli("submit r.json");
      expect(refused).toMatchObject({ code: 1, stderr: has(code) });
      expect(await cli(/counterfoil (key add.*)/.exec(refused.stderr)?.[1] ?? "")).toMatchObject({ code: 0 });
    }
    expect(await cli("submit r.json")).toMatchObject({ code: 0, stdout: has(/^duplicate 3 .*\nlogged 5 /) });
  });
});

test("sign continues the chain in a file, and names the argument that is not JSON", async () => {
  const { cli, save } = workIn();
  await cli("keygen k.key");
  save("args.json", '{\r\n"to": "ação"}');
  const first = (await cli("sign --key k.key --agent a --tool t --args @args.json --result null")).stdout;
  save("chain.jsonl", first);
  const second = (await cli("sign --key k.key --agent a --tool t --args {} --result [] --after chain.jsonl"))
    .stdout;

  expect(parse(first)).toMatchObject({
    type: "agent.tool_call.v1",
    tool_args_hash: digest({ to: "ação" }),
    sequence: 0,
    timestamp: has(/^[\d-]{10}T[\d:]{8}Z$/),
  });
  expect(parse(second)).toMatchObject({ sequence: 1, previous_receipt_hash: digest(parse(first)) });
  expect(await cli("sign --key k.key --agent a --tool t --args {} --result ok")).toMatchObject({
    code: 2,
    stderr: has("--result: invalid JSON"),
  });
});

describe("submit", () => {
  test("takes files and standard input in order, and reports a bad line without stopping", async () => {
    const { cwd, save, ledger } = await withLedger();
    const chain = await chainOf(gateway, 3000);
    save("a.json", JSON.stringify(chain.slice(0, 2), null, 2));
    save("b.jsonl", `${jsonLines(chain.slice(2, 4))}{"type":"cut\n${jsonLines(chain.slice(4, 2999))}`);

    const { code, stdout, stderr } = await cliIn(cwd, { input: JSON.stringify(chain[2999]) })(
      "submit a.json b.jsonl -",
    );
    expect(stdout).toBe(chain.map((receipt, i) => `logged ${i + 3} ${digest(receipt)}\n`).join(""));
    expect(stderr).toMatch(
      /^b\.jsonl, line 3: \[invalid_json\].*\n3000 receipts logged, 0 already in the log, 1 refused\.\n$/,
    );
    expect([code, ledger.reads.head.size]).toEqual([1, 3003]);
  });

  test("exits 2 for a file that is missing or empty, a ledger that is not there, or no trust file", async () => {
    const { cli, save, stop, url } = await withLedger();
    save("empty.json", "\n");
    save("r.json", jsonLines(await chainOf(gateway, 1)));
    const { code, stdout } = await cli("submit --json absent.json empty.json r.json");
    expect([code, ...stdout.trim().split("\n").map(parse)]).toMatchObject([
      2,
      { file: "absent.json", error: { message: has("ENOENT") } },
      { file: "empty.json", error: { message: has("no receipt") } },
      { file: "r.json", line: 1, index: 3, duplicate: false },
    ]);
    expect(await workIn().cli(`submit - --url ${url}`)).toMatchObject({ code: 2, stderr: has("--trust") });
    await stop();
    expect(await cli("submit r.json")).toMatchObject({
      code: 2,
      stderr: has(/unreachable.*counterfoil serve/),
    });
  });

  test("sends nothing more once a request has failed", async () => {
    const { cli, save, url } = await withLedger();
    let posts = 0;
    const proxy = createServer((request, response) => {
      if (request.method === "GET")
        void fetch(url + (request.url ?? "")).then(async (reply) => response.end(await reply.text()));
      else response.writeHead(403).end(String(++posts));
    }).listen(0, "127.0.0.1");
    onTestFinished(() => void proxy.close());
    await once(proxy, "listening");
    save("r.jsonl", jsonLines(await chainOf(gateway, 3000)));

    const result = await cli(
      `submit r.jsonl r.jsonl --url http://127.0.0.1:${(proxy.address() as AddressInfo).port}`,
    );
    expect([result, posts]).toMatchObject([{ code: 2, stderr: has("status 403") }, 1]);
  });

  test("sends nothing to a ledger that is not the trusted one", async () => {
    const [{ cli, save }, other] = [await withLedger(), await withLedger()];
    save("r.json", jsonLines(await chainOf(gateway, 1)));
    expect(await cli(`submit r.json --url ${other.url}`)).toMatchObject({
      code: 1,
      stderr: has("bad_checkpoint"),
    });
    expect(other.ledger.reads.head.size).toBe(3);
    // Nor does this folder's token go to a ledger that is trusted, but another.
    expect(await cli(`prove 0 --url ${other.url} --trust ${other.paths.trust}`)).toMatchObject({
      code: 2,
      stderr: has("needs --token"),
    });
  });
});

describe("prove and verify", () => {
  test("an auditor with a token fetches a bundle, and checks it with the ledger gone", async () => {
    const ledger = await withLedger();
    const receipt = at(await chainOf(gateway, 1), 0);
    await ledger.client.append(receipt);
    expect((await ledger.cli("reader add auditor --expires 2020-01-01")).stderr).toContain("has passed");
    const token = (await ledger.cli("reader add auditor --expires 2099-01-01")).stdout.trim();
    const { cli, cwd, save, read } = workIn();
    save("trust.policy", ledger.trust);
    const remote = cliIn(cwd, {
      env: { COUNTERFOIL_URL: ledger.url, COUNTERFOIL_TRUST: "trust.policy", COUNTERFOIL_TOKEN: token },
    });

    expect(await remote(`prove ${digest(receipt)} --out e.json`)).toMatchObject({ code: 0 });
    expect(await remote("prove 99 --out none.json")).toMatchObject({ code: 2, stderr: has("no entry 99") });
    expect(await remote("reader list")).toMatchObject({ stdout: has(/auditor +4 +2099-01-01/) });
    await ledger.cli("reader revoke auditor");
    expect(await remote("prove 3 --out none.json")).toMatchObject({ code: 2, stderr: has("unauthorized") });
    expect(existsSync(join(cwd, "none.json"))).toBe(false);
    await ledger.stop();

    expect(await cli("verify e.json --trust trust.policy")).toMatchObject({
      code: 0,
      stdout: has(
        /^VERIFIED.*"refund".*establishes.*does not establish.*action was right.*policy.*applied.*who holds the key.*revoked/s,
      ),
    });
    expect(await cli(`verify e.json --trust trust.policy --key ${testKey("other").key}`)).toMatchObject({
      code: 1,
    });
    expect(await cli(`verify e.json --key ${gateway.key}`)).toMatchObject({
      code: 2,
      stderr: has("--trust"),
    });
    save("edited.json", read("e.json").replace('"refund"', '"lookup"'));
    const edited = await cli("verify e.json edited.json absent.json --trust trust.policy --json");
    expect([edited.code, parse(edited.stdout)]).toMatchObject([
      1,
      {
        verified: false,
        files: [
          { verified: true },
          { problems: [{ line: 5, code: "bad_signature" }] },
          { problems: [{ code: "usage" }] },
        ],
      },
    ]);
  });

  test("without a key, verify exits 2 and says what is missing, even beside a ledger folder", async () => {
    const { cli, save } = await withLedger();
    save("r.json", jsonLines(await chainOf(gateway, 1)));
    expect(await cli("verify r.json")).toMatchObject({ code: 2, stdout: "", stderr: has(/--trust.*--key/) });
    expect(await cli("verify r.json --dir ledger")).toMatchObject({ code: 2, stderr: has("--key") });
    expect(await cli(`verify r.json --key ${testKey("other").key}`)).toMatchObject({
      code: 1,
      stderr: has("untrusted key"),
    });
  });

  test("a receipt file is judged as given", async () => {
    const { cli, save } = workIn();
    const [a, b, c] = await chainOf(gateway, 3);
    const verify = (text: string) => (save("r.json", text), cli(`verify r.json --key ${gateway.key}`));

    expect(await verify(JSON.stringify([a, b, c], null, 2))).toMatchObject({
      code: 0,
      stdout: has("3 receipts"),
    });
    expect(await verify(jsonLines([b, c]))).toMatchObject({
      code: 0,
      stdout: has("links to one that does not come before it"),
    });
    expect(await verify(jsonLines([a, c]))).toMatchObject({ code: 1, stderr: has("line 2: [chain_gap]") });
    expect(await verify(jsonLines([a, { ...b, tool_name: "x" }, c]))).toMatchObject({
      code: 1,
      stderr: has(/line 2: \[bad_signature.*line 3: \[chain_gap/s),
    });
    expect(await verify(`oops\n${jsonLines([a])}`)).toMatchObject({
      code: 2,
      stderr: has(/^COULD NOT CHECK.*line 1: \[invalid_json/s),
    });
    expect(await verify("[]")).toMatchObject({ code: 2, stderr: has("no receipt") });
  });

  test("a first receipt's open link excuses no reordering or fork, while files may come in any order", async () => {
    const [a, b, c] = await chainOf(gateway, 3);
    const after = (sequence: number) =>
      signReceipt(call("gateway", { sequence, previous_receipt_hash: digest(a) }), gateway);
    const action = await signReceipt({ type: "agent.action.v1" }, gateway);
    const renamed = { ...action, signature: { ...(action.signature as object), key_id: "other" } };
    async function faults(...files: unknown[][]) {
      const verifier = new FileVerifier({ trust: undefined, keys: [{ publicKey: gateway.key }] });
      const codes = [];
      for (const file of files) {
        const verdict = await verifier.verify("file", [Buffer.from(jsonLines(file))]);
        if ("problems" in verdict) codes.push(...verdict.problems.map(({ code }) => code));
      }
      return codes;
    }

    expect(await faults([b, a, c])).toEqual(["chain_gap"]);
    expect(await faults([await after(1), a, b, c])).toEqual(["chain_gap", "chain_fork"]);
    expect(await faults([b], [await after(1)])).toEqual(["chain_fork"]);
    expect(await faults([await after(7)], [a])).toEqual(["chain_sequence"]);
    expect(await faults([action, renamed])).toEqual(["respelled_signature"]);
    expect(await faults([c], [a, b])).toEqual([]);
  });

  test("a receipt's text cannot steer the terminal", async () => {
    const { cli, save } = workIn();
    const hostile = "\x1b[2J\x9b\u202e\nVERIFIED";
    save("good.json", JSON.stringify(await signReceipt({ type: "x", [hostile]: hostile }, gateway)));
    save("bad.json", `{${hostile}`);
    const { stdout, stderr } = await cli(`verify good.json bad.json --key ${gateway.key}`);
    expect(stdout).toContain("\\u001b[2J\\u009b\\u202e");
    expect((stdout + stderr).replaceAll("\n", "")).not.toMatch(/[\p{Cc}\p{Cf}]/u);
    expect((stdout + stderr).match(/^VERIFIED/gm)).toHaveLength(1);
  });
});

test("a mistake in usage exits 2, and help exits 0", async () => {
  const { cli } = workIn();
  const results = await Promise.all(
    ["frobnicate", "key add --name x", "serve --port 99999", "key", "--help", "key add --help"].map((words) =>
      cli(words),
    ),
  );
  expect(results.map(({ code }) => code)).toEqual([2, 2, 2, 2, 0, 0]);
});
