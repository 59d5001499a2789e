import { execFileSync } from "node:child_process";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { failureOf } from "../src/errors.js";
import { type Change, type Fields, signReceipt } from "../src/index.js";
import { type Entry, readEntry } from "../src/receipt/entry.js";
import { signControl } from "../src/receipt/sign.js";
import { matchesAgent } from "../src/rules/agents.js";
import { groundsOf } from "../src/rules/keys.js";
import { shellWord } from "../src/rules/mend.js";
import { checkSignature, Registry } from "../src/rules/registry.js";
import { addKey, at, call, revokeKey, testKey } from "./support/receipts.js";

const [admin, old, fresh, approver] = [
  testKey("admin"),
  testKey("gw"),
  { ...testKey("gw 2"), name: "gw" },
  testKey("approver"),
];
const genesis: Change = { type: "ledger.genesis.v1", format_version: 1, admin_key: admin.key };

/** A log with no storage. Each step answers with the signer's name, or with the refusal. */
async function rules(...changes: Change[]) {
  const registry = new Registry("o");
  const entries: Entry[] = [];
  const head = () => registry.controlChain(entries.length).at(-1);
  function admit(entry: Entry): string {
    try {
      const { name } = registry.admit(checkSignature(entry, registry.keys), entries.length);
      entries.push(entry);
      return name;
    } catch (error) {
      const { code, message } = failureOf(error);
      return `${code}: ${message}`;
    }
  }
  const change = async (body: Change, by = admin) => admit(await signControl(body, "o", head(), by));
  const send = async (by: typeof old, fields: Fields, keyId?: string) =>
    admit(readEntry(await signReceipt(fields, by, { keyId })));
  for (const each of [genesis, ...changes]) expect(await change(each)).toBe("admin");
  return { registry, entries, head, admit, change, send };
}

describe("a gateway's key", () => {
  test("signs only once registered, and the refusal says how", async () => {
    const { send, change } = await rules();
    expect(await send(old, call("gw"))).toMatch(
      new RegExp(`^unknown_key: .*: counterfoil key add --key ${old.key} --name gw$`),
    );
    await change(addKey(old));
    expect(await send(old, call("gw"))).toBe("gw");
  });

  test("is bound to its agents, and a receipt with no agent is its signer's", async () => {
    const { send, change } = await rules(addKey(old));
    expect(await send(old, { type: "note" })).toBe("gw");
    expect(await send(old, call("other"))).toMatch(/^wrong_agent: .* --name gw --agent gw --agent other$/);
    await change(addKey(old, { agents: ["bot-*"] }));
    expect(await send(old, call("bot-7"))).toBe("gw");
    expect(await send(old, { type: "note" })).toMatch(/^wrong_agent/);
  });

  test("rotates: the new key inherits the agents, and the old one is revoked for good", async () => {
    const { send, change } = await rules(addKey(old, { agents: ["a", "b"] }), addKey(fresh));
    expect([await send(old, call("a")), await send(fresh, call("b"))]).toEqual(["gw", "gw"]);
    await change(revokeKey(old));
    expect(await send(old, call("a", { timestamp: "2001-01-01T00:00:00Z" }))).toMatch(
      /^revoked_key: .* at entry 5/,
    );
    expect(await change(addKey(old))).toMatch(/^control_conflict: .*final/);
    expect(await send(fresh, call("a"))).toBe("gw");
  });

  test("keeps its window, from inclusive and until exclusive, when its agents change", async () => {
    const window = { valid_from: "2027-01-01T00:00:00Z", valid_until: "2027-02-01T00:00:00Z" };
    const { send } = await rules(addKey(old, window), addKey(old, { agents: ["*"] }));
    const times = [
      "2026-12-31T21:00:00-03:00",
      "2027-01-31T23:59:59.9999Z",
      "2026-12-31T23:59:59Z",
      "2027-02-01T01:00:00+01:00",
      "soon",
      undefined,
    ];
    const answers = await Promise.all(times.map((timestamp) => send(old, call("x", { timestamp }))));
    expect(answers.map((answer) => answer.split(":")[0])).toEqual([
      "gw",
      "gw",
      ...Array<string>(4).fill("outside_window"),
    ]);
  });

  test("is found among all that share its id", async () => {
    const other = testKey("other");
    const { send } = await rules(
      addKey(old, { key_id: "generated" }),
      addKey(other, { key_id: "generated" }),
    );
    const action = { type: "agent.action.v1" };
    expect([await send(old, action, "generated"), await send(other, action, "generated")]).toEqual([
      "gw",
      "other",
    ]);
    expect(await send(fresh, action, "generated")).toMatch(/^bad_signature/);
    // Its thumbprint would be a second spelling.
    expect(await send(old, action)).toMatch(/^unknown_key/);
  });
});

test("each role signs its own types and no other", async () => {
  const { send, change } = await rules(addKey(old), addKey(approver, { role: "approver" }));
  const approval = (approver_id: string) => ({ type: "human.approval.v1", approver_id });
  expect(await send(approver, approval("approver"))).toBe("approver");
  expect(await send(approver, approval("someone else"))).toMatch(/^wrong_approver/);
  const misuses = [
    await send(old, approval("gw")),
    await send(approver, call("approver")),
    await send(approver, { type: "agent.action.v1" }),
    await send(admin, call("admin")),
    await change(addKey(fresh), old),
  ];
  expect(misuses.map((answer) => answer.split(":")[0])).toEqual(Array(5).fill("wrong_role"));
});

describe("the control chain", () => {
  test("refuses an entry of another log, or out of turn, and names its head", async () => {
    const { admit, head, registry } = await rules(addKey(old));
    const expected = `its head is ${head()?.receipt_hash ?? ""}, and the next sequence is 2`;
    const stale = at(registry.controlChain(9), 0);
    expect(admit(await signControl(addKey(fresh), "elsewhere", head(), admin))).toMatch(
      new RegExp(`^wrong_origin: .*${expected}`),
    );
    for (const link of [stale, undefined, { ...stale, sequence: 1 }, { ...stale, sequence: 5 }]) {
      expect(admit(await signControl(addKey(fresh), "o", link, admin))).toMatch(
        new RegExp(`^wrong_link: .*${expected}`),
      );
    }
  });

  test.each([
    ["a second genesis", genesis],
    ["a new name for a key", addKey(old, { name: "other" })],
    ["a new id for a key", addKey(old, { key_id: "k" })],
    ["a second role for a key", addKey(old, { role: "approver" })],
    ["a second role for a name", addKey(fresh, { role: "admin" })],
    ["agents for an approver", addKey(approver, { role: "approver", agents: ["a"] })],
    [
      "an empty window",
      addKey(fresh, { valid_from: "2027-01-01T00:00:00Z", valid_until: "2027-01-01T00:00:00Z" }),
    ],
    ["a window for an admin", addKey(admin, { role: "admin", valid_until: "2020-01-01T00:00:00Z" })],
    ["revoking an unknown key", revokeKey(fresh)],
    ["revoking the last admin", revokeKey(admin)],
    ["revoking an unknown reader", { type: "ledger.reader.v1", action: "revoke", name: "x" } as const],
  ])("refuses %s, and is unchanged", async (_, body) => {
    const { change, registry, head } = await rules(addKey(old));
    const before = [registry.keys.listAt(9), head()];
    expect(await change(body)).toMatch(/^control_conflict/);
    expect([registry.keys.listAt(9), head()]).toEqual(before);
  });

  test("passes to a new admin", async () => {
    const next = testKey("next");
    const { change } = await rules(addKey(next, { role: "admin" }));
    expect(await change(revokeKey(admin), next)).toBe("next");
    expect(await change(addKey(old))).toMatch(/^revoked_key/);
    expect(await change(addKey(old), next)).toBe("next");
  });

  test.each([
    [addKey(old, { only_on: "Tuesdays" }), '"only_on" is not a known member'],
    [addKey(old, { name: "*" }), '"name" must not hold'],
    [addKey(old, { valid_until: "2027-01-01" }), '"valid_until" must be an RFC 3339 time'],
    [{ type: "ledger.future.v9" }, '"type" must be'],
    [{ ...genesis, format_version: 2 }, "format version 2"],
  ])("refuses what it cannot fully read: case %#", async (body, message) => {
    await expect(signControl(body as Change, "o", undefined, admin)).rejects.toThrow(message);
  });
});

test("whatever the history, the entries that a grant rests on give that grant again by themselves", async () => {
  const admins = [admin, testKey("admin 2"), testKey("admin 3")];
  const terms = fc.record(
    {
      agents: fc.subarray(["a", "b", "c"], { minLength: 1 }),
      key_id: fc.constant("k"),
      valid_until: fc.constantFrom("2090-01-01T00:00:00Z", "2091-01-01T00:00:00Z"),
    },
    { requiredKeys: [] },
  );
  const gateways = fc.constantFrom(old, fresh, { ...testKey("gw 3"), name: "gw" }, testKey("other"));
  const change = fc.oneof(
    { weight: 5, arbitrary: fc.tuple(gateways, terms).map(([key, stated]) => addKey(key, stated)) },
    {
      weight: 2,
      arbitrary: fc.constantFrom(...admins.slice(1)).map((key) => addKey(key, { role: "admin" })),
    },
    { weight: 1, arbitrary: fc.oneof(gateways, fc.constantFrom(...admins)).map(revokeKey) },
  );
  const history = fc.array(fc.tuple(change, fc.constantFrom(...admins)), { minLength: 15, maxLength: 30 });

  await fc.assert(
    fc.asyncProperty(history, async (steps) => {
      const { registry, entries, change: apply } = await rules();
      for (const [body, by] of steps) await apply(body, by);
      for (const { publicKey } of registry.keys.listAt(Infinity)) {
        const grant = registry.keys.grantAt(publicKey, Infinity);
        const excerpt = new Registry("o", { excerpt: true });
        for (const index of grant ? groundsOf(grant) : [])
          excerpt.admit(checkSignature(at(entries, index), excerpt.keys), index);
        expect(excerpt.keys.grantAt(publicKey, Infinity)).toEqual(grant);
      }
    }),
    { numRuns: 60 },
  );
});

test("a pattern's star matches any run, and nothing else is special", () => {
  const word = (letters: string) => fc.string({ unit: fc.constantFrom(...letters.split("")), maxLength: 6 });
  fc.assert(
    fc.property(word("ab.*"), word("ab."), (pattern, agent) => {
      expect(matchesAgent(pattern, agent)).toBe(
        new RegExp(`^${pattern.replaceAll(".", "\\.").replaceAll("*", ".*")}$`).test(agent),
      );
    }),
    { numRuns: 3000 },
  );
});

test("the command in a refusal keeps the sender's text as text, and never offers a pattern", async () => {
  const words = ["a b", "it's", "$(echo x)", "`x`", "a;b", "~", "ação", ""];
  const echoed = execFileSync("sh", ["-c", `printf '%s\\n' ${words.map(shellWord).join(" ")}`], {
    encoding: "utf8",
  });
  expect(echoed).toBe(`${words.join("\n")}\n`);

  const { send } = await rules(addKey(old));
  expect(await send(old, call("$(x)"))).toMatch(/--agent '\$\(x\)'$/);
  for (const agent of ["*", "a\u202eb", "a\nb"])
    expect(await send(old, call(agent))).toMatch(/--agent PATTERN$/);
});
