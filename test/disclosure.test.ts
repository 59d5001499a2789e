import { readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { rootOf } from "../src/merkle/hash.js";
import { fieldHash, inTreeOrder } from "../src/receipt/commitment.js";
import { readEntry } from "../src/receipt/entry.js";
import { checkDisclosure, disclosuresOf } from "../src/receipt/disclosure.js";
import {
  addDisclosures,
  commitFields,
  disclose,
  parseTrust,
  signReceipt,
  verifyBundle,
  verifyDisclosure,
} from "../src/index.js";
import { ROOT } from "./support/cli.js";
import { startLedger } from "./support/ledger.js";
import { NaiveTree } from "./support/naive-tree.js";
import { at, call, range, testKey, thrownBy } from "./support/receipts.js";
import { has, withLedger } from "./support/work.js";

const gateway = testKey("gateway");

async function committed(values: object, extra: object = {}) {
  const { root, fields } = commitFields(values);
  return {
    fields,
    root,
    receipt: await signReceipt(call("gateway", { committed_fields_root: root, ...extra }), gateway),
  };
}

test("every field of every small tree has RFC 6962's proof, and no changed disclosure passes", async () => {
  for (const size of range(12, 1)) {
    const names = range(size).map((i) => `f${String(i).padStart(2, "0")}`);
    const { receipt, fields } = await committed(Object.fromEntries(names.map((name, i) => [name, i])));
    const tree = new NaiveTree((i) => Buffer.from(JSON.stringify(at(fields, i))));
    for (const [i, disclosure] of disclose(receipt, fields, names).entries()) {
      const { proof } = disclosure;
      expect(proof.siblings.map((each) => Buffer.from(each, "hex").toString("base64"))).toEqual(
        tree.inclusion(i, size),
      );
      expect(verifyDisclosure(receipt, disclosure, [gateway.key])).toEqual({ name: names[i], value: i });
      const changes = [
        { value: String(i) },
        { name: "other" },
        { salt: "" },
        { parent_receipt_hash: "0".repeat(64) },
        { proof: { ...proof, index: i + 1 } },
        { proof: { ...proof, siblings: [...proof.siblings, "0".repeat(64)] } },
      ];
      for (const change of changes)
        expect(
          thrownBy(() => verifyDisclosure(receipt, { ...disclosure, ...change }, [gateway.key])),
        ).toMatchObject({
          code: "bad_disclosure",
        });
    }
  }
});

test("a disclosure holds no other field's name, value or salt, and equal values commit differently", async () => {
  const values = fc.dictionary(fc.uuid(), fc.uuid(), { minKeys: 2, maxKeys: 9 });
  await fc.assert(
    fc.asyncProperty(values, async (given) => {
      const { receipt, fields, root } = await committed({ ...given, amount: 42 });
      const text = JSON.stringify(disclose(receipt, fields, ["amount"]));
      const hidden = fields
        .filter(({ name }) => name !== "amount")
        .flatMap(({ name, salt }) => [name, salt, given[name] ?? ""]);
      expect(hidden.filter((each) => text.includes(each))).toEqual([]);
      expect(commitFields({ ...given, amount: 42 }).root).not.toBe(root);
    }),
    { numRuns: 30 },
  );
});

test("a disclosure proves nothing without a trusted signature", async () => {
  const { receipt, fields } = await committed({ amount: 42 });
  const [disclosure] = disclose(receipt, fields, ["amount"]);
  expect(thrownBy(() => verifyDisclosure(receipt, disclosure, [testKey("other").key]))).toMatchObject({
    code: "unknown_key",
  });
  expect(thrownBy(() => disclose(receipt, fields, ["amuont"]))).toMatchObject({ code: "usage" });
  expect(thrownBy(() => disclose(receipt, commitFields({ amount: 42 }).fields, ["amount"]))).toMatchObject({
    code: "bad_disclosure",
  });
});

test("in a gateway's receipt, another root cannot speak for the arguments", async () => {
  const { receipt, fields } = await committed(
    { "args.amount": 5, reason: "r" },
    { commitments: "salted-fields-v1" },
  );
  const entry = readEntry(receipt);
  const real = at(
    disclosuresOf(entry, fields, (name) => name === "reason"),
    0,
  );
  expect(checkDisclosure(entry, real).value).toBe("r");
  expect(thrownBy(() => disclose(receipt, fields, ["args.amount"]))).toMatchObject({
    code: "bad_disclosure",
  });
});

test("a bundle carries disclosures, each once, after its own receipt", async () => {
  const { client, trust } = await startLedger({ gateways: [gateway] });
  const [one, two] = [await committed({ amount: 42, to: null }), await committed({ amount: 7 })];
  for (const { receipt } of [one, two]) await client.append(receipt);
  const { text, receipts } = await client.prove(3);
  const verify = (bundle: string) => verifyBundle(bundle, parseTrust(trust));

  const first = await addDisclosures(text, disclose(one.receipt, one.fields, ["amount"]));
  const both = await addDisclosures(first, disclose(one.receipt, one.fields, ["amount", "to"]));
  const about = { index: 3, receiptHash: at(receipts, 0).receiptHash };
  expect(verify(both).disclosed).toEqual([
    { name: "amount", value: 42, ...about },
    { name: "to", value: null, ...about },
  ]);

  const members = JSON.parse(first) as object[];
  const stranger = disclose(two.receipt, two.fields, ["amount"]);
  const cases = [
    [first.replace('"value":42', '"value":4'), "bad_disclosure"],
    [JSON.stringify([...members, ...stranger]), "bad_disclosure"],
    [JSON.stringify([...members, members.at(-1)]), "bad_disclosure"],
    [JSON.stringify(members.toSpliced(2, 0, at(members, -1))), "malformed"],
    [first.replace('"version":2', '"version":1'), "malformed"],
    [first.replace('"version":2', '"version":3'), "unsupported_version"],
  ] as const;
  for (const [bundle, code] of cases) expect(thrownBy(() => verify(bundle))).toMatchObject({ code });
  await expect(addDisclosures(text, stranger)).rejects.toThrow("not among those given");
});

test("a kept bundle of version 2, with disclosures and post-quantum signatures, still verifies", () => {
  const read = (name: string) => readFileSync(join(ROOT, "test/fixtures/bundle-2", name), "utf8");
  const { receipts, disclosed } = verifyBundle(read("bundle.json"), parseTrust(read("trust.policy")));
  expect(
    receipts.map(({ receipt }) => [
      (receipt.signature as { alg: string }).alg,
      "companion_signature" in receipt,
    ]),
  ).toEqual([
    ["EdDSA", true],
    ["EdDSA", true],
    ["ML-DSA-65", false],
  ]);
  expect(disclosed.map(({ name, value }) => [name, value])).toEqual([
    ["policy.permissions", { allow: ["refund"] }],
    ["args.amount", 42],
    ["rule", "refund"],
    ["args.amount", 42],
    ["result", "feito"],
  ]);
});

test("a receipt that commits to one name twice is refused, wherever its disclosures come from", async () => {
  const fields = [1, 999].map((value) => ({ name: "amount", salt: "s", value }));
  const root = Buffer.from(rootOf(inTreeOrder(fields).map(fieldHash))).toString("hex");
  const receipt = await signReceipt(call("gateway", { committed_fields_root: root }), gateway);
  const both = disclose(receipt, fields, ["amount"]);
  const { cli, save, client } = await withLedger();
  save("r.json", JSON.stringify(receipt));
  save("both.json", JSON.stringify(both));
  save("same.json", JSON.stringify([both[0], both[0]]));
  const verify = (file: string) => cli(`verify r.json --key ${gateway.key} --disclosures ${file}`);
  expect(await verify("both.json")).toMatchObject({ code: 1, stderr: has("two values") });
  expect(await verify("same.json")).toMatchObject({ code: 0, stdout: has("the disclosed field is") });
  await expect(
    addDisclosures((await client.prove((await client.append(receipt)).index)).text, both),
  ).rejects.toThrow("two values");
});
