import { join } from "node:path";
import fc from "fast-check";
import { test } from "vitest";
import type { JsonObject } from "../../src/index.js";
import { Policy } from "../../src/policy/policy.js";
import { openKeyToken, signKeyToken } from "../../src/receipt/key-token.js";
import { codeBlocks } from "../support/docs.js";
import { alice, withGateway } from "../support/gateway.js";
import { jsonMutants, survives, textMutants } from "../support/mutate.js";
import { at } from "../support/receipts.js";
import { workIn } from "../support/work.js";

// As in parsers.test.ts: a value or a coded error.

const SAMPLE = at(codeBlocks("docs/policy.md", "yaml"), 0);
const CALLS: { tool: string; args: JsonObject; [more: string]: JsonObject[string] }[] = [
  { tool: "refund", args: { customer: "c", amount: 5 }, conversation: "c", context: { why: "asked" } },
  { tool: "Bash", args: { command: "git status | cat .env" }, cwd: "/nowhere", id: "a", mode: "prompt" },
];

test("a damaged policy is refused, or judges", async () => {
  const { cwd, save } = workIn();
  await survives(textMutants([SAMPLE]), async (text) => {
    save("policy.yaml", text);
    const policy = await Policy.load({ file: join(cwd, "policy.yaml") });
    for (const { tool, args } of CALLS) await policy.judge({ agent: "a", tool, args, cwd, now: 0 });
  });
});

test("a damaged call is refused, or decided and reported", async () => {
  const { gateway, save, cwd } = await withGateway({});
  save("policy.yaml", SAMPLE);
  save("policy.json", JSON.stringify((await Policy.load({ file: join(cwd, "policy.yaml") })).content.policy));
  await gateway.reload();
  await survives(fc.oneof(...CALLS.map((call) => jsonMutants(call))), async (call) => {
    const answer = await gateway.consult(call);
    if ("call" in answer) await gateway.report(answer.call, { outcome: "success", result: call, args: call });
  });
});

test("a damaged key token is refused", async () => {
  const token = await signKeyToken(alice, "host", 0);
  await survives(fc.oneof(fc.constant(token), textMutants([token])), (text) => {
    if (openKeyToken(text, ["host"], 0) !== alice.key || text !== token)
      throw new Error(`${text} was accepted`);
  });
});
