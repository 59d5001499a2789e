import { createHash } from "node:crypto";
import { describe, expect, test } from "vitest";
import {
  digest,
  type JsonObject,
  keyOf,
  parseTrust,
  readJwks,
  ReceiptChain,
  registrationOf,
  type Signer,
  signerFromSeed,
  signReceipt,
  verifyBundle,
  verifyChain,
  verifyReceipt,
} from "../src/index.js";
import { canonical, without } from "../src/receipt/json.js";
import { formatKey } from "../src/receipt/keys.js";
import { startLedger } from "./support/ledger.js";
import { at, bytesOf, call, range, testKey, thrownBy } from "./support/receipts.js";

const mlDsaKey = (name: string) => signerFromSeed(createHash("sha256").update(name).digest(), "ML-DSA-65");
const [classic, quantum, companion] = [testKey("classic"), mlDsaKey("quantum"), mlDsaKey("companion")];
const plain = testKey("hybrid");
const hybrid: Signer = { ...plain, companion };
const textOf = (signer: Signer) => formatKey(keyOf(signer));
const hex = (bytes: Uint8Array) => Buffer.from(bytes).toString("hex");

async function ledgerWith(...signers: Signer[]) {
  const running = await startLedger();
  const register = (signer: Signer, terms: object = {}) =>
    running.client.administer(
      { ...registrationOf(keyOf(signer)), role: "gateway", name: "agent", ...terms },
      running.admin,
    );
  for (const signer of signers) await register(signer, { key_id: "kid" });
  const outcomeOf = (receipt: object) =>
    running.post(JSON.stringify(receipt)).then(async (reply) => {
      const { error } = (await reply.json()) as { error?: { code: string } };
      return error?.code ?? "logged";
    });
  return { ...running, register, outcomeOf };
}

async function envelope(signer: Signer, previous?: JsonObject): Promise<JsonObject> {
  const payload = {
    type: "protectmcp:decision",
    issuer_id: "kid",
    issued_at: "2026-07-08T15:00:00Z",
    ...(previous && { previousReceiptHash: digest(previous) }),
  };
  const sig = hex(await signer.sign(Buffer.from(canonical(payload))));
  return { payload, signature: { alg: signer === quantum ? "ML-DSA-65" : "EdDSA", kid: "kid", sig } };
}

describe("ML-DSA-65", () => {
  test("flat and Acta chains mix algorithms, and are logged, found and proved", async () => {
    const { client, trust } = await ledgerWith(classic, quantum, hybrid);
    const [flat, acta]: [JsonObject[], JsonObject[]] = [[], []];
    for (const signer of [classic, quantum, hybrid, quantum])
      flat.push(await new ReceiptChain(signer, { after: flat.at(-1) }).sign(call("agent")));
    for (const signer of [quantum, classic, quantum]) acta.push(await envelope(signer, acta.at(-1)));
    const older = {
      v: 2,
      type: "decision",
      algorithm: "ML-DSA-65",
      kid: "kid",
      issued_at: "2026-07-08T15:00:00Z",
    };
    const flatActa = { ...older, signature: hex(await quantum.sign(Buffer.from(canonical(older)))) };

    const all = [...flat, ...acta, flatActa];
    expect(verifyChain(all, [classic, quantum, hybrid].map(textOf))).toHaveLength(8);
    for (const receipt of all) expect((await client.append(receipt)).findings).toEqual([]);
    let text = "";
    for await (const piece of client.proveAll({ signer: "agent" })) text += piece.text;
    expect(verifyBundle(text, parseTrust(trust)).receipts.map(({ receipt }) => receipt)).toEqual(all);
  });

  test("an edit, another algorithm's name, or a stranger's key is refused", async () => {
    const { outcomeOf } = await ledgerWith(quantum, classic);
    const [flat, acta] = [await signReceipt(call("agent"), quantum), await envelope(quantum)];
    const renamed = (receipt: JsonObject, alg: string) => ({
      ...receipt,
      signature: { ...(receipt.signature as object), alg },
    });
    const cases = [
      [{ ...flat, tool_name: "other" }, "bad_signature"],
      [{ ...acta, payload: { ...(acta.payload as object), more: 1 } }, "bad_signature"],
      [renamed(flat, "EdDSA"), "respelled_signature"],
      [renamed(flat, "ml-dsa-65"), "respelled_signature"],
      [renamed(await envelope(classic), "ML-DSA-65"), "respelled_signature"],
      [await signReceipt(call("agent"), companion), "unknown_key"],
      [flat, "logged"],
    ] as const;
    for (const [receipt, outcome] of cases) expect(await outcomeOf(receipt)).toBe(outcome);
  });

  test("an admin's key may be one, and a registration must name its algorithm", async () => {
    const { client, register } = await ledgerWith();
    await expect(register(quantum, { algorithm: "Ed25519" })).rejects.toMatchObject({
      code: "control_conflict",
    });
    await register(quantum, { role: "admin", name: "root" });
    const added = await client.administer(
      { ...registrationOf(keyOf(classic)), role: "gateway", name: "g" },
      quantum,
    );
    expect((await client.prove(added.index)).receipts[0]?.signer.name).toBe("root");
  });

  test("a request full of them does not hold up another gateway's", async () => {
    const { ledger } = await ledgerWith(quantum, classic);
    const one = bytesOf(await signReceipt(call("agent"), quantum));
    const own = [bytesOf(await signReceipt(call("agent"), classic))];
    const order: string[] = [];
    const slow = range(64).map(() => ledger.append(range(16).map(() => one)).then(() => order.push("slow")));
    await Promise.all([...slow, ledger.append(own).then(() => order.push("quick"))]);
    expect(order.indexOf("quick")).toBeLessThan(32);
  });
});

describe("a companion", () => {
  test("both signatures are needed, each of these very fields", async () => {
    const { outcomeOf } = await ledgerWith(hybrid);
    const fields = call("agent");
    const both = await signReceipt(fields, hybrid);
    const unsigned = { ...without(both, "signature"), type: fields.type };
    const inner = both.companion_signature as JsonObject;
    const cases = [
      [await signReceipt(fields, plain), "missing_companion"],
      [
        await signReceipt({ ...fields, companion_signature: { ...inner, sig: "" } }, plain),
        "missing_companion",
      ],
      [await signReceipt(fields, { ...plain, companion: quantum }), "missing_companion"],
      // As one who had broken Ed25519 alone could.
      [await signReceipt({ ...unsigned, tool_name: "other" }, plain), "bad_signature"],
      [without(both, "companion_signature"), "bad_signature"],
      [unsigned, "malformed"],
      [{ ...fields, signature: inner }, "bad_signature"],
      [await signReceipt(fields, companion), "unknown_key"],
      [await envelope(plain), "missing_companion"],
      [both, "logged"],
    ] as const;
    for (const [i, [receipt, outcome]] of cases.entries())
      expect([i, await outcomeOf(receipt)]).toEqual([i, outcome]);
    expect(thrownBy(() => verifyReceipt(at(cases, 0)[0], [textOf(hybrid)]))).toMatchObject({
      code: "missing_companion",
    });
  });

  test("an Acta envelope carries it in its payload", async () => {
    const { outcomeOf } = await ledgerWith(hybrid);
    const fields = { type: "protectmcp:decision", issuer_id: "kid", issued_at: "2026-07-08T15:00:00Z" };
    const inner = await companion.sign(
      Buffer.from(`counterfoil companion v1\n${plain.key}\n${canonical(fields)}`),
    );
    const sig = Buffer.from(inner).toString("base64url");
    const payload = {
      ...fields,
      companion_signature: { alg: "ML-DSA-65", public_key: textOf(companion), sig },
    };
    const outer = hex(await plain.sign(Buffer.from(canonical(payload))));
    expect(await outcomeOf({ payload, signature: { alg: "EdDSA", kid: "kid", sig: outer } })).toBe("logged");
  });

  test("it is published with its key, and can never be added later, dropped or changed", async () => {
    const { register, outcomeOf, get } = await ledgerWith(hybrid);
    await register(plain, { agents: ["*"] });
    expect(await outcomeOf(await signReceipt(call("agent"), plain))).toBe("missing_companion");
    await register(quantum);
    expect(
      readJwks((await (await get("/.well-known/agent-keys.json")).json()) as JsonObject).map(formatKey),
    ).toEqual([hybrid, quantum].map(textOf));

    const refused = [
      register({ ...plain, companion: quantum }),
      register({ ...classic, companion: plain }),
      register({ ...classic, companion }, { role: "admin", name: "root" }),
    ];
    refused.push(register(classic).then(() => register({ ...classic, companion })));
    for (const each of refused) await expect(each).rejects.toMatchObject({ code: "control_conflict" });
  });
});
