import { existsSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { onDisk, secret } from "../support/files.js";
import { approversOf, requestOf, withGateway, withGatewayFolder } from "../support/gateway.js";
import { range, testKey } from "../support/receipts.js";
import { has } from "../support/work.js";

const POLICY = {
  permissions: { allow: ["look"], ask: ["refund"] },
  facts: { vip: { value: secret("fact") } },
};
const TRUST = "--trust ledger/trust.policy";

function disclosedIn(stdout: string): unknown[] {
  const { files } = JSON.parse(stdout) as {
    files: [{ disclosed: { index: number; name: string; value: unknown }[] }];
  };
  return files[0].disclosed.map(({ index, name, value }) => [index, name, value]);
}

test("one auditor gets the amount, another the recipient and the policy, and neither the other's", async () => {
  const { gateway, cli, read, save, cwd } = await withGateway(POLICY);
  const [recipient, note] = [secret("recipient"), secret("note")];
  const refund = gateway.guard("refund", () => ({ payment: note }));
  const request = await requestOf(
    refund({ amount: 4200, recipient: `${recipient}\u202e`, "a.b": { c: note } }),
  );
  await (await approversOf(gateway)).approve(request);
  await refund.resume(request);
  await gateway.flush();
  await cli("prove 8 --out plain.json");

  expect(await cli("disclose plain.json --field args.amount --out amount.json")).toMatchObject({
    code: 0,
    stdout: has(/args.amount +of 2 receipts/),
  });
  expect(disclosedIn((await cli(`verify amount.json --json ${TRUST}`)).stdout)).toEqual([
    [7, "args.amount", 4200],
    [8, "args.amount", 4200],
  ]);
  expect(read("amount.json")).not.toMatch(new RegExp(`${recipient}|${note}|${secret("fact")}|recipient`));
  expect(statSync(join(cwd, "amount.json")).mode & 0o777).toBe(0o600);

  await cli("disclose plain.json --field args.recipient --field policy --field rule --out other.json");
  const { code, stdout } = await cli(`verify other.json ${TRUST}`);
  expect([code, stdout]).toEqual([
    0,
    has(
      /policy.facts .*policy.permissions .*"ask":\["refund"\].*args.recipient +"\w+\\u202e".*rule +"refund"/s,
    ),
  ]);
  expect(read("other.json")).not.toMatch(new RegExp(`"value":4200|amount|${note}`));

  save("edited.json", read("amount.json").replace('"value":4200', '"value":42'));
  expect(await cli(`verify edited.json ${TRUST}`)).toMatchObject({
    code: 1,
    stdout: "",
    stderr: has("[bad_disclosure]"),
  });

  const refusals = {
    "amount.json --field result": "already discloses",
    "plain.json --field amount": 'Their fields are: "args.a.b", "args.amount"',
    "plain.json --field args.a": 'has the field "args.a"',
    "policy.json --field args": "not an evidence bundle",
  };
  for (const [words, message] of Object.entries(refusals))
    expect(await cli(`disclose ${words} --out refused.json`)).toMatchObject({
      code: 2,
      stderr: has(message),
    });
  expect(existsSync(join(cwd, "refused.json"))).toBe(false);
  await cli("disclose amount.json --field result --add --out amount.json");
  expect(disclosedIn((await cli(`verify amount.json --json ${TRUST}`)).stdout)).toHaveLength(3);
});

test("disclose finds each receipt among approvals, and says which values are gone", async () => {
  const { gateway, cli } = await withGateway(POLICY);
  const { approve } = await approversOf(gateway);
  for (const n of range(12)) {
    await gateway.guard("look", () => 1)({ n }, { conversation: `c${n}` });
    const requests = [];
    for (const i of range(n % 3)) requests.push(await requestOf(gateway.guard("refund", () => 1)({ n, i })));
    for (const request of requests) await approve(request);
  }
  await gateway.erase({ conversation: "c4" });
  await gateway.flush();
  await cli("prove --tool look --decision allow --out plain.json");
  expect((await cli("disclose plain.json --field args --out all.json")).stdout).toContain(
    "The values of 1 receipt were erased",
  );
  const values = disclosedIn((await cli(`verify all.json --json ${TRUST}`)).stdout).map(
    (each) => (each as unknown[])[2],
  );
  expect(values).toEqual(range(12).toSpliced(4, 1));
});

test.each(["running", "stopped"])(
  "erase works on a %s gateway, and evidence made before and after verifies",
  async (state) => {
    const { gateway, cli, folder } = await withGateway(POLICY);
    const [ana, bob] = [secret("ana"), secret("bob")];
    for (const who of [ana, bob, `${ana}x`])
      await gateway.guard("look", () => who)({ who }, { conversation: who === bob ? "bob" : "ana" });
    await gateway.flush();
    await cli("prove 5 --out before.json");
    if (state === "stopped") await gateway.close();

    expect(await cli(`gateway erase --value ${ana} --dry-run`)).toMatchObject({
      code: 3,
      stdout: has(/would erase.* 1 call,.*--anywhere/s),
    });
    expect((await cli("gateway erase --older-than 1d")).stdout).toContain("Nothing was erased");
    expect((await cli("gateway erase --older-than 1")).stderr).toContain("It needs a unit");
    expect((await cli("gateway erase")).code).toBe(2);
    expect(onDisk(folder, [ana, bob])).toEqual([ana, bob]);
    expect(await cli(`gateway erase --value ${ana} --anywhere`)).toMatchObject({
      code: 0,
      stdout: has("2 calls, in 4 receipts"),
    });
    expect(onDisk(folder, [ana, bob])).toEqual([bob]);
    expect((await cli("gateway show --conversation ana")).stdout).toContain("its values were erased");

    if (state === "running") await gateway.flush();
    expect((await cli("search --type agent.erasure.v1 --json")).stdout).toContain(
      '"erased_by":["value"],"erased_receipts":4',
    );
    await cli("prove --agent agent --out after.json");
    await cli("gateway export --out all.jsonl");
    for (const words of [
      `verify before.json after.json ${TRUST}`,
      "audit",
      "verify all.jsonl --key gateway/public.key",
    ])
      expect([words, (await cli(words)).code]).toEqual([words, 0]);
  },
);

test("erase signs nothing for a stopped gateway whose program holds its key, and that finishes it", async () => {
  const work = await withGatewayFolder(POLICY);
  const options = { signer: testKey("program") };
  const gateway = await work.open(options);
  await gateway.guard("look", () => 1)({ who: secret("ana") });
  await gateway.close();
  expect(await work.cli(`gateway erase --value ${secret("ana")}`)).toMatchObject({
    code: 2,
    stderr: has("when it next starts"),
  });
  await (await work.open(options)).sweep();
  expect(onDisk(work.folder, [secret("ana")])).toEqual([]);
});
