// Other tools' receipts, read in place from ../shared/vectors. Each folder's SOURCE.txt gives its origin.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import {
  digest,
  disclose,
  type Disclosure,
  type JsonObject,
  verifyDisclosure,
  verifyReceipt,
} from "../../src/index.js";
import { canonical } from "../../src/receipt/json.js";
import { ROOT } from "../support/cli.js";
import { at, jsonLines, testKey } from "../support/receipts.js";
import { has, parse, withLedger, workIn } from "../support/work.js";

const pathOf = (name: string) => join(ROOT, "../shared/vectors", name);
const readJson = (name: string): unknown => JSON.parse(readFileSync(pathOf(name), "utf8"));
const codeIn = (stderr: string) => /\[(\w+)\]/.exec(stderr)?.[1];

describe("Acta", () => {
  const expected = readJson("acta-testvectors/expected.json") as Record<
    string,
    { outcome: string; code: string | null }
  >;
  const EXITS: Record<string, number> = { valid: 0, invalid: 1, undecidable: 2 };
  const CODES: Record<string, string> = {
    chain_break: "chain_gap",
    malformed_chain_link: "chain_gap",
    unsupported_chain_hash_algorithm: "unsupported_format",
    key_outside_validity_window: "outside_window",
  };
  const keysOf = (file: string) => pathOf(`acta-testvectors/${file.split("/")[0]}/jwks.json`);

  test.each(Object.entries(expected))("%s offline", async (file, { outcome, code: reason }) => {
    const { code, stderr } = await workIn().cli(
      "verify",
      pathOf(`acta-testvectors/${file}`),
      "--key",
      keysOf(file),
    );
    expect([code, codeIn(stderr)]).toEqual([EXITS[outcome], CODES[reason ?? ""]]);
  });

  test("a ledger holds keys to their windows, and keeps a broken chain with its finding", async () => {
    const { cli } = await withLedger([]);
    const submit = (file: string) => cli("submit", pathOf(`acta-testvectors/${file}`));
    for (const folder of ["key-window", "chain-link"])
      await cli(`key add --name ${folder} --key`, keysOf(folder));
    expect(await submit("key-window/at-valid-from.json")).toMatchObject({ code: 0 });
    for (const file of ["at-valid-until", "before-valid-from"])
      expect(await submit(`key-window/${file}.json`)).toMatchObject({
        code: 1,
        stderr: has("[outside_window]"),
      });
    expect(codeIn((await submit("chain-link/sequence-linked.jsonl")).stderr)).toBeUndefined();
    for (const file of ["sequence-payload-only.jsonl", "uppercase-hex.json", "sha3-256-link.json"])
      expect(await submit(`chain-link/${file}`)).toMatchObject({ code: 0, stderr: has("[chain_gap]") });
    expect((await cli("audit")).code).toBe(3);
  });

  test("flat v2 verifies over its canonical text, and is found by its payload", async () => {
    const { cli } = await withLedger([]);
    const file = pathOf("acta-testvectors/flat-v2/receipt.json");
    const { receipt_canonical_sha256 } = readJson("acta-testvectors/flat-v2/expected-output.json") as Record<
      string,
      string
    >;
    expect(
      digest({ ...(readJson("acta-testvectors/flat-v2/receipt.json") as object), signature: undefined }),
    ).toBe(`sha256:${receipt_canonical_sha256}`);
    expect((await cli("verify", file, "--key", keysOf("flat-v2"))).code).toBe(0);
    await cli("key add --name aps --agent aps:* --key", keysOf("flat-v2"));
    await cli("submit", file);
    expect(
      parse((await cli("search --json --tool http.get --policy autoresearch-safe")).stdout),
    ).toMatchObject({ agent: "aps:agent:research-bot", decision: "allow" });
  });
});

describe("protect-mcp", () => {
  const { public_key_hex: key } = readJson("protect-mcp/public-key.json") as { public_key_hex: string };

  test("its log verifies, is admitted as written, and audits clean", async () => {
    const { cli, save } = await withLedger([]);
    const file = pathOf("protect-mcp/gateway-chain.jsonl");
    save("args.json", '{"path": "a.txt"}');
    expect(await cli(`verify --args args.json --key ${key}`, file)).toMatchObject({
      code: 0,
      stdout: has("3 receipts follow"),
    });
    await cli(`key add --name proxy --key ${key}`);
    expect(await cli("submit", file)).toMatchObject({
      code: 0,
      stderr: "4 receipts logged, 0 already in the log, 0 refused.\n",
    });
    const { code, stdout } = await cli("audit --json --receipts", file);
    expect([code, parse(stdout).chains]).toMatchObject([0, [{ signer: "proxy", receipts: 4 }]]);
  });

  test("a commitment receipt verifies offline only, and its disclosures lead to its root", async () => {
    const { cli, save } = await withLedger([]);
    const file = pathOf("protect-mcp/committed-receipt.json");
    await cli(`key add --name proxy --key ${key}`);
    expect(await cli(`verify --key ${key}`, file)).toMatchObject({
      code: 0,
      stdout: has("no ledger admits it"),
    });
    expect(await cli("submit", file)).toMatchObject({ code: 1, stderr: has("[prehashed_signature]") });

    const { receipt } = verifyReceipt(readJson("protect-mcp/committed-receipt.json"), [key]);
    expect(() => verifyReceipt({ ...receipt, decision: "deny" }, [key])).toThrow("bad signature");
    const disclosures = readJson("protect-mcp/committed-disclosures.json") as Disclosure[];
    const names = disclosures.map((each) => verifyDisclosure(receipt, each, [key]).name);
    expect(new Set(names)).toEqual(new Set(receipt.committed_field_names as string[]));
    // From the same fields, we make the very disclosures that protect-mcp did.
    expect(disclose(receipt, disclosures, names)).toEqual(
      disclosures.toSorted((a, b) => a.proof.index - b.proof.index),
    );

    const verify = (given: string) => cli(`verify --key ${key} --disclosures`, given, file);
    expect(await verify(pathOf("protect-mcp/committed-disclosures.json"))).toMatchObject({
      code: 0,
      stdout: has(/tool +"read_file".*each of the 5 disclosed fields/s),
    });
    save("edited.json", JSON.stringify(disclosures).replace("read_file", "write_file"));
    expect(await verify("edited.json")).toMatchObject({ code: 1, stderr: has("[bad_disclosure]") });
    save("foreign.json", JSON.stringify({ ...at(disclosures, 0), parent_receipt_hash: "0".repeat(64) }));
    expect(await verify("foreign.json")).toMatchObject({ code: 2, stdout: "" });
  });
});

describe("nobulex", () => {
  test("every signature, action_ref and chain_hash verifies, offline and at a ledger", async () => {
    const { cli, save } = await withLedger([]);
    const { chain_3_receipts: chain, single_receipt: single } = readJson("nobulex/specimen-excerpt.json") as {
      chain_3_receipts: { receipts: { receipt: JsonObject }[] };
      single_receipt: { receipt: JsonObject };
    };
    const keys = [at(chain.receipts, 0), single].map(({ receipt }) => receipt.signer_public_key as string);
    const verify = (files: string) => cli(`verify ${files} --key ${keys.join(" --key ")}`);
    save("chain.json", JSON.stringify(chain, null, 2));
    save("single.json", JSON.stringify(single.receipt));
    save("broken.jsonl", jsonLines([{ ...at(chain.receipts, 1), prev_hash: "0".repeat(64) }]));
    expect(await verify("chain.json single.json")).toMatchObject({
      code: 0,
      stdout: has(/3 receipts.*1 receipt/s),
    });
    expect(await verify("broken.jsonl")).toMatchObject({ code: 1, stderr: has("chain_hash") });

    for (const key of keys) await cli(`key add --name specimen --agent specimen-* --key ${key}`);
    expect(await cli("submit chain.json single.json")).toMatchObject({
      code: 0,
      stderr: has("4 receipts logged"),
    });
    expect(parse((await cli("search --json --policy risk-policy-v2.1")).stdout)).toMatchObject({
      tool: "transfer_funds",
    });
  });

  test("each vector's action_ref is the one that is accepted", async () => {
    const { vectors } = readJson("nobulex/vectors.json") as {
      vectors: { preimage_fields: JsonObject; expected_action_ref: string; verdict: string }[];
    };
    const signer = testKey("nobulex");
    expect(vectors).toHaveLength(3);
    for (const { preimage_fields, expected_action_ref: action_ref, verdict } of vectors) {
      const signed = { ...preimage_fields, action_ref, verdict, version: "nobulex-receipt-v0.1" };
      const signature = Buffer.from(await signer.sign(Buffer.from(canonical(signed)))).toString("hex");
      const receipt = {
        ...signed,
        signature,
        signer_public_key: Buffer.from(signer.publicKey).toString("hex"),
      };
      expect(verifyReceipt(receipt, [signer.key]).receipt).toEqual(receipt);
    }
  });
});
