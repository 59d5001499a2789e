import { createHash, createPublicKey, verify } from "node:crypto";
import canonicalize from "canonicalize";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import {
  CounterfoilError,
  digest,
  type JsonObject,
  readJwks,
  ReceiptChain,
  signReceipt,
  verifyChain,
  verifyReceipt,
} from "../src/index.js";
import { readEntry } from "../src/receipt/entry.js";
import { toJson } from "../src/receipt/json.js";
import { thumbprint } from "../src/receipt/keys.js";
import { at, call, chainOf, range, testKey, thrownBy } from "./support/receipts.js";

const gateway = testKey("gateway");
const stranger = testKey("stranger");
const jcs = (value: unknown) => Buffer.from(canonicalize(value) ?? "");
const fields = call("gateway", { note: "ação", amount: 12.5 });
const receipt = await signReceipt(fields, gateway);
const wrapper = receipt.signature as { alg: string; sig: string; public_key: string };
const rewrap = (changes: object) => ({ ...receipt, signature: { ...wrapper, ...changes } });
const refusal = (value: unknown) => thrownBy(() => verifyReceipt(value, [gateway.key]));

async function signedOver(body: object, message: Uint8Array) {
  return {
    ...body,
    signature: { ...wrapper, sig: Buffer.from(await gateway.sign(message)).toString("base64url") },
  };
}

describe("a receipt", () => {
  test("is plain Ed25519 over the RFC 8785 form without its signature", () => {
    const key = createPublicKey({ key: { kty: "OKP", crv: "Ed25519", x: gateway.key }, format: "jwk" });
    expect(verify(null, jcs(fields), key, Buffer.from(wrapper.sig, "base64url"))).toBe(true);
    expect(verifyReceipt(receipt, [stranger.key, Buffer.from(gateway.publicKey).toString("hex")])).toEqual({
      receipt,
      receiptHash: `sha256:${createHash("sha256").update(jcs(receipt)).digest("hex")}`,
      publicKey: gateway.key,
    });
  });

  test("may have any other members, also ones named like its own", () => {
    const name = fc.oneof(
      fc.string({ unit: "binary" }),
      fc.constantFrom("signaturd", "signaturf", "payload", "9", "10"),
    );
    const value = fc.oneof(fc.string(), fc.integer(), fc.constant({ signature: { alg: "EdDSA" }, z: 1 }));
    fc.assert(
      fc.property(fc.dictionary(name, value), (extra) => {
        const entry = readEntry(toJson({ ...extra, type: "x", signature: wrapper }));
        expect(Buffer.from(entry.signed).toString()).toBe(canonicalize({ ...extra, type: "x" }));
      }),
    );
  });

  test("is never trusted for the key inside it", async () => {
    expect(thrownBy(() => verifyReceipt(receipt, []))).toMatchObject({
      code: "no_trusted_key",
      kind: "unchecked",
    });
    expect(refusal(await signReceipt(fields, stranger))).toMatchObject({
      code: "unknown_key",
      kind: "false",
    });
  });

  test.each(Object.keys(fields))("fails if %s is changed or removed", (name) => {
    expect(refusal({ ...receipt, [name]: "other" })).toMatchObject({ code: "bad_signature" });
    expect(refusal({ ...receipt, [name]: undefined })).toBeInstanceOf(CounterfoilError);
  });

  test("signed over its SHA-256 is refused for that reason", async () => {
    const prehashed = await signedOver(fields, createHash("sha256").update(jcs(fields)).digest());
    expect(refusal(prehashed)).toMatchObject({
      code: "prehashed_signature",
      message: expect.stringContaining("SHA-256") as string,
    });
  });

  test("may be 65,535 bytes and no more", async () => {
    const room = 65_535 - jcs(await signReceipt({ type: "x", pad: "" }, gateway)).length;
    expect(jcs(await signReceipt({ type: "x", pad: "a".repeat(room) }, gateway))).toHaveLength(65_535);
    await expect(signReceipt({ type: "x", pad: `é${"a".repeat(room - 1)}` }, gateway)).rejects.toMatchObject({
      code: "entry_too_large",
    });
  });

  test("is held to the window and id of a pinned JWK", async () => {
    const jwk = {
      kty: "OKP",
      crv: "Ed25519",
      x: gateway.key,
      kid: "k1",
      valid_until: "2020-01-01T00:00:00Z",
    };
    const keys = readJwks({ keys: [{ kty: "RSA" }, jwk] });
    const action = (executed_at: string, keyId: string) =>
      signReceipt({ type: "agent.action.v1", executed_at }, gateway, { keyId });
    expect(verifyReceipt(await action("2019-12-31T23:59:59Z", "k1"), keys).publicKey).toBe(gateway.key);
    const [late, misnamed] = [
      await action("2020-01-01T00:00:00Z", "k1"),
      await action("2019-01-01T00:00:00Z", "k2"),
    ];
    expect(thrownBy(() => verifyReceipt(late, keys))).toMatchObject({ code: "outside_window" });
    expect(thrownBy(() => verifyReceipt(misnamed, keys))).toMatchObject({ code: "unknown_key" });
  });
});

describe("one signed message has one spelling", () => {
  const sigHex = Buffer.from(wrapper.sig, "base64url").toString("hex");
  // The last character of unpadded base64 has bits to spare.
  const withSpareBit = (text: string) =>
    text.slice(0, -1) + String.fromCharCode(text.charCodeAt(text.length - 1) + 1);

  test.each([
    ["respelled_signature", rewrap({ sig: withSpareBit(wrapper.sig) })],
    ["respelled_signature", rewrap({ sig: `${wrapper.sig}==` })],
    ["respelled_signature", rewrap({ sig: `${wrapper.sig}AA` })],
    ["respelled_signature", rewrap({ sig: sigHex })],
    ["respelled_signature", rewrap({ public_key: withSpareBit(wrapper.public_key) })],
    ["respelled_signature", rewrap({ public_key: `${wrapper.public_key}=` })],
    ["respelled_signature", rewrap({ alg: "Ed25519" })],
    ["rewrapped_signature", rewrap({ note: "hello" })],
    ["rewrapped_signature", rewrap({ public_key: undefined, key_id: thumbprint(gateway.key) })],
    ["rewrapped_signature", { ...fields, signature: sigHex }],
    ["rewrapped_signature", { payload: fields, signature: { alg: "EdDSA", kid: "k", sig: sigHex } }],
    ["rewrapped_signature", { payload: fields, signature: wrapper }],
    ["rewrapped_signature", { ...receipt, a: { signature: wrapper, z: 1 } }],
    ["malformed", rewrap({ alg: undefined })],
    ["malformed", fields],
    ["malformed", [receipt]],
    ["malformed", { ...receipt, agent_id: ["gateway"] }],
    [
      "unsupported_format",
      {
        payload: { type: "x", issuer_id: "k", issued_at: "now" },
        signature: { alg: "ES256", kid: "k", sig: sigHex },
      },
    ],
  ])("%s: case %#", (code, value) => {
    expect(refusal(value)).toMatchObject({ code });
  });

  test("the signature cannot be moved into a nested object", async () => {
    const nested = await signReceipt({ type: "x", a: { z: 1 } }, gateway);
    expect(refusal({ ...nested, a: { signature: nested.signature, z: 1 } })).toMatchObject({
      code: "rewrapped_signature",
    });
  });

  test.each([{ v: 2 }, { issuer_id: "k", issued_at: "now" }, { version: "nobulex-receipt-v0.1" }])(
    "another format's signed fields cannot wear the flat wrapper: %o",
    async (marks) => {
      const body = { ...fields, ...marks };
      expect(refusal(await signedOver(body, jcs(body)))).toMatchObject({ code: "rewrapped_signature" });
    },
  );

  test("an approval names its key by id, and cannot carry it instead", async () => {
    const approval = await signReceipt({ type: "human.approval.v1", approver_id: "gateway" }, gateway);
    const { sig, key_id } = approval.signature as JsonObject;
    expect(key_id).toBe(thumbprint(gateway.key));
    expect(refusal({ ...approval, signature: { ...wrapper, sig } })).toMatchObject({
      code: "rewrapped_signature",
    });
  });
});

describe("a chain", () => {
  const judged = (receipts: unknown[]) => thrownBy(() => verifyChain(receipts, [gateway.key]));

  test("links calls in the order they were made, and skips one that failed", async () => {
    const chain = new ReceiptChain(gateway);
    const results = await Promise.allSettled(
      range(4).map((n) => chain.sign({ type: n === 1 ? "" : "x", n })),
    );
    const receipts = results.flatMap((result) => (result.status === "fulfilled" ? [result.value] : []));
    expect(receipts).toMatchObject([
      { n: 0, sequence: 0, previous_receipt_hash: null },
      { n: 2, sequence: 1, previous_receipt_hash: digest(receipts[0]) },
      { n: 3, sequence: 2, previous_receipt_hash: digest(receipts[1]) },
    ]);
  });

  test("goes on under a new key, but not from a damaged receipt", async () => {
    const start = await chainOf(gateway, 2);
    const next = await new ReceiptChain(stranger, { after: start[1] }).sign(call("gateway"));
    expect(verifyChain([...start, next], [gateway.key, stranger.key])).toHaveLength(3);
    expect(
      thrownBy(() => new ReceiptChain(gateway, { after: { ...start[1], tool_name: "x" } })),
    ).toMatchObject({ code: "bad_signature" });
  });

  test("two that open with the same call are two receipts", async () => {
    const [first, second] = await Promise.all(range(2).map(() => new ReceiptChain(gateway).sign(fields)));
    expect(digest(first)).not.toBe(digest(second));
  });

  test("shows a receipt that was removed, moved, forked or misnumbered", async () => {
    const [chain, other] = [await chainOf(gateway, 3), await chainOf(gateway, 2)];
    const [a, b, c] = chain;
    const after = (previous: unknown, sequence: number) =>
      signReceipt(
        call("gateway", { sequence, previous_receipt_hash: previous ? digest(previous) : null }),
        gateway,
      );

    expect(verifyChain([a, at(other, 0), b, at(other, 1), c], [gateway.key])).toHaveLength(5);
    expect(judged([a, c])).toMatchObject({
      code: "chain_gap",
      message: expect.stringMatching(/^receipt 1/) as string,
    });
    expect(judged([b, c])).toMatchObject({ code: "chain_gap" });
    expect(judged([a, c, b])).toMatchObject({ code: "chain_gap" });
    expect(judged([a, b, await after(a, 1)])).toMatchObject({ code: "chain_fork" });
    expect(judged([a, await after(a, 2)])).toMatchObject({ code: "chain_sequence" });
    expect(judged([await after(null, 1)])).toMatchObject({ code: "chain_sequence" });
  });
});
