import { expect, test } from "vitest";
import { signReceipt } from "../../src/index.js";
import { cliIn } from "../support/cli.js";
import { at, call, jsonLines, range, testKey } from "../support/receipts.js";
import { has, parse, withLedger, workIn } from "../support/work.js";

// Files long enough for their signatures to be verified ahead, on threads.

const [gateway, stranger] = [testKey("gateway"), testKey("stranger")];
const receiptsOf = (count: number) =>
  Promise.all(range(count).map((number) => signReceipt(call("gateway", { number }), gateway)));

test("each false line of a long file is named, in order, and a cut-off end after them", async () => {
  const { cli, save } = workIn();
  const receipts = await receiptsOf(4000);
  save("good.jsonl", jsonLines(receipts));
  expect(await cli(`verify good.jsonl --key ${gateway.key}`)).toMatchObject({
    code: 0,
    stdout: has("4000 receipts"),
  });

  const lines = receipts
    .with(2000, { ...at(receipts, 2000), number: -1 })
    .with(2001, {})
    .with(3000, await signReceipt(call("gateway"), stranger))
    .with(3998, { ...at(receipts, 3998), signature: at(receipts, 3997).signature ?? null })
    .map((receipt) => JSON.stringify(receipt));
  save("bad.json", `[${lines.join(",\n")}`);
  const { code, stdout } = await cli(`verify bad.json --json --key ${gateway.key}`);
  expect(code).toBe(1);
  expect(parse(stdout).files).toMatchObject([
    {
      problems: [
        { line: 2001, code: "bad_signature" },
        { line: 2002, code: "unsupported_format" },
        { line: 3001, code: "unknown_key" },
        { line: 3999, code: "bad_signature" },
        { code: "invalid_json", message: has("never closed") },
      ],
    },
  ]);
});

test("a long bundle verifies, and fails at its first false entry", async () => {
  const { cli, client, save, read } = await withLedger([gateway]);
  await Promise.all((await receiptsOf(3000)).map((receipt) => client.append(receipt)));
  expect((await cli("prove --agent gateway --out all.json")).code).toBe(0);
  expect((await cli("verify all.json --dir ledger")).code).toBe(0);

  const edited = read("all.json").replace('"number":2500,', '"number":-1,').replace('"number":2600,', "?");
  save("edited.json", edited);
  const line = edited.split("\n").findIndex((each) => each.includes('"number":-1,')) + 1;
  const { code, stdout } = await cli("verify edited.json --json --dir ledger");
  expect(code).toBe(1);
  expect(parse(stdout).files).toMatchObject([{ problems: [{ line, code: "bad_signature" }] }]);
});

test("what else a thread says, as under node --watch, is not taken for a verdict", async () => {
  const { cwd, save, client } = await withLedger([gateway]);
  save("chatter.cjs", 'require("node:worker_threads").parentPort?.postMessage(Array(256).fill(true));');
  const cli = cliIn(cwd, { env: { NODE_OPTIONS: "--require ./chatter.cjs" } });
  const receipts = await receiptsOf(2000);
  save("forged.jsonl", jsonLines(receipts.map((receipt) => ({ ...receipt, number: -1 }))));
  const { stdout } = await cli(`verify forged.jsonl --json --key ${gateway.key}`);
  expect(stdout.match(/"bad_signature"/g)).toHaveLength(2000);

  await Promise.all(receipts.map((receipt) => client.append(receipt)));
  expect(await cli("audit")).toMatchObject({ code: 0, stdout: has("2003 entries") });
});

test("a fault in a first value that spans chunks has its line", async () => {
  const { cli, save } = await withLedger();
  save("long.json", `{"a":"${"a".repeat(200_000)}",}`);
  expect(parse((await cli("verify long.json --json --dir ledger")).stdout).files).toMatchObject([
    { problems: [{ line: 1, code: "invalid_json" }] },
  ]);
});
