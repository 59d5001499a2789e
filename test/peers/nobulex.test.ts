import { expect, test } from "vitest";
import { run } from "../support/cli.js";
import { has, parse, withLedger } from "../support/work.js";

test("what the nobulex package writes is admitted, indexed and verified", async () => {
  const { cwd, cli } = await withLedger([]);
  const script = `
from nobulex import Receipt
from nobulex.chain import ReceiptChain
chain = ReceiptChain("bot")
chain.append("read", "")
chain.append("pay", "Jose\\u0301", verdict="DENY", metadata={"amount": 1.0})
chain.export("trail.json")
one = Receipt.create("bot", "send", "x", chain.agent.keys, policy_version="p2", attempt_id="7")
open("one.json", "w").write(one.to_json())
print(one.signer_public_key)
`;
  const { stdout, stderr } = await run("python3", ["-c", script], { cwd });
  expect(stderr).toBe("");
  const key = stdout.trim();
  expect((await cli(`verify trail.json one.json --key ${key}`)).code).toBe(0);
  await cli(`key add --name bot --key ${key}`);
  expect(await cli("submit trail.json one.json")).toMatchObject({
    code: 0,
    stderr: has("3 receipts logged"),
  });
  expect(parse((await cli("search --json --policy p2")).stdout)).toMatchObject({
    tool: "send",
    receipt: { attempt_id: "7" },
  });
});
