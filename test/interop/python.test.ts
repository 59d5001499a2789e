// examples/gateway.py, which has only PyNaCl and jcs.

import { join } from "node:path";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { ReceiptChain } from "../../src/index.js";
import { ROOT, run } from "../support/cli.js";
import { serveHttp } from "../support/http.js";
import { addKey, call, jsonLines, testKey } from "../support/receipts.js";
import { has, withLedger, workIn } from "../support/work.js";

const python = (cwd: string, words: string) =>
  run("python3", [join(ROOT, "examples/gateway.py"), ...words.split(" ")], { cwd, env: { no_proxy: "*" } });

test("it logs a chain with non-ASCII text and floats, and believes no false answer", async () => {
  const { cwd, url, client, admin, post, cli } = await withLedger([]);
  const send = (to: string) => python(cwd, `post key ${to} ledger/trust.policy`);
  const key = (await python(cwd, "key key")).stdout.trim();
  expect(await send(url)).toMatchObject({ code: 1, stderr: has(`key add --key ${key}`) });
  await client.administer(addKey({ ...testKey("python-agent"), key }), admin);

  const { stdout } = await send(url);
  const proved = await Promise.all([3, 4, 5].map(async (index) => (await client.prove(index)).receipts[0]));
  expect(stdout).toBe(proved.map((each) => `logged ${each?.index} ${each?.receiptHash}\n`).join(""));
  expect(proved[1]?.receipt.example).toEqual([
    { amount: 0.1 + 0.2, note: "désolé 😀" },
    { fee: 1e-7, balance: 100 },
  ]);
  expect(await cli("audit")).toMatchObject({ code: 0, stdout: has("6 entries, no open findings") });

  const lies: [RegExp, string, string][] = [
    [/"index":\d+/, '"index":1', "the proof is false"],
    [/"proof":\["[^"]+",/, '"proof":[', "the proof is false"],
    [/\\n\d+\\n/, "\\n99\\n", "a signature is false"],
  ];
  for (const [truth, lie, fault] of lies) {
    const liar = await serveHttp(async (request, response) => {
      response.end((await (await post(await text(request))).text()).replace(truth, lie));
    });
    expect(await send(liar)).toMatchObject({ code: 1, stdout: "", stderr: `${fault}\n` });
  }
});

test("it verifies a chain that the library signed, and not once changed", async () => {
  const { cwd, save } = workIn();
  const signer = testKey("gateway");
  const chain = new ReceiptChain(signer);
  const extras = [
    { text: "ação 😀 \u2028" },
    { amount: 1e-7, big: 1e21 },
    { 10: 1, 9: 2, "\ufb33": 0.5, "😀": -0.25 },
  ];
  const receipts = await Promise.all(extras.map((extra) => chain.sign(call("gateway", extra))));
  const verify = (file: string) => (
    save("chain.jsonl", file),
    python(cwd, `verify ${signer.key} chain.jsonl`)
  );
  expect(await verify(jsonLines(receipts))).toMatchObject({ code: 0, stdout: "verified 3 receipts\n" });
  expect(await verify(jsonLines(receipts).replace("1e-7", "1e-6"))).toMatchObject({
    code: 1,
    stderr: has("signature is false"),
  });
  expect(await verify(jsonLines(receipts.toSpliced(1, 1)))).toMatchObject({
    code: 1,
    stderr: has("does not follow"),
  });
});
