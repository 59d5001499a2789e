import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { describe, expect, onTestFinished, test } from "vitest";
import { digest, type JsonObject, signReceipt, toolCall } from "../../src/index.js";
import { act, approve, approver, decide } from "../support/approvals.js";
import { auditOf } from "../support/audit.js";
import { CLI, cliIn } from "../support/cli.js";
import { tempDir } from "../support/ledger.js";
import { addKey, at, call, chainOf, jsonLines, range, revokeKey, testKey } from "../support/receipts.js";
import { controlChain, type Files, filesOf, serveFiles, TRUST } from "../support/tile-log.js";
import { has, parse, withLedger, workIn } from "../support/work.js";

const [gateway, other] = [testKey("gateway"), testKey("other")];
const control = await controlChain(addKey(gateway), addKey(other), revokeKey(other));
const honest = [...control, ...(await chainOf(gateway, 796))];
const honestFiles = await filesOf(honest);

async function auditing(files: Files) {
  const work = workIn();
  work.save("trust.policy", TRUST);
  const served = await serveFiles(files);
  const words = `audit --json --trust trust.policy --url ${served.url}`;
  async function audit(more = "") {
    const { code, stdout } = await work.cli(`${words} ${more}`.trim());
    return { code, ...parse(stdout) };
  }
  return { ...work, served, audit, words };
}

describe("a dishonest server", () => {
  const edited = honest.with(300, { ...at(honest, 300), tool_name: "lookup" });
  const swapped = honest.with(300, at(honest, 301)).with(301, at(honest, 300));
  /** The honest log, with the files that match taken from another. */
  const mixed = async (entries: JsonObject[], taken: RegExp) =>
    new Map([...honestFiles, ...[...(await filesOf(entries))].filter(([path]) => taken.test(path))]);
  const changed = (path: string, change: (bytes: Buffer) => Uint8Array) =>
    Promise.resolve(new Map(honestFiles).set(path, change(Buffer.from(honestFiles.get(path) ?? []))));
  const flipped = (path: string, hash: number) =>
    changed(path, (bytes) => bytes.fill(~bytes.readUInt8(hash * 32), hash * 32, hash * 32 + 1));
  const logging = async (entry: JsonObject | string) =>
    filesOf((honest as (JsonObject | string)[]).with(300, entry));

  test.each<[string, () => Promise<Files>, string, number]>([
    ["edits an entry", () => mixed(edited, /entries/), "bad_proof", 300],
    ["edits an entry and its tiles", () => mixed(edited, /^tile/), "bad_signature", 300],
    ["edits an entry and signs the new tree", () => filesOf(edited), "bad_signature", 300],
    ["drops an entry", () => mixed(honest.toSpliced(300, 1), /entries/), "bad_proof", 300],
    ["reorders two", () => mixed(swapped, /entries/), "bad_proof", 300],
    ["reorders two, and their hashes", () => mixed(swapped, /entries|tile\/0/), "bad_proof", 256],
    ["reorders two, and all the tiles", () => mixed(swapped, /^tile/), "bad_proof", 0],
    ["damages a tile", () => flipped("tile/0/001", 44), "bad_proof", 300],
    ["damages the last tile", () => flipped("tile/0/003.p/32", 2), "bad_proof", 770],
    ["damages an upper tile", () => flipped("tile/1/000.p/3", 2), "bad_proof", 512],
    ["cuts a tile short", () => changed("tile/0/002", (bytes) => bytes.subarray(1)), "bad_proof", 512],
    [
      "cuts a bundle short",
      () => changed("tile/entries/002", (bytes) => bytes.subarray(0, -1)),
      "bad_proof",
      512,
    ],
    [
      "logs a revoked key's entry",
      async () => logging(await signReceipt(call("other"), other)),
      "revoked_key",
      300,
    ],
    [
      "logs a stranger's entry",
      async () => logging(await signReceipt(call("gateway"), testKey("x"))),
      "unknown_key",
      300,
    ],
    ["logs an approval by no approver", async () => logging(await approve({}, gateway)), "wrong_role", 300],
    ["logs an entry twice", () => logging(at(honest, 299)), "malformed", 300],
    ["logs another spelling", () => logging(JSON.stringify(at(honest, 300), null, 1)), "malformed", 300],
    ["logs junk", () => logging("junk"), "malformed", 300],
  ])("that %s is caught at the index", async (_, files, code, index) => {
    expect(await auditOf((await serveFiles(await files())).url, TRUST)).toMatchObject({
      checkpoints: [has("\n800\n")],
      error: { code, kind: "false", index, message: has(new RegExp(`^entr(y|ies) ${index}\\b`)) },
    });
  });

  test.each<[string, JsonObject[], number, number]>([
    ["rolls back", honest.slice(0, 700), 700, 0],
    ["reorders, at the same size", swapped, 300, 1],
    ["drops an entry, and grows", [...honest.toSpliced(790, 1), at(honest, 790), at(honest, 0)], 790, 1],
  ])("that %s is caught by a state, which forgives no fork", async (_, entries, index, afterwards) => {
    const { audit, served } = await auditing(honestFiles);
    expect(await audit("--state s")).toMatchObject({ code: 0, tree_size: 800 });
    served.files = await filesOf(entries);
    const checkpoints = [honestFiles, served.files].map((files) => String(files.get("checkpoint")));
    expect(await audit("--state s")).toMatchObject({
      code: 1,
      verified: false,
      conflict_file: has(/^s\/conflict-/),
      error: { code: "inconsistent_log", index },
      checkpoints,
    });
    served.files = honestFiles;
    expect((await audit("--state s")).code).toBe(afterwards);
  });

  test("cannot take back a checkpoint by withholding its tiles", async () => {
    const { audit, served } = await auditing(
      new Map([...honestFiles].filter(([path]) => path === "checkpoint")),
    );
    expect((await audit("--state s")).code).toBe(2);
    served.files = await filesOf(swapped);
    expect(await audit("--state s")).toMatchObject({ code: 1, error: { code: "inconsistent_log" } });
  });

  test("cannot choose the verdict by its own words", async () => {
    const { audit, served } = await auditing(new Map(honestFiles));
    served.absent = { status: 403, body: '{"error":{"code":"bad_signature","message":"words"}}' };
    expect(await audit()).toMatchObject({ code: 0, lag: [] });
    served.files.delete("tile/0/001");
    expect(await audit()).toMatchObject({ code: 2, error: { code: "bad_reply" } });
  });

  test("leaves nothing in a state that its checkpoint does not vouch for", async () => {
    const { audit, served } = await auditing(await mixed(swapped, /^tile/));
    expect((await audit("--state s")).code).toBe(1);
    served.files = honestFiles;
    expect(await audit("--state s")).toMatchObject({ code: 0, new_from: 0, chains: [{ receipts: 796 }] });
  });

  test("that withholds a tile, or is not there, could not be checked", async () => {
    const { audit, served, cli } = await auditing(new Map(honestFiles));
    served.files.delete("tile/entries/002");
    expect(await audit()).toMatchObject({ code: 2, error: { message: has("tile/entries/002") } });
    const gone = await withLedger();
    await gone.stop();
    expect(await cli(`audit --dir ${gone.dir}`)).toMatchObject({ code: 2, stderr: has("[unreachable]") });
  });
});

test("a folder of tiles needs no server, and a full tile stands in for a partial one", async () => {
  const { cwd, save } = workIn();
  const older = await filesOf(honest.slice(0, 600));
  for (const [path, bytes] of [
    ...honestFiles,
    ...[...older].filter(([path]) => /checkpoint|tile\/1/.test(path)),
  ]) {
    mkdirSync(dirname(join(cwd, "log", path)), { recursive: true });
    save(join("log", path), bytes);
  }
  save("trust.policy", TRUST);
  const temporary = tempDir();
  const cli = cliIn(cwd, { env: { TMPDIR: temporary } });
  expect(await cli("audit --tiles log --trust trust.policy")).toMatchObject({
    code: 0,
    stdout: has("600 entries, no open findings"),
  });
  expect(readdirSync(temporary)).toEqual([]);
});

test("a period's list also names the entries that claim no time", async () => {
  const times = ["2026-12-31T10:00:00Z", "2026-12-31T10:00:00", "2027-01-01T00:00:00Z"];
  const receipts = await Promise.all(
    times.map((timestamp) => signReceipt(call("gateway", { timestamp }), gateway)),
  );
  const { audit } = await auditing(await filesOf([...control, ...receipts]));
  expect(await audit("--tool refund --until 2026-12-31")).toMatchObject({
    matches: [{ index: 4 }],
    undated: [{ index: 5 }],
  });
});

describe("--state", () => {
  test("reads only what is new, and reports each finding once", async () => {
    const [a, b, c] = (await chainOf(gateway, 3)) as [JsonObject, JsonObject, JsonObject];
    const { audit, served } = await auditing(await filesOf([...honest, a, c]));
    expect(await audit("--state s")).toMatchObject({
      code: 3,
      findings: [{ index: 801, code: "chain_gap" }],
    });
    expect(await audit("--state s")).toMatchObject({ code: 0, findings: [], open_findings: 1 });

    const fork = await signReceipt(
      call("gateway", { sequence: 1, previous_receipt_hash: digest(a), tool_name: "new" }),
      gateway,
    );
    served.files = await filesOf([...honest, a, c, b, fork]);
    served.asked = [];
    expect(await audit("--state s --agent gateway")).toMatchObject({
      code: 3,
      new_from: 802,
      findings: [{ index: 803, code: "chain_fork" }],
      closed_findings: [{ index: 801, code: "chain_gap" }],
      matches: [{ index: 802 }, { index: 803 }],
      agents: [{ agent: "gateway", receipts: 800 }],
    });
    expect(served.asked.filter((path) => path.includes("entries"))).toEqual(["tile/entries/003.p/36"]);
  });

  test("refuses a folder of something else, or of a newer format", async () => {
    const { audit, save } = await auditing(honestFiles);
    expect(await audit("--state .")).toMatchObject({ code: 2, error: { code: "bad_folder" } });
    await audit("--state s");
    save("s/format", "counterfoil audit state, format 2\n");
    expect(await audit("--state s")).toMatchObject({ code: 2, error: { message: has("format version 2") } });
  });
});

test("--follow reports what comes, stops on a signal, and exits 1 at a rollback", async () => {
  const { cwd, words, served } = await auditing(honestFiles);
  function follow() {
    const child = spawn(process.execPath, [CLI, ...`${words} --follow --interval 1 --state s`.split(" ")], {
      cwd,
    });
    onTestFinished(() => void child.kill("SIGKILL"));
    const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
    return {
      child,
      exited: once(child, "exit"),
      next: async () => parse((await lines.next()).value as string),
    };
  }
  const first = follow();
  expect(await first.next()).toMatchObject({ tree_size: 800, findings: [] });
  served.files = await filesOf([...honest, at(await chainOf(gateway, 2), 1)]);
  expect(await first.next()).toMatchObject({ tree_size: 801, findings: [{ index: 800, code: "chain_gap" }] });
  first.child.kill("SIGINT");
  expect(await first.exited).toEqual([3, null]);

  const second = follow();
  expect(await second.next()).toMatchObject({ tree_size: 801, open_findings: 1 });
  served.files = honestFiles;
  expect(await second.next()).toMatchObject({ error: { code: "inconsistent_log", index: 800 } });
  expect(await second.exited).toEqual([1, null]);
});

test("the report says who did what, who approved it, and what is open", async () => {
  const { client, admin, cli, read } = await withLedger([gateway, other]);
  await client.administer(addKey(approver, { role: "approver" }), admin);
  const markup = '<img src=x onerror="alert(1)">\u202e';
  const [approval, chain] = [await approve(), await chainOf(gateway, 4)];
  const [answered, early] = [await decide(undefined, other), await decide(undefined, other)];
  const outcomeOf = (decision: unknown) =>
    signReceipt(call("other", { decision_ref: digest(decision), tool_name: markup }), other);
  const entries = [
    ...[3, 0, 2, 1].map((i) => at(chain, i)),
    approval,
    await act(approval, gateway),
    answered,
    await outcomeOf(answered),
    await outcomeOf(early),
    early,
    await decide(undefined, other),
    await decide(undefined, other, { decision: "deny" }),
  ];
  for (const entry of entries) await client.append(entry);
  await client.administer(revokeKey(other), admin);

  const { code, stdout } = await cli("audit --json --html report.html --signer other --decision ALLOW");
  expect([code, parse(stdout)]).toMatchObject([
    0,
    {
      matches: [{ index: 11 }, { index: 14 }, { index: 15 }],
      agents: [
        { agent: "gateway", receipts: 5 },
        { agent: "other", receipts: 6, allowed: 3, denied: 1 },
      ],
      tools: [
        { tool: markup, receipts: 2 },
        { tool: "refund", receipts: 8 },
        { tool: "refund.issue", receipts: 1 },
      ],
      approvals: [{ index: 9, approver: "approver", tool: "refund.issue", used_by: 10 }],
      decisions_without_outcome: [{ index: 15 }],
      chains: [
        {
          signer: "gateway",
          receipts: 4,
          first_index: 6,
          last_index: 5,
          last_hash: digest(at(chain, 3)),
          links_to: null,
        },
      ],
      keys: ["add admin", "add gateway", "add other", "add approver", "revoke other"].map((each) => ({
        action: each.split(" ")[0],
        name: each.split(" ")[1],
      })),
      lag: expect.arrayContaining([
        expect.objectContaining({ lag: "a day or more", receipts: 6 }),
      ]) as unknown,
    },
  ]);
  const html = read("report.html");
  expect(html).toContain("&#60;img src=x onerror=&#34;alert(1)&#34;&#62;\\u202e");
  expect(html).not.toMatch(/<(img|script|link)|\u202e|https?:/);
  expect((await cli("audit")).stdout).toMatch(
    /^SOUND .*: 18 entries, no open findings\n.*Approvals:\n.*approver +- +refund.issue/s,
  );
});

describe("the auditor's own files", () => {
  test("a gateway's file shows a chain that was cut off, on either side", async () => {
    const { client, cli, save } = await withLedger([gateway, other]);
    const chain = await chainOf(gateway, 5);
    await Promise.all(
      [...chain.slice(0, 3), ...(await chainOf(other, 2))].map((each) => client.append(each)),
    );
    async function compare(text: string) {
      save("own.jsonl", text);
      const { code, stdout } = await cli("audit --json --receipts own.jsonl");
      return { code, ...parse(stdout) };
    }
    expect(await compare(jsonLines(chain.slice(0, 3)))).toMatchObject({
      code: 0,
      missing_from_log: [],
      missing_from_files: [],
    });
    expect(await compare(jsonLines([...chain.slice(1), { ...at(chain, 0), tool_name: "x" }]))).toMatchObject({
      code: 3,
      missing_from_log: [
        { line: 3, receipt_hash: digest(at(chain, 3)), refusal: null },
        { line: 4 },
        { line: 5, refusal: "bad_signature" },
      ],
      missing_from_files: [{ index: 4 }],
    });
    expect(await compare("")).toMatchObject({
      code: 2,
      error: { message: has("own.jsonl: the file is empty") },
    });
  });

  test("rows pair with receipts one to one, however the file was saved", async () => {
    const { client, cli, save } = await withLedger();
    const booking = (seat: number) => ({
      tool: "book",
      arguments: { seat, name: "José" },
      result: { ok: true },
    });
    for (const [i, { tool, arguments: args, result }] of [1, 2, 2, 3, 4, 5].map(booking).entries())
      await client.append(
        await signReceipt({ ...toolCall({ agent: "gateway", tool, args, result }), i }, gateway),
      );
    const rows = [
      booking(1),
      booking(1),
      booking(2),
      { ...booking(3), result: "failed" },
      { tool: "book", args: booking(4).arguments },
      booking(5),
    ];
    async function compare(text: string) {
      save("rows", text);
      const { code, stdout } = await cli("audit --json --records rows");
      return { code, ...parse(stdout) };
    }
    const expected = {
      matched_rows: [3, 4, 7, 8].map((index) => ({ index })),
      receipts_without_row: [{ index: 5 }, { index: 6 }],
    };
    expect(await compare(jsonLines(rows))).toMatchObject({
      code: 3,
      ...expected,
      rows_without_receipt: [{ line: 2 }, { line: 4 }],
    });
    for (const text of [
      `\ufeff${JSON.stringify(rows, null, 2).replaceAll("\n", "\r\n")}`,
      jsonLines(rows)
        .replaceAll("\n", "\r\n\r\n")
        .replaceAll('"seat":5', '"seat":5.0')
        .replaceAll("é", "\\u00e9")
        .trimEnd(),
    ])
      expect(await compare(text)).toMatchObject({
        code: 3,
        ...expected,
        rows_without_receipt: range(2).map(() => ({ tool: "book" })),
      });
    expect(await compare(`{"tool":\n${jsonLines(rows)}{"seat":1}\n`)).toMatchObject({
      code: 2,
      ...expected,
      unread: [
        { line: 1, code: "invalid_json" },
        { line: 8, code: "malformed" },
      ],
    });
  });
});
