import { createHash } from "node:crypto";
import canonicalize from "canonicalize";
import { describe, expect, test } from "vitest";
import { digest, type JsonObject, signReceipt, toolCall, verifyReceipt } from "../src/index.js";
import { addKey, jsonLines, type TestKey, testKey, thrownBy } from "./support/receipts.js";
import { has, parse, withLedger, workIn } from "./support/work.js";

const [gateway, other] = [testKey("gateway"), testKey("other")];
const jcs = (value: unknown) => canonicalize(value) ?? "";
const hexHash = (text: string) => createHash("sha256").update(text).digest("hex");
const hexKey = ({ publicKey }: TestKey) => Buffer.from(publicKey).toString("hex");
const hexSig = async (text: string, signer = gateway) =>
  Buffer.from(await signer.sign(Buffer.from(text))).toString("hex");
const refusal = (value: unknown) => thrownBy(() => verifyReceipt(value, [gateway.key]));

const DECIDED = {
  type: "protectmcp:decision",
  tool_name: "read",
  decision: "allow",
  issued_at: "2026-07-15T12:00:00Z",
};

async function envelope(extra: object = {}, signer = gateway, write = jcs) {
  const payload = { ...DECIDED, issuer_id: "generated", ...extra };
  return {
    payload,
    signature: { alg: "EdDSA", kid: payload.issuer_id, sig: await hexSig(write(payload), signer) },
  };
}

async function nobulex(extra: object = {}) {
  const action = { agent_id: "gateway", action_type: "send", scope: "", timestamp_ms: 1_780_000_000_000 };
  const signed = {
    ...action,
    action_ref: hexHash(jcs(action)),
    verdict: "DENY",
    version: "nobulex-receipt-v0.1",
    ...extra,
  };
  return { ...signed, signature: await hexSig(jcs(signed)), signer_public_key: hexKey(gateway) };
}

describe("Acta", () => {
  test("issuers that share a kid are told apart, and links of both spellings are followed", async () => {
    const { client, admin, cli } = await withLedger([]);
    for (const signer of [gateway, other])
      await client.administer(addKey(signer, { key_id: "generated" }), admin);
    const first = await envelope({}, other);
    const second = await envelope(
      { previousReceiptHash: digest(first).slice(7), public_key: hexKey(other) },
      other,
    );
    const flat = {
      v: 2,
      type: "d",
      algorithm: "ed25519",
      kid: "generated",
      issued_at: DECIDED.issued_at,
      payload: { tool: "get" },
    };
    const receipts = [
      first,
      second,
      await envelope({ previousReceiptHash: digest(second) }, other),
      await envelope({ previousReceiptHash: digest(second), n: 1 }),
      { ...flat, signature: await hexSig(jcs(flat)) },
    ];
    for (const receipt of receipts) await client.append(receipt);
    const { stdout } = await cli("search --json --order oldest --since 2026-07-15 --until 2026-07-15");
    expect(stdout.trim().split("\n").map(parse)).toMatchObject([
      ...[0, 1, 2].map(() => ({ agent: "other", tool: "read", decision: "allow", findings: [] })),
      { agent: "gateway", findings: [{ code: "chain_foreign" }] },
      { agent: "gateway", tool: "get", type: "d" },
    ]);
    expect(parse((await cli("audit --json")).stdout).findings).toMatchObject([{ index: 7 }]);
  });

  test("a signed message has one spelling, and cannot pose as an approval", async () => {
    const good = await envelope();
    const { payload, signature } = good;
    const flatWrapper = {
      alg: "EdDSA",
      sig: Buffer.from(signature.sig, "hex").toString("base64url"),
      public_key: gateway.key,
    };
    const cases: [string, unknown][] = [
      ["nothing was thrown", good],
      ["respelled_signature", { payload, signature: { ...signature, sig: signature.sig.toUpperCase() } }],
      ["respelled_signature", { payload, signature: { ...signature, kid: "another" } }],
      ["rewrapped_signature", { payload, signature: { ...signature, note: "" } }],
      ["rewrapped_signature", { ...good, note: "" }],
      ["rewrapped_signature", { ...payload, signature: signature.sig }],
      ["rewrapped_signature", { ...payload, signature: flatWrapper }],
      ["rewrapped_signature", await envelope({ v: 2 })],
      ["rewrapped_signature", await envelope({ signature: null })],
      ["unknown_key", await envelope({ public_key: hexKey(other) })],
      ["malformed", await envelope({ public_key: hexKey(gateway), verification_jwk: { x: other.key } })],
      ["malformed", await envelope({ type: "human.approval.v1" })],
      ["malformed", await envelope({ type: "ledger.key.v1" })],
      // Integer-like names in numeric order, as protect-mcp once signed them.
      [
        "bad_signature",
        await envelope({ a: { 9: 0, 10: 0 } }, gateway, (value) => JSON.stringify(JSON.parse(jcs(value)))),
      ],
    ];
    expect(cases.map(([, value]) => refusal(value))).toMatchObject(cases.map(([code]) => ({ code })));
  });

  test("protect-mcp's unsigned line is named, and breaks no chain that links through it", async () => {
    const { cli, save } = workIn();
    const first = await envelope();
    const unsigned = {
      type: "scopeblind.signing_failure.v1",
      tool: "read",
      previousReceiptHash: digest(first).slice(7),
    };
    save(
      "log.jsonl",
      jsonLines([first, unsigned, await envelope({ previousReceiptHash: digest(unsigned).slice(7) })]),
    );
    const { code, stdout } = await cli(`verify log.jsonl --json --key ${gateway.key}`);
    expect([code, parse(stdout).files]).toMatchObject([
      2,
      [{ problems: [{ line: 2, message: has("unsigned line") }] }],
    ]);
  });
});

describe("nobulex", () => {
  test("what is unsigned makes no second entry, and reaches neither the log nor an index", async () => {
    const { client, post, cli } = await withLedger();
    const receipt = await nobulex();
    const previous = "0".repeat(64);
    const spellings = [
      { ...receipt, policy_version: "forged", conversation_id: "forged", metadata: {} },
      receipt,
      { ...receipt, scope: undefined },
      { index: 0, prev_hash: previous, chain_hash: hexHash(previous + receipt.action_ref), receipt },
    ];
    const replies = [];
    for (const each of spellings) replies.push(await (await post(JSON.stringify(each))).json());
    expect(replies).toMatchObject(
      spellings.map((_, i) => ({ index: 3, receipt_hash: digest(receipt), duplicate: i > 0 })),
    );
    expect((await client.prove(3)).receipts[0]?.receipt).toEqual(receipt);
    expect(parse((await cli("search --json --decision deny")).stdout)).toMatchObject({
      tool: "send",
      policy: null,
      conversation: null,
    });
    expect((await cli("search --json --policy forged")).stdout).toBe("");
  });

  test("the fields that newer releases sign are kept, and cannot be changed or dropped", async () => {
    const receipt = await nobulex({ policy_version: "p2", attempt_id: "1", metadata: { a: 1 } });
    expect(verifyReceipt(receipt, [gateway.key]).receipt).toEqual(receipt);
    for (const change of [
      { policy_version: "p3" },
      { policy_version: undefined },
      { metadata: {} },
      { verdict: "ALLOW" },
    ])
      expect(refusal({ ...receipt, ...change })).toMatchObject({ code: "bad_signature" });
    expect(refusal({ ...receipt, signature: receipt.signature.toUpperCase() })).toMatchObject({
      code: "respelled_signature",
    });
    expect(refusal(await nobulex({ action_ref: "00" }))).toMatchObject({ code: "malformed" });
  });

  test("verify shows only signed fields", async () => {
    const { cli, save } = workIn();
    save("r.json", JSON.stringify({ ...(await nobulex()), approved_by: "the director" }));
    const { code, stdout } = await cli(`verify r.json --key ${gateway.key}`);
    expect([code, stdout.includes("director")]).toEqual([0, false]);
    expect(stdout).toContain('"approved_by" is not signed');
  });
});

test.each([
  [{ hello: "world" }, "an unknown shape"],
  [{ claims: {}, signature: "00" }, "an unknown shape"],
  [{ agent_did: "did:x", signature: "00", signer_public_key: "00" }, "Agent Governance Toolkit"],
])("%o is named as %s, which is no verdict", (value: JsonObject, name) => {
  expect(refusal(value)).toMatchObject({ code: "unsupported_format", kind: "unchecked", message: has(name) });
});

test("verify checks disclosed arguments and results, in a receipt or a bundle", async () => {
  const { client, cli, save } = await withLedger();
  const receipt = await signReceipt(
    toolCall({ agent: "gateway", tool: "pay", args: { b: 1, a: "é" }, result: "ok" }),
    gateway,
  );
  await client.append(receipt);
  await cli("prove 3 --out bundle.json");
  save("r.json", JSON.stringify(receipt));
  save("acta.json", JSON.stringify(await envelope()));
  save("args.json", '\ufeff{\r\n  "a": "\\u00e9",\r\n  "b": 1.0\r\n}');
  save("ok.json", '"ok"\n');
  const verify = (words: string) => cli(`verify ${words} --dir ledger --key ${gateway.key}`);

  for (const file of ["r.json", "bundle.json"]) {
    expect(await verify(`${file} --args args.json --result ok.json`)).toMatchObject({
      code: 0,
      stdout: has("the given arguments and result"),
    });
    expect(await verify(`${file} --args args.json --result args.json`)).toMatchObject({
      code: 1,
      stderr: has(/digest_mismatch.*the given result/),
    });
  }
  expect(await verify("acta.json --args args.json")).toMatchObject({
    code: 2,
    stderr: has("to compare with"),
  });
});
