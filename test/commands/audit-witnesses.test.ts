import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { describe, expect, onTestFinished, test } from "vitest";
import { COSIGNATURE, formatVerifierKey, noteKey } from "../../src/checkpoint/note.js";
import { formatSubmission } from "../../src/checkpoint/witness-protocol.js";
import { type JsonObject, parseTrust, signReceipt, verifyConflict } from "../../src/index.js";
import { auditOf } from "../support/audit.js";
import { CLI } from "../support/cli.js";
import { serveHttp, startWebhook } from "../support/http.js";
import { gate, newFolder, startLedger, tempDir } from "../support/ledger.js";
import { addKey, at, bytesOf, call, chainOf, jsonLines, testKey, thrownBy } from "../support/receipts.js";
import { controlChain, type Files, filesOf, LOG_KEY, serveFiles, TRUST } from "../support/tile-log.js";
import { enlist, inFrontOf, logKeyOf, startWitness, until } from "../support/witness.js";
import { has, parse, workIn } from "../support/work.js";

const gateway = testKey("gateway");
const honest = [...(await controlChain(addKey(gateway))), ...(await chainOf(gateway, 598))];
const forked = honest.toSpliced(100, 1).concat(await chainOf(gateway, 1));
const noteIn = (files: Files) => String(files.get("checkpoint"));
const verdictOn = (conflict = "") =>
  (thrownBy(() => verifyConflict(conflict, parseTrust(TRUST))) as { code: string }).code;
/** What makes a server of files a ledger, to an audit. */
const treeHeadOf = (files: Files) =>
  bytesOf({ tree_size: 0, root_hash: "", timestamp: 1, checkpoint: noteIn(files) });
const PROVED = "nothing was thrown";

/** A witness that holds the first `size` honest entries. The trust file lists it, and has no quorum. */
async function witnessOf(size: number) {
  const witness = await startWitness([LOG_KEY]);
  await witness.add(
    formatSubmission({ old: 0, proof: [], note: noteIn(await filesOf(honest.slice(0, size))) }),
  );
  return { ...witness, trust: `witness w ${witness.vkey} ${witness.url}\n${TRUST}` };
}

/** The checkpoint of the first `size` entries, from a log that has them all. */
async function lagging(entries: JsonObject[], size: number): Promise<Files> {
  return new Map([...(await filesOf(entries)), ...(await filesOf(entries.slice(0, size)))]);
}

describe("what a witness holds", () => {
  test.each([256, 300, 400, 600])("is compared with the audited tree of 400, at size %i", async (size) => {
    const { trust } = await witnessOf(size);
    const served = await serveFiles(await lagging(honest, 400));
    expect(await auditOf(served.url, trust)).toMatchObject({
      checkpoint: { size: 400 },
      views: [{ held: { size }, problem: undefined }],
    });

    // The same checkpoint sizes, of another history. Where the witness's is the larger, the server has both trees.
    served.files = new Map([
      ...(await filesOf(forked.slice(0, 400))),
      ...(size > 400 ? [...(await filesOf(honest))].slice(1) : []),
    ]);
    const { error } = await auditOf(served.url, trust);
    expect([error?.code, error?.message, verdictOn(error?.conflict)]).toEqual([
      "inconsistent_log",
      has("witness w shows"),
      PROVED,
    ]);
  });

  test("is held against the log for good, even once the witness is gone", async () => {
    const { trust, stop } = await witnessOf(300);
    const [{ url }, state] = [await serveFiles(await filesOf(forked)), join(tempDir(), "state")];
    await auditOf(url, trust, { state });
    await stop();
    expect(verdictOn((await auditOf(url, trust, { state })).error?.conflict)).toBe(PROVED);
  });

  test("beyond what is served is a fault of a ledger, and only noted for a copy", async () => {
    const { trust } = await witnessOf(600);
    const files = await filesOf(honest.slice(0, 300));
    const served = await serveFiles(new Map(files));
    expect(await auditOf(served.url, trust)).toMatchObject({
      views: [{ problem: has("newer than this copy") }],
    });

    served.files.set("v1/tree-head", treeHeadOf(files));
    const { error } = await auditOf(served.url, trust);
    expect([error?.code, error?.index, verdictOn(error?.conflict)]).toEqual([
      "inconsistent_log",
      300,
      "conflict_unproved",
    ]);
  });

  test("is no evidence unless the log signed it, and is not the witness's word unless that did", async () => {
    const { vkey } = await witnessOf(300);
    const note = noteIn(await filesOf(forked));
    const { url } = await serveFiles(await filesOf(honest));
    for (const [status, body] of [
      [200, note.replace("\n600\n", "\n599\n")],
      [200, "junk"],
      [500, note],
      [200, noteIn(await filesOf(honest))],
    ] as const) {
      const liar = await serveHttp((_, response) => response.writeHead(status).end(body));
      expect(await auditOf(url, `witness w ${vkey} ${liar}\n${TRUST}`)).toMatchObject({
        checkpoint: { size: 600 },
        views: [{ problem: has(/./) }],
      });
    }
  });
});

test("a fresh cosignature on an old tree does not hide entries that were kept from the witness", async () => {
  const { add, trust: listed } = await witnessOf(300);
  const trust = listed.replace("quorum none", "quorum w");
  const files = await lagging(honest, 300);
  const { text: line } = await add(formatSubmission({ old: 300, proof: [], note: noteIn(files) }));
  const { url } = await serveFiles(files.set("checkpoint", Buffer.from(noteIn(files) + line)));
  expect(await auditOf(url, trust, { maxAge: 60 })).toMatchObject({ checkpoint: { size: 300 } });
  files.set("v1/tree-head", treeHeadOf(await filesOf(honest)));
  expect((await auditOf(url, trust, { maxAge: 60 })).error).toMatchObject({
    code: "stale_checkpoint",
    message: has("newer entries"),
  });
});

describe("with a state", () => {
  async function afterAuditing(entries: JsonObject[]) {
    const [served, state] = [await serveFiles(await filesOf(entries)), join(tempDir(), "state")];
    await auditOf(served.url, TRUST, { state });
    return (files: Files) => ((served.files = files), auditOf(served.url, TRUST, { state }));
  }

  test("an older checkpoint is no rollback while the newer tree is served", async () => {
    const audit = await afterAuditing(honest);
    expect(await audit(await lagging(honest, 300))).toMatchObject({ checkpoint: { size: 600 } });
    const { error } = await audit(await filesOf(honest.slice(0, 300)));
    expect([error?.message, verdictOn(error?.conflict)]).toEqual([has("rolled back"), "conflict_unproved"]);
  });

  test.each([128, 599])("a fork of %i entries is proved from what was audited before", async (size) => {
    const { error } = await (await afterAuditing(honest))(await filesOf(forked.slice(0, size)));
    expect([error?.index, verdictOn(error?.conflict)]).toEqual([100, PROVED]);
  });
});

describe("of a ledger", () => {
  async function witnessedLedger() {
    const dir = await newFolder();
    const front = await inFrontOf(await startWitness([logKeyOf(dir)]));
    enlist(dir, [front]);
    const running = await startLedger({
      dir,
      gateways: [gateway],
      threads: 1,
      witnessTiming: { interval: 10, refresh: 200 },
    });
    const append = async (wait?: "witnessed") =>
      running.client.append(await signReceipt(call("gateway"), gateway), { wait });
    await append("witnessed");
    return { ...running, front, append };
  }

  test("it waits for the quorum to reach the newest entries, or says how many it left", async () => {
    const { url, trust, token, front, append, dir } = await witnessedLedger();
    const held = gate();
    front.meddle = ({ pass, body }) => (body ? held.pass().then(pass) : pass());
    await append();
    expect(await auditOf(url, trust, { token })).toMatchObject({
      checkpoint: { size: 4, status: "witnessed" },
      unwitnessed: 1,
    });
    const lenient = trust.replace(/group.*\nquorum.*/, "quorum none");
    expect(await auditOf(url, lenient, { token })).toMatchObject({
      checkpoint: { size: 5, status: "logged" },
      unwitnessed: 0,
    });

    const { cli, save } = workIn();
    save("own.jsonl", jsonLines(await chainOf(gateway, 1)));
    expect(await cli(`audit --dir ${dir} --url ${url} --wait 0 --receipts own.jsonl`)).toMatchObject({
      code: 2,
      stderr: has("not witnessed yet"),
    });

    const patient = auditOf(url, trust, { token, waitMs: 20_000 });
    held.open();
    expect(await patient).toMatchObject({ checkpoint: { size: 5, status: "witnessed" }, unwitnessed: 0 });
  });

  test("a state stays small while the quorum is unmet", async () => {
    const { url, trust, token, append } = await witnessedLedger();
    const absent = formatVerifierKey(noteKey("absent", COSIGNATURE, testKey("absent").publicKey));
    const strict = `witness absent ${absent}\n${trust.replace("quorum witnesses", "quorum absent")}`;
    const state = join(tempDir(), "state");
    for (let i = 0; i < 4; i++) {
      await append();
      const { error, checkpoints = [] } = await auditOf(url, strict, { token, state });
      expect([error?.code, checkpoints.length <= 2]).toEqual(["quorum_not_met", true]);
    }
  });

  test("--follow says when witnessing stops, and with --max-age ends there and calls the webhook", async () => {
    const { url, dir, front, append } = await witnessedLedger();
    const webhook = await startWebhook();
    const words = `audit --json --follow --interval 1 --wait 0 --max-age 3 --dir ${dir} --url ${url}`;
    const env = { ...process.env, COUNTERFOIL_WEBHOOK: webhook.url };
    const child = spawn(process.execPath, [CLI, ...words.split(" ")], { cwd: tempDir(), env });
    onTestFinished(() => void child.kill("SIGKILL"));
    await once(child.stdout, "data");
    front.meddle = () => [500, ""];
    await append();
    expect(await Promise.all([text(child.stderr), once(child, "exit")])).toEqual([
      has(/^still watching.*not being witnessed.*\n$/),
      [2, null],
    ]);
    expect(webhook.alerts).toMatchObject([
      { event: "audit_failed", code: "stale_checkpoint", text: has("may be frozen") },
    ]);
  });
});

test("the command saves a conflict that verify confirms, and sends it to the webhook", async () => {
  const [{ trust }, { url }, webhook] = [
    await witnessOf(300),
    await serveFiles(await filesOf(forked)),
    await startWebhook(),
  ];
  const { cli, save, read } = workIn();
  save("trust.policy", trust);
  const { code, stdout } = await cli(
    `audit --json --follow --trust trust.policy --url ${url} --webhook ${webhook.url}`,
  );
  const file = String(parse(stdout).conflict_file);
  await until(() =>
    expect([code, at(webhook.alerts, 0)]).toMatchObject([
      1,
      { code: "inconsistent_log", conflict: read(file) },
    ]),
  );
  const verified = await cli(`verify ${file} --trust trust.policy --json`);
  expect([verified.code, parse(verified.stdout)]).toMatchObject([
    1,
    {
      verified: false,
      files: [{ misbehaviour_proved: true, trees: [{ tree_size: 300 }, { tree_size: 600 }] }],
    },
  ]);
});
