import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import type { JsonObject } from "../src/index.js";
import { policyJsonSchema } from "../src/policy/json-schema.js";
import { Policy, type PolicyOptions } from "../src/policy/policy.js";
import { ROOT } from "./support/cli.js";
import { serveHttp } from "./support/http.js";
import { tempDir } from "./support/ledger.js";
import { has } from "./support/work.js";

type Source = string | object;

async function load(
  source: Source,
  {
    managed,
    name = "policy.yaml",
    ...options
  }: Omit<PolicyOptions, "file" | "managed"> & { managed?: Source; name?: string } = {},
) {
  const dir = tempDir();
  function save(file: string, content: Source): string {
    mkdirSync(join(dir, file, ".."), { recursive: true });
    writeFileSync(
      join(dir, file),
      typeof content === "string" ? content : JSON.stringify(content, null, "\t"),
    );
    return join(dir, file);
  }
  const policy = await Policy.load({
    ...options,
    file: save(name, source),
    managed: managed === undefined ? undefined : save("managed.json", managed),
  });
  const subject = (tool: string, args: JsonObject) => ({
    agent: "agent",
    tool,
    args,
    cwd: dir,
    now: Date.now(),
  });
  const judge = (tool: string, args: JsonObject = {}) => policy.judge(subject(tool, args));
  const decide = async (tool: string, args?: JsonObject) => (await judge(tool, args)).decision;
  return { policy, dir, save, subject, judge, decide };
}

const requiring = (require: string, more: object = {}) => ({
  permissions: { allow: ["pay"] },
  conditions: [{ name: "c", for: "pay", require }],
  ...more,
});

describe("loading", () => {
  test.each<[string, string]>([
    ["name: a\npermisions:\n  deny: [Bash]\n", "line 2: permisions is an unknown key"],
    ["permissions:\n  allow: []\n  denny: [Bash]\n", "line 3: permissions.denny is an unknown key"],
    [
      '{\n\t"permissions": {\n\t\t"deny": [\n\t\t\t"Read",\n\t\t\t"Bash(rm *"\n]}}',
      "line 5: permissions.deny[1]: the rule",
    ],
    ['{"permissions": {"deny": ["Bash"],\n"deny": []}}', "line 2: Map keys must be unique"],
    ["permissions:\n  deny:\n    - Bash(git commit -m: x)\n", "line 3: permissions.deny[0] must be string"],
    ["permissions:\n  deny: Bash\n", "line 2: permissions.deny must be Array"],
    [
      "conditions:\n  - name: c\n    for: pay\n    requires: 'true'\n",
      "line 4: conditions[0].requires is an unknown key",
    ],
    ["conditions:\n  - name: c\n    for: pay\n", "line 2: conditions[0].require is missing"],
    [
      "conditions:\n  - name: c\n    for: pay\n    require: !has(args.x)\n",
      'line 4: YAML takes a leading "!"',
    ],
    [
      "conditions:\n  - name: c\n    for: pay\n    require: ! (args.to in [1])\n",
      'line 4: YAML takes a leading "!"',
    ],
    ["permissions:\n  deny:\n    - *owner*\n", 'line 3: YAML takes a leading "*"'],
    [
      "facts:\n  blocked:\n    value: [+5511999990000]\n",
      "line 3: +5511999990000 would be read as the number",
    ],
    ["facts:\n  zip: {value: 01310}\n", "line 2: 01310 would be read as the number 1310"],
    ["limits:\n  - {name: l, for: pay, window: 1h,\n     max: .inf}\n", "line 3: .inf would be"],
    ["approvals:\n  - by: [a]\n    for:\n      - a\n      - b(\n", "line 5: approvals[0].for[1]: the rule"],
    ["name: a # and\rpermisions: {}\r", "line 2: permisions is an unknown key"],
    [
      "conditions:\n  - name: c\n    for: pay\n    require: args.a <\n",
      "line 4: conditions[0].require: Unexpected token",
    ],
    ["conditions:\n  - {name: c, for: pay, require: amount < 5}\n", "Unknown variable: amount"],
    ["conditions:\n  - {name: c, for: pay, require: result == 5}\n", "Unknown variable: result"],
    ["conditions:\n  - {name: c, for: pay, require: 1 + 2}\n", "it gives a int, not a bool"],
    ["conditions:\n  - {name: c, for: pay, require: facts.max > 1}\n", 'there is no fact "max"'],
    ["conditions:\n  - {name: c, for: pay, require: size(facts) > 1}\n", "name a fact as facts.NAME"],
    [
      "conditions:\n  - {name: c, for: pay, require: 'args.a.matches(\"(\")'}\n",
      "line 2: conditions[0].require: error parsing regexp",
    ],
    [
      "conditions:\n  - {name: c, for: a, require: 'true'}\n  - {name: c, for: b, require: 'true'}\n",
      "line 3: conditions[1].name: it is taken",
    ],
    ["limits:\n  - {name: l, for: pay, max: 1, window: day}\n", "line 2: limits[0].window: the window"],
    ["limits:\n  - {name: l, for: pay, max: 1, window: day, timezone: Sao Paulo}\n", "is not a time zone"],
    ["limits:\n  - {name: l, for: pay, max: 1, window: weekly}\n", "limits[0].window must be like 90s"],
    ["facts:\n  f: {value: 1, file: x}\n", "line 2: facts.f: give one of"],
    ["facts:\n  f: {url: 'http://{h}/x', with: {h: args.h}}\n", "host must be fixed"],
    ["facts:\n  f: {url: 'http://127.0.0.1/{id}'}\n", "no value for {id}"],
    [
      "facts:\n  f: {tool: mcp__a__b}\nresults:\n  - {name: r, for: a, require: facts.f}\n",
      "only before the call",
    ],
    ["# nothing\n", "is empty"],
    ["[Bash]\n", "is not a JSON or YAML object"],
    [`# ${"x".repeat(1 << 20)}`, "is over 1 MiB"],
  ])("refuses case %#", async (source, message) => {
    await expect(load(source)).rejects.toMatchObject({ code: "usage", message: has(message) });
  });

  test("a project's settings file works as it is, and its secrets are not kept", async () => {
    const settings = {
      $schema: "https://json.schemastore.org/claude-code-settings.json",
      env: { API_KEY: "hunter2" },
      model: "any",
      hooks: { PreToolUse: [] },
      statusLine: { type: "command" },
      permissions: {
        allow: ["Edit(/src/**)", "Bash(npm test:*)"],
        deny: ["Read(.env)"],
        defaultMode: "auto",
        blockReadsOutsideWorkingDirectories: true,
      },
    };
    const { policy, decide, dir } = await load(
      `\ufeff${JSON.stringify(settings, null, 2).replaceAll("\n", "\r\n")}`,
      { name: ".claude/settings.json" },
    );
    expect(await decide("Write", { file_path: join(dir, "src/a.ts") })).toBe("allow");
    expect(await decide("Bash", { command: "npm test && cat .env" })).toBe("deny");
    expect(await decide("Bash", { command: "ls" })).toBe("ask");
    expect(policy.warnings).toEqual([
      has("does not enforce blockReads"),
      has(/line \d+: the mode "auto" is not implemented/),
    ]);
    expect(JSON.stringify(policy.content)).not.toContain("hunter2");
  });

  test("a JSON file's fault is named as JSON's", async () => {
    await expect(load('{\n// A comment\n"name": "a"}', { name: "settings.json" })).rejects.toThrow(
      /invalid comment token, at line 2/,
    );
  });

  test("warnings have their lines", async () => {
    const { policy } = await load(
      "permissions:\n  deny:\n    - Read(/Users/me/.ssh/**)\n    - Write(src/**)\n    - pay\n  allow:\n    - pay\n",
    );
    expect(policy.warnings.map((warning) => /line \d+/.exec(warning)?.[0]).sort()).toEqual([
      "line 3",
      "line 4",
      "line 7",
    ]);
  });

  test("the published JSON Schema is the one that loading uses", () => {
    expect(JSON.parse(readFileSync(join(ROOT, "docs/policy.schema.json"), "utf8"))).toEqual(
      policyJsonSchema(),
    );
  });
});

describe("a managed policy", () => {
  const local = {
    permissions: { defaultMode: "bypassPermissions", allow: ["pay", "look", "Read"], deny: ["Read(!.env)"] },
  };

  test("denies what a local one allows or exempts, and can forbid bypassing", async () => {
    const managed = { permissions: { deny: ["pay", "Read(.env)"], disableBypassPermissionsMode: "disable" } };
    const { judge, decide } = await load(local, { managed });
    expect(await judge("pay")).toMatchObject({
      decision: "deny",
      rule: "pay",
      name: "managed.permissions.deny[0]",
    });
    expect([
      await decide("Read", { file_path: ".env" }),
      await decide("look"),
      await decide("other"),
    ]).toEqual(["deny", "allow", "ask"]);
    expect(await (await load(local, { managed: {} })).decide("other")).toBe("allow");
  });

  test("can set local allow rules aside, and its facts cannot be replaced", async () => {
    const { decide } = await load(
      { permissions: { allow: ["look"] } },
      { managed: { allowManagedPermissionRulesOnly: true } },
    );
    expect(await decide("look")).toBe("ask");
    const facts = { max: { value: 5 } };
    await expect(load({ facts }, { managed: { facts } })).rejects.toThrow(
      "the managed policy has a fact of this name",
    );
    await expect(load({ facts }, { managed: requiring("facts.max > 1") })).rejects.toThrow(
      'there is no fact "max"',
    );
  });

  test("narrows who may approve", async () => {
    const managed = { approvals: [{ for: "pay", by: ["a", "b"], expires: "1h" }] };
    const { judge } = await load({ approvals: [{ for: "*", by: ["b", "c"], expires: "2h" }] }, { managed });
    expect((await judge("pay")).approval).toEqual({ by: ["b"], lifetimeMs: 3_600_000 });
    expect((await judge("other")).approval).toEqual({ by: ["b", "c"], lifetimeMs: 7_200_000 });
    for (const [local, options] of [
      [{}, { managed }],
      ["approvals:\n", {}],
    ] as const)
      expect(await (await load(local, options)).judge("other")).toMatchObject({ code: "no_approver" });
    expect((await (await load({}, { managed: {} })).judge("other")).approval).toMatchObject({
      by: undefined,
    });
  });

  test.each(["acceptEdits", "bypassPermissions"])(
    "with only its own allow rules, a local %s allows nothing",
    async (defaultMode) => {
      const local = { permissions: { defaultMode, additionalDirectories: ["/"] } };
      const strict = { allowManagedPermissionRulesOnly: true };
      const { decide, policy } = await load(local, { managed: strict });
      expect([await decide("Write", { file_path: "x" }), policy.warnings]).toEqual([
        "ask",
        [has("is forbidden")],
      ]);
      const accepting = await load(local, {
        managed: { ...strict, permissions: { defaultMode: "acceptEdits" } },
      });
      expect([
        await accepting.decide("Write", { file_path: "x" }),
        await accepting.decide("Write", { file_path: "/x" }),
      ]).toEqual(["allow", "ask"]);
    },
  );
});

describe("conditions", () => {
  test.each<[string, JsonObject, string]>([
    ["args.amount <= 50", { amount: 50 }, "rule"],
    ["args.amount + 1 <= 51", { amount: 50 }, "rule"],
    ["args.amount <= 50", { amount: 50.01 }, "condition"],
    ["args.amount <= 50", { amount: "5" }, "policy_error"],
    ["args.amount <= 50", {}, "policy_error"],
    ["args.amount", { amount: 1 }, "policy_error"],
    ["args.amount", { amount: "true" }, "policy_error"],
    ["args.?note.orValue('') == ''", {}, "rule"],
    ["args.status == 'disponi\u0301vel'", { status: "disponível" }, "rule"],
    ["args.status == 'disponível'", { status: "disponi\u0301vel" }, "rule"],
    ["args['é'] == 1", { é: 1, "e\u0301": 2 }, "policy_error"],
    ["args.to.all(x, x.id < 5)", { to: [{ id: 1, constructor: 0 }] }, "rule"],
    ["has(args.toString)", {}, "condition"],
    ["tool == 'pay' && agent == 'agent' && now > timestamp('2020-01-01T00:00:00Z')", {}, "rule"],
    ["args.matches.matches('^matches$') && 'a'.matches(args.p)", { matches: "matches", p: "(?i)A" }, "rule"],
    ["args.n % 2 == 0 && 7 / args.n == 1.75", { n: 4 }, "rule"],
    ["duration(args.d) < duration('2h')", { d: "90m" }, "rule"],
    // These would each take seconds.
    ["duration(args.d) < duration('2h')", { d: "1".repeat(20_000) }, "policy_error"],
    ["args.a != ''", { a: "\u0301".repeat(200_000) + "\u0316".repeat(200_000) }, "policy_error"],
    // A backtracking engine would not finish this.
    ["args.a.matches('^(a+)+$')", { a: `${"a".repeat(5000)}!` }, "condition"],
  ])("%s, case %#", async (require, args, code) => {
    expect(await (await load(requiring(require))).judge("pay", args)).toMatchObject({
      code,
      decision: code === "rule" ? "allow" : "deny",
    });
  });

  test("one can ask where it fails, but never allows, and an error denies even so", async () => {
    const conditions = [
      {
        name: "small",
        for: ["pay", "send", "drop"],
        when: "args.currency == 'EUR'",
        require: "args.amount < 10",
        otherwise: "ask",
      },
    ];
    const permissions = { allow: ["pay"], deny: ["drop"] };
    const { decide, judge } = await load({ permissions, conditions });
    const euros = (amount: number | null) => ({ currency: "EUR", amount });
    expect(await judge("pay", euros(10))).toMatchObject({ decision: "ask", rule: "conditions.small" });
    const calls = [
      ["pay", euros(9)],
      ["pay", { currency: "USD" }],
      ["send", euros(9)],
      ["drop", euros(9)],
      ["pay", euros(null)],
      ["pay", {}],
    ] as const;
    expect(await Promise.all(calls.map(([tool, args]) => decide(tool, args)))).toEqual([
      "allow",
      "allow",
      "ask",
      "deny",
      "deny",
      "deny",
    ]);
    expect(
      await (
        await load({ permissions: { ...permissions, defaultMode: "dontAsk" }, conditions })
      ).decide("pay", euros(10)),
    ).toBe("deny");
  });

  test("the first approvals clause that applies names the approvers, and with none the call is denied", async () => {
    const approvals = [
      { for: "pay", when: "args.amount > 100", by: ["cfo"] },
      { for: "pay", by: ["lead", "cfo"] },
    ];
    const { judge } = await load({ approvals });
    expect([
      (await judge("pay", { amount: 101 })).approval?.by,
      (await judge("pay", { amount: 1 })).approval?.by,
    ]).toEqual([["cfo"], ["lead", "cfo"]]);
    expect(await judge("other")).toMatchObject({ decision: "deny", code: "no_approver" });
  });

  test("a clause for part of a call does not choose its approvers", async () => {
    const approvals = [
      { for: ["Bash(git status *)", "Read(docs/**)"], by: ["intern", "security"] },
      { for: "*", by: ["security", "cto"] },
    ];
    const { judge } = await load({ approvals });
    const byFor = async (command: string) => (await judge("Bash", { command })).approval?.by;
    expect([await byFor("git status -s"), await byFor("make")]).toEqual([
      ["intern", "security"],
      ["security", "cto"],
    ]);
    for (const command of ["git status; rm -r data", "$X -r data", "rm $X", "sudo git status"])
      expect(await byFor(command)).toEqual(["security"]);
    expect((await judge("Write", { file_path: "docs/x" })).approval?.by).toEqual(["security"]);
  });

  test("an error tells the agent of its own arguments, and never of a fact", async () => {
    expect((await (await load(requiring("args.amount > 1"))).judge("pay")).reason).toContain(
      "No such key: amount",
    );
    const { judge } = await load(requiring("args[facts.owner]", { facts: { owner: { value: "SECRET" } } }));
    expect(await judge("pay")).toMatchObject({
      reason: "conditions.c could not be evaluated",
      privateReason: has("SECRET"),
    });
  });
});

test("a call that names too many paths to follow is never allowed unasked", async () => {
  const { decide } = await load({ permissions: { allow: ["zip"] } });
  const naming = (length: number) => decide("zip", { paths: Array.from({ length }, (_, i) => `/none/${i}`) });
  expect([await naming(10_000), await naming(10_001)]).toEqual(["allow", "ask"]);
});

describe("facts", () => {
  test("a file is read again when it changes, is never the agent's to state, and cannot be edited by it", async () => {
    const policy = requiring("args.to in facts.known", { facts: { known: { file: "known.json" } } });
    const {
      decide,
      judge,
      save,
      policy: loaded,
    } = await load({
      ...policy,
      permissions: { defaultMode: "bypassPermissions" },
    });
    expect(await judge("pay", { to: "a" })).toMatchObject({
      decision: "deny",
      privateReason: has(/"known".*ENOENT/),
    });
    expect(loaded.warnings).toEqual([has(/line \d+: there is no .*known.json/)]);
    save("known.json", ["a"]);
    expect([
      await decide("pay", { to: "a" }),
      await decide("pay", { to: "b", facts: { known: ["b"] } }),
    ]).toEqual(["allow", "deny"]);
    save("known.json", ["b"]);
    expect([await decide("pay", { to: "a" }), await decide("pay", { to: "b" })]).toEqual(["deny", "allow"]);
    for (const file_path of ["known.json", "policy.yaml"])
      expect([await decide("Write", { file_path }), await decide("Read", { file_path })]).toEqual([
        "deny",
        "allow",
      ]);
  });

  test("a url is asked once a call, with the argument as one escaped value", async () => {
    const seen: unknown[] = [];
    const url = await serveHttp((request, response) => {
      seen.push([request.url, request.headers.authorization]);
      response.writeHead(request.url?.endsWith("gone") ? 404 : 200).end('{"open": true, "rent": 5}');
    });
    vi.stubEnv("CATALOGUE_TOKEN", "t0ken");
    onTestFinished(() => void vi.unstubAllEnvs());
    const facts = {
      listing: { url: `${url}/listings/{id}`, with: { id: "args.id" }, tokenEnv: "CATALOGUE_TOKEN" },
    };
    const { decide } = await load(requiring("facts.listing.open && facts.listing.rent < 9", { facts }));
    for (const [id, decision] of [
      ["a/../b?c#", "allow"],
      ["gone", "deny"],
      ["..", "deny"],
      [["x"], "deny"],
    ] as [string, string][])
      expect(await decide("pay", { id })).toBe(decision);
    await decide("other");
    expect(seen).toEqual([
      ["/listings/a%2F..%2Fb%3Fc%23", "Bearer t0ken"],
      ["/listings/gone", "Bearer t0ken"],
    ]);
  });

  test("a function gets the values of its with, and denies if it throws or never answers", async () => {
    const orders = ({ id }: JsonObject) =>
      id === 1
        ? { total: 80 }
        : id === 2
          ? Promise.reject(new Error("no such order"))
          : new Promise(() => undefined);
    const facts = { order: { function: "orders", with: { id: "args.order" } } };
    const { judge, decide } = await load(requiring("args.amount <= facts.order.total", { facts }), {
      functions: { orders },
    });
    expect([
      await decide("pay", { order: 1, amount: 80 }),
      await decide("pay", { order: 1, amount: 81 }),
    ]).toEqual(["allow", "deny"]);
    expect(await judge("pay", { order: 2, amount: 1 })).toMatchObject({
      decision: "deny",
      reason: "conditions.c could not be evaluated",
      privateReason: has("no such order"),
    });

    vi.useFakeTimers();
    onTestFinished(() => void vi.useRealTimers());
    const waiting = judge("pay", { order: 3, amount: 1 });
    await vi.advanceTimersByTimeAsync(5000);
    expect(await waiting).toMatchObject({ decision: "deny", privateReason: has("no answer in 5000 ms") });
  });
});

test("a calendar day ends at the zone's own midnight, also where that does not exist", async () => {
  const limits = [{ name: "l", for: "pay", max: 1, window: "day", timezone: "America/Sao_Paulo" }];
  const [charge] = (await (await load({ limits })).judge("pay")).charges;
  const endOf = (time: string) => new Date(charge?.until(Date.parse(time)) ?? NaN).toISOString();
  expect(
    ["2027-03-02T02:59:59Z", "2027-03-02T03:00:00Z", "2018-11-03T12:00:00Z", "2018-11-04T12:00:00Z"].map(
      endOf,
    ),
  ).toEqual([
    "2027-03-02T03:00:00.000Z",
    "2027-03-03T03:00:00.000Z",
    "2018-11-04T03:00:00.000Z",
    "2018-11-05T02:00:00.000Z",
  ]);
});
