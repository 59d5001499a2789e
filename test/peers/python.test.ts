import { expect, test } from "vitest";
import { signerFromSeed } from "../../src/index.js";
import { run } from "../support/cli.js";
import { codeBlocks } from "../support/docs.js";
import { startLedger } from "../support/ledger.js";
import { addKey, at, testKey } from "../support/receipts.js";

const seed = Buffer.alloc(32, 5);
const signer = signerFromSeed(seed);
const gateway = { ...testKey("my-agent"), key: Buffer.from(signer.publicKey).toString("base64url") };
const documented = at(codeBlocks("docs/api.md", "python"), 0);

const python = (url: string, script: string) =>
  run("python3", ["-c", script], {
    env: { GATEWAY_SEED: seed.toString("hex"), COUNTERFOIL_URL: url, no_proxy: "*" },
  });

test("the documented script is told how to register, and then logs its receipt", async () => {
  const { url, client, admin } = await startLedger();
  expect(await python(url, documented)).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(`key add --key ${gateway.key}`) as string,
  });
  await client.administer(addKey(gateway), admin);
  expect(await python(url, documented)).toMatchObject({ code: 0, stdout: "logged at index 3\n" });
});

test("every way that json.dumps spells a receipt is one entry, with the hash that Python computes", async () => {
  const { url } = await startLedger({ gateways: [gateway] });
  const script = `${documented}
wrapper = receipt.pop("signature")
receipt.update({"10": 1.0, "9": -0.0, "\\ufb33": [1e-7, 1e21, 0.1 + 0.2, 2**53 - 1], "\\U0001f600": "a\\u00e7\\u00e3o \\u2028\\x7f\\x00"})
receipt["signature"] = {**wrapper, "sig": b64url(key.sign(jcs.canonicalize(receipt)).signature)}
for value in receipt, dict(reversed(receipt.items())):
    for style in {}, {"indent": 4, "sort_keys": True}, {"ensure_ascii": False, "separators": (",", ":")}:
        reply = json.load(urllib.request.urlopen(os.environ["COUNTERFOIL_URL"] + "/v1/receipts", json.dumps(value, **style).encode()))
        print(reply["index"], reply["duplicate"], reply["receipt_hash"] == digest(receipt))
`;
  expect(await python(url, script)).toMatchObject({
    stderr: "",
    stdout: `logged at index 3\n4 False True\n${"4 True True\n".repeat(5)}`,
  });
});
