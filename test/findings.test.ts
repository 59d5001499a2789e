import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { digest, type Finding, type JsonObject, signReceipt } from "../src/index.js";
import { readEntry } from "../src/receipt/entry.js";
import { type Fact, needs, Rulebook, waiterKeys } from "../src/rules/rulebook.js";
import { act, approve, approver, decide, REFUND } from "./support/approvals.js";
import { ORIGIN, startLedger } from "./support/ledger.js";
import { addKey, at, bytesOf, call, chainOf, range, revokeKey, testKey } from "./support/receipts.js";
import { has, parse, withLedger } from "./support/work.js";

const [gateway, other] = [testKey("gateway"), testKey("other")];

async function start() {
  const running = await withLedger([gateway, other]);
  await running.client.administer(addKey(approver, { role: "approver" }), running.admin);
  /** The codes that each receipt's sender is given, sending one at a time. */
  async function send(...receipts: JsonObject[]): Promise<string[]> {
    const codes = [];
    for (const receipt of receipts)
      codes.push((await running.client.append(receipt)).findings.map(({ code }) => code).join(" "));
    return codes;
  }
  async function open(limit = 1000): Promise<Finding[]> {
    const all = [];
    for (let cursor: string | null = ""; cursor !== null;) {
      const reply = await running.get(`/v1/findings?limit=${limit}${cursor && `&cursor=${cursor}`}`);
      const { items, next } = (await reply.json()) as { items: Finding[]; next: string | null };
      all.push(...items);
      cursor = next;
    }
    return all;
  }
  return { ...running, send, open };
}

const after = (previous: unknown, sequence: unknown, signer = gateway) =>
  signReceipt(call(signer.name, { sequence, previous_receipt_hash: previous && digest(previous) }), signer);

describe("chains", () => {
  test("each fault has its finding, and the audit finds the same", async () => {
    const { send, open, cli, get } = await start();
    const [a, b, c, d] = (await chainOf(gateway, 4)) as [JsonObject, JsonObject, JsonObject, JsonObject];
    const malformed = await signReceipt(
      call("gateway", { sequence: 1, previous_receipt_hash: "x" }),
      gateway,
    );
    const cases: [JsonObject, string][] = [
      [a, ""],
      [await after(a, 1, other), "chain_foreign"],
      [b, ""],
      [await after(a, 1), "chain_fork"],
      [await after(a, 5), "chain_fork chain_sequence"],
      [await after(null, 1), "chain_sequence"],
      [await after(b, "2"), "chain_sequence"],
      [d, "chain_gap"],
      [await after(c, 3), "chain_gap chain_fork"],
      [malformed, "chain_gap"],
      [await signReceipt(call("gateway"), gateway), ""],
    ];
    const expected = cases.map(([, codes]) => codes);
    expect(await send(...cases.map(([receipt]) => receipt))).toEqual(expected);
    expect(await send(...cases.map(([receipt]) => receipt))).toEqual(expected);
    expect(await (await get(`/v1/receipts/${digest(d)}`)).json()).toMatchObject({
      findings: [{ index: 12, code: "chain_gap", message: has(digest(c)) }],
    });

    const findings = await open();
    expect(findings.map(({ code }) => code)).toEqual(expected.join(" ").trim().split(/ +/));
    for (const limit of [1, 2, 3]) expect(await open(limit)).toEqual(findings);
    const { code, stdout } = await cli("audit --json");
    expect([code, parse(stdout).findings]).toEqual([3, findings]);
  });

  test("a gap closes across a restart, and its link is then checked", async () => {
    const first = await start();
    const [a, b] = (await chainOf(gateway, 2)) as [JsonObject, JsonObject];
    const waiting = [await after(a, 1, other), b, await after(a, 9)];
    expect(await first.send(...waiting)).toEqual(["chain_gap", "chain_gap", "chain_gap chain_fork"]);
    await first.stop();

    const { client } = await startLedger({ dir: first.dir });
    expect((await client.append(a)).findings).toEqual([]);
    const resent = await Promise.all(waiting.map((receipt) => client.append(receipt)));
    expect(resent.map(({ findings }) => findings.map(({ code }) => code))).toEqual([
      ["chain_foreign"],
      [],
      ["chain_fork", "chain_sequence"],
    ]);
  });

  test("a chain sent backwards in one request, over many commits, is answered with no finding", async () => {
    const { client, open } = await start();
    const logged = await Promise.all(
      (await chainOf(gateway, 700)).reverse().map((each) => client.append(each)),
    );
    expect([logged.flatMap(({ findings }) => findings), await open()]).toEqual([[], []]);
  });

  test("a chain sent in order over many requests at once is logged in order, with no passing gap", async () => {
    const { ledger } = await start();
    const chain = (await chainOf(gateway, 1000)).map(bytesOf);
    const replies = await Promise.all(
      range(10).map((i) => ledger.append(chain.slice(i * 100, i * 100 + 100))),
    );
    expect(replies.flatMap(({ results }) => results)).toMatchObject(
      range(1000, 5).map((index) => ({ index, findings: [] })),
    );
  });

  test("a chain goes on under a rotated key", async () => {
    const { client, admin, send } = await start();
    const rotated = { ...testKey("rotated"), name: "gateway" };
    await client.administer(addKey(rotated), admin);
    const first = await after(null, 0);
    expect(await send(first, await after(first, 1, rotated))).toEqual(["", ""]);
  });
});

test("in any order, sound entries end with no finding, and the rulebook reads only what it named", async () => {
  const approvals = await Promise.all(range(3).map(() => approve()));
  const uses = await Promise.all(approvals.map((approval) => act(approval, gateway)));
  const entries = [...(await chainOf(gateway, 8)), ...(await chainOf(gateway, 3)), ...approvals, ...uses].map(
    readEntry,
  );

  fc.assert(
    fc.property(fc.shuffledSubarray(entries, { minLength: entries.length }), (shuffled) => {
      const stored = new Map<string, Fact>();
      const open = new Map<string, unknown[]>();
      for (const [index, entry] of shuffled.entries()) {
        const named = [...needs(entry), ...waiterKeys(entry.hash, stored)];
        const rulebook = new Rulebook({
          get: (key) => (expect(named).toContain(key), structuredClone(stored.get(key))),
          set: (key, fact) => stored.set(key, structuredClone(fact)),
          delete: (key) => stored.delete(key),
        });
        for (const ruling of rulebook.judge({ ...entry, index, signer: { name: "", publicKey: "" } }))
          open.set(`${ruling.index} ${ruling.topic}`, ruling.findings);
      }
      expect([[...open.values()].flat(), stored.size]).toEqual([[], entries.length]);
    }),
  );
});

describe("approvals", () => {
  test("each misuse has its finding, and the audit finds the same", async () => {
    const { send, open, cli, client, admin } = await start();
    const larger = { ...REFUND, params: { amount_usd: 9900 } };
    const cases: [approval: object, use: object, codes: string][] = [
      [{}, {}, ""],
      [{ origin: ORIGIN, agent_id: "gateway" }, { policy_id: "refunds-v3" }, ""],
      [{}, { action: larger }, "approval_mismatch"],
      [{}, { action: larger, action_digest: digest(REFUND) }, "approval_mismatch"],
      [{ action: larger, action_digest: digest(REFUND) }, {}, "approval_mismatch"],
      [{ agent_id: "other" }, { agent_id: undefined }, "approval_mismatch"],
      [{}, { action: undefined, action_digest: undefined }, "approval_mismatch"],
      [{ action: undefined, action_digest: undefined }, {}, "approval_mismatch"],
      [{}, { policy_id: "refunds-v4" }, "approval_mismatch"],
      [{ origin: "another.example/log" }, {}, "approval_mismatch"],
      [{}, { executed_at: "2026-07-08T12:15:00-03:00" }, "approval_expired"],
      [{}, { executed_at: "2026-07-08T17:14:59.999+02:00" }, ""],
      [{}, { executed_at: "2026-07-08T14:55:00Z" }, ""],
      [{}, { executed_at: "2026-07-08T14:54:59Z" }, "approval_expired"],
      [{}, { executed_at: undefined }, "approval_expired"],
      [{}, { executed_at: undefined, claimed_at: "2026-07-08T15:01:00Z" }, ""],
      [{ expires_at: 99 }, {}, "approval_expired"],
      [{}, { parent_approval_ref: digest("nothing") }, "approval_missing"],
      [{}, { parent_approval_ref: 7 }, "approval_missing"],
    ];
    for (const [terms, done, codes] of cases) {
      const approval = await approve(terms);
      expect([terms, done, await send(approval, await act(approval, gateway, done))]).toEqual([
        terms,
        done,
        ["", codes],
      ]);
    }

    const [once, late, call0] = [await approve(), await approve(), await after(null, 0)];
    const used = await decide(once, other);
    expect(
      await send(
        once,
        await decide(once, gateway, { action_digest: digest(larger) }),
        await decide(once, gateway, { decision: "deny" }),
        used,
        await act(once, gateway),
        used,
        call0,
        await act(call0, gateway),
        late,
      ),
    ).toEqual(["", "approval_mismatch", "", "", "approval_replayed", "", "", "approval_missing", ""]);
    await client.administer(revokeKey(approver), admin);
    expect(await send(await act(late, gateway), used)).toEqual(["approval_revoked", ""]);

    expect(parse((await cli("audit --json")).stdout).findings).toEqual(await open());
  });

  test("when the approval comes last, the earliest matching use spends it", async () => {
    const { send } = await start();
    const approval = await approve();
    const uses = [
      await act(approval, gateway, { action: {} }),
      await act(approval, other),
      await act(approval, gateway),
    ];
    expect(await send(...uses, approval)).toEqual([
      "approval_missing",
      "approval_missing",
      "approval_missing",
      "",
    ]);
    expect(await send(...uses)).toEqual(["approval_mismatch", "", "approval_replayed"]);
  });

  test("of two gateways that race for one, exactly one gets a clean answer", async () => {
    const { client, newClient } = await start();
    const racers = [gateway, other].map((signer) => ({ signer, own: newClient() }));
    for (const approval of await Promise.all(range(25).map(() => approve()))) {
      await client.append(approval);
      const answers = await Promise.all(
        racers.map(async ({ signer, own }) => own.append(await decide(approval, signer))),
      );
      expect(answers.map(({ findings }) => findings.map(({ code }) => code).join()).sort()).toEqual([
        "",
        "approval_replayed",
      ]);
    }
  });

  test("offline, a bundle and a file are judged by the same rules", async () => {
    const { send, cli, save } = await start();
    const approval = await approve();
    const uses = [await act(approval, gateway), await act(approval, gateway)];
    await send(approval, ...uses);
    await cli("prove --agent gateway --out all.json");
    expect(await cli("verify all.json --dir ledger")).toMatchObject({
      code: 3,
      stdout: has("entry 7: [approval_replayed]"),
    });

    const verify = (...receipts: JsonObject[]) => {
      save("r.json", receipts.map((each) => JSON.stringify(each)).join("\n"));
      return cli(`verify r.json --key ${gateway.key} --key ${approver.key}`);
    };
    expect(await verify(approval, at(uses, 0))).toMatchObject({ code: 0 });
    expect(await verify(...uses)).toMatchObject({ code: 0, stdout: has("that 2 uses were approved") });
    expect(await verify(approval, ...uses)).toMatchObject({
      code: 1,
      stderr: has("line 3: [approval_replayed] line 2"),
    });
    expect(await verify(...uses, approval)).toMatchObject({ code: 1, stderr: has("[approval_replayed]") });
    const uncovered = await act(approval, gateway, { parent_approval_ref: "none" });
    expect(await verify(uncovered)).toMatchObject({ code: 1, stderr: has("[approval_missing]") });
    await send(uncovered);
    await cli("prove 8 --out one.json");
    expect(await cli("verify one.json --dir ledger")).toMatchObject({
      code: 3,
      stdout: has("[approval_missing]"),
    });
    const own = await approve({}, gateway);
    expect(await verify(own, await act(own, gateway))).toMatchObject({
      code: 1,
      stderr: has("[wrong_role]"),
    });
  });
});
