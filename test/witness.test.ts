import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { checkpointText } from "../src/checkpoint/body.js";
import { ED25519, formatVerifierKey, noteKey, signLine } from "../src/checkpoint/note.js";
import { formatSubmission, originHash } from "../src/checkpoint/witness-protocol.js";
import { openWitness } from "../src/server/index.js";
import { openCheckpoint, parseTrust, verifyConflict } from "../src/verify.js";
import { CLI, startIn } from "./support/cli.js";
import { startWebhook } from "./support/http.js";
import { tempDir } from "./support/ledger.js";
import { NaiveTree } from "./support/naive-tree.js";
import { at, range, testKey, thrownBy } from "./support/receipts.js";
import { LOG_KEY, noteOf, ORIGIN, TRUST } from "./support/tile-log.js";
import { startWitness, submit, until } from "./support/witness.js";
import { has, parse, workIn } from "./support/work.js";

const treeOf = (name: string) => new NaiveTree((index) => Buffer.from(`${name} ${index}`));
const [honest, forked] = [treeOf("honest"), treeOf("forked")];

async function request(old: number, size: number, tree = honest, proof?: string[]): Promise<string> {
  const note = await noteOf(tree.head(size));
  return formatSubmission({
    old,
    proof: proof ?? (old > 0 && old < size ? tree.consistency(old, size) : []),
    note,
  });
}

async function holding(size: number) {
  const witness = await startWitness([LOG_KEY]);
  expect((await witness.add(await request(0, size))).status).toBe(200);
  return witness;
}

describe("a witness", () => {
  test("cosigns a growing log, and shows the last checkpoint with no stranger's line", async () => {
    const { add, held, vkey } = await startWitness([LOG_KEY]);
    expect((await held(ORIGIN)).status).toBe(404);
    const trust = parseTrust(`log ${LOG_KEY}\nwitness w ${vkey}\nquorum w\n`);
    const stranger = `— stranger ${Buffer.alloc(5000).toString("base64")}\n`.repeat(16);
    for (const [old, size] of [
      [0, 0],
      [0, 0],
      [0, 1],
      [1, 8],
      [8, 8],
      [8, 300],
    ] as const) {
      const { status, text } = await add((await request(old, size)) + stranger);
      const checkpoint = openCheckpoint((await noteOf(honest.head(size))) + text, trust);
      expect([status, checkpoint.status]).toEqual([200, "witnessed"]);
      expect(Math.abs(at(checkpoint.witnesses, 0).time - Date.now() / 1000)).toBeLessThan(60);
    }
    const shown = await (await held(ORIGIN)).text();
    expect(openCheckpoint(shown, trust)).toMatchObject({ size: 300, status: "witnessed" });
    expect(shown).not.toContain("stranger");
  });

  test("answers each bad request with the protocol's status, and keeps its state", async () => {
    const { add, url, refusals } = await holding(5);
    const good = await request(5, 9);
    const text = checkpointText(ORIGIN, honest.head(9));
    const signedBy = async (name: string, signed = text) =>
      `old 5\n\n${signed}\n${await signLine(signed, ORIGIN, testKey(name))}`;
    const cases: [number, string][] = [
      [400, ""],
      [400, good.replace("old 5", "old 05")],
      [400, good.replace("old 5", "old 5\nnot base64")],
      [400, await request(5, 9, honest, Array<string>(64).fill(at(honest.consistency(5, 9), 0)))],
      [400, await signedBy("log", text.replace("\n9\n", "\n9007199254740992\n"))],
      [400, await request(10, 9)],
      [404, good.replace(`\n${ORIGIN}\n`, "\nanother.example\n")],
      [403, await signedBy("thief")],
      [403, good.replace("\n9\n", "\n10\n")],
      [409, await request(0, 9)],
      [409, await request(4, 5)],
      [413, good + "a".repeat(200_000)],
    ];
    for (const [status, body] of cases)
      expect([(await add(body)).status, body.slice(0, 200)]).toEqual([status, body.slice(0, 200)]);
    expect((await submit(url, Buffer.of(0xff))).status).toBe(400);
    expect(await add(await request(0, 9))).toEqual({ status: 409, text: "5\n", type: "text/x.tlog.size" });
    expect([(await add(good)).status, refusals]).toEqual([200, []]);
  });

  test("refuses a proof from size 0, and size 0 with a root", async () => {
    const { add } = await startWitness([LOG_KEY]);
    expect((await add(await request(0, 3, honest, honest.consistency(1, 3)))).status).toBe(422);
    const note = await noteOf({ size: 0, root: honest.head(1).root });
    expect((await add(formatSubmission({ old: 0, proof: [], note }))).status).toBe(422);
  });

  test("cosigns one of many histories that race", async () => {
    const { add } = await startWitness([LOG_KEY]);
    const bodies = await Promise.all(range(30, 1).map((i) => request(0, i, treeOf(`history ${i}`))));
    const replies = await Promise.all(bodies.map(add));
    const winner = replies.findIndex(({ status }) => status === 200) + 1;
    expect(replies.map(({ status }) => status).sort()).toEqual([200, ...Array<number>(29).fill(409)]);
    expect((await add(await request(0, 99))).text).toBe(`${winner}\n`);
  });

  test("follows several logs and keys, and a log whose origin is not its key's name", async () => {
    const [first, second] = [testKey("first"), testKey("second")];
    const logs = [first, second].map(
      ({ name, publicKey }) => `${formatVerifierKey(noteKey(name, ED25519, publicKey))} a log's tree`,
    );
    const { add } = await startWitness([LOG_KEY, ...logs]);
    const signed = async (old: number, origin: string, signer: typeof first) => {
      const text = `${checkpointText(origin, honest.head(4))}an extension\n`;
      return (await add(`old ${old}\n\n${text}\n${await signLine(text, signer.name, signer)}`)).status;
    };
    expect([
      await signed(0, "a log's tree", first),
      await signed(4, "a log's tree", second),
      await signed(0, "first", first),
      await signed(0, ORIGIN, first),
      (await add(await request(0, 7))).status,
    ]).toEqual([200, 200, 404, 403, 200]);
  });

  test("shows no cosignature that it could not store", async () => {
    const { add, dir, held } = await holding(5);
    renameSync(join(dir, "checkpoints"), join(dir, "away"));
    expect(await add(await request(5, 9))).toMatchObject({ status: 500, text: has("its log says why") });
    expect(await (await held(ORIGIN)).text()).toContain("\n5\n");
    renameSync(join(dir, "away"), join(dir, "checkpoints"));
    expect((await add(await request(5, 9))).status).toBe(200);
  });
});

describe("its evidence", () => {
  test.each([
    ["another root at the same size", 5, 5, 5, 422, "fork"],
    ["the same, under a wrong old size", 5, 0, 5, 409, "fork"],
    ["a larger tree of another history", 5, 5, 9, 422, "fork"],
    ["the same, where the proof leaves out the hash that would show it", 4, 4, 9, 422, "bad_proof"],
    ["a smaller tree", 5, 0, 3, 409, "older"],
  ])("keeps %s", async (_, heldSize, old, size, status, reason) => {
    const { add, refusals } = await holding(heldSize);
    const body = await request(old, size, forked);
    expect([(await add(body)).status, (await add(body)).status]).toEqual([status, status]);
    expect(refusals).toMatchObject([{ origin: ORIGIN, reason }]);
    const file = readFileSync(at(refusals, 0).file ?? "", "utf8");
    expect(file).toContain(forked.hash(0, size).toString("base64"));
    expect(thrownBy(() => verifyConflict(file, parseTrust(TRUST)))).toMatchObject({
      code: reason === "fork" ? "nothing was thrown" : "conflict_unproved",
    });
  });

  test("cannot be crowded out, or made to fill the disk, by replaying old checkpoints", async () => {
    const { add, refusals, dir } = await holding(200);
    for (const size of range(110, 1)) await add(await request(0, size));
    await add(await request(200, 200, forked));
    expect(refusals.map(({ reason }) => reason)).toEqual(["older", "fork"]);
    expect(readdirSync(join(dir, "evidence", originHash(ORIGIN)))).toHaveLength(101);
  });
});

describe("its folder", () => {
  test("remembers a log across restarts, even while it is not followed", async () => {
    const { dir, vkey, stop } = await holding(5);
    await stop();
    const other = formatVerifierKey(noteKey("other", ED25519, testKey("other").publicKey));
    const without = await startWitness([other], { dir });
    expect((await without.add(await request(5, 9))).status).toBe(404);
    await without.stop();
    const again = await startWitness([LOG_KEY], { dir });
    expect([again.vkey, (await again.add(await request(0, 9, forked))).text]).toEqual([vkey, "5\n"]);
    expect(statSync(join(dir, "witness.key")).mode & 0o777).toBe(0o600);
  });

  test.each<[string, (dir: string) => void, RegExp]>([
    [
      "a changed checkpoint",
      (dir) => {
        const file = join(dir, "checkpoints", originHash(ORIGIN));
        writeFileSync(file, readFileSync(file, "utf8").replace("\n5\n", "\n4\n"));
      },
      /is damaged/,
    ],
    ["no checkpoints", (dir) => rmSync(join(dir, "checkpoints"), { recursive: true }), /checkpoints/],
    ["no key", (dir) => rmSync(join(dir, "witness.key")), /witness\.key/],
    ["no format", (dir) => rmSync(join(dir, "format")), /not the folder of a Counterfoil witness/],
    [
      "a newer format",
      (dir) => writeFileSync(join(dir, "format"), "counterfoil witness, format 2\n"),
      /format version 2/,
    ],
  ])("with %s is refused, not started afresh", async (_, damage, reason) => {
    const { dir, stop } = await holding(5);
    await stop();
    damage(dir);
    await expect(openWitness(dir, { logs: [LOG_KEY] })).rejects.toThrow(reason);
  });

  test("is not made for a bad log or name, and keeps its name", async () => {
    const dir = join(tempDir(), "w");
    await expect(openWitness(dir)).rejects.toThrow("--log");
    await expect(openWitness(dir, { logs: ["junk"] })).rejects.toThrow("not a verifier key");
    await expect(openWitness(dir, { logs: [LOG_KEY], name: "two words" })).rejects.toThrow("cannot name");
    expect(existsSync(dir)).toBe(false);
    mkdirSync(dir);
    await (await openWitness(dir, { logs: [LOG_KEY], name: "first" })).close();
    await expect(openWitness(dir, { name: "second" })).rejects.toThrow("is named first");
  });
});

test("the command survives a kill, refuses a second process, alerts, and reports its status", async () => {
  const { cwd, cli, save, read } = workIn();
  const webhook = await startWebhook(1);
  save("trust.policy", TRUST);
  const start = (words: string) =>
    startIn(cwd, [process.execPath, CLI, ...`witness --dir W --port 0 ${words}`.split(" ")]);
  const first = await start("--log trust.policy --name witness.example");
  expect(first.banner).toContain(`trust add-witness ${read("W/witness.vkey").trim()} ${first.url}`);
  expect((await submit(first.url, await request(0, 5))).status).toBe(200);
  await expect(openWitness(join(cwd, "W"))).rejects.toThrow("in use by another process");
  await first.stop("SIGKILL");

  const second = await start(`--webhook ${webhook.url}/secret`);
  expect((await submit(second.url, await request(5, 9, forked))).status).toBe(422);
  await until(() => expect(webhook.alerts).toHaveLength(1));
  const file = String(at(webhook.alerts, 0).conflict_file);
  expect(webhook.alerts).toMatchObject([
    { event: "checkpoint_refused", origin: ORIGIN, reason: "fork", witness: "witness.example" },
  ]);
  expect(parse((await cli("witness --dir W status --json")).stdout)).toMatchObject({
    logs: [{ origin: ORIGIN, tree_size: 5, cosigned_at: has("Z"), refused: { fork: [file], older: [] } }],
  });
  expect(await cli(`verify ${file} --trust trust.policy`)).toMatchObject({
    code: 1,
    stdout: has("MISBEHAVIOUR PROVED"),
  });
  expect(await second.stop()).toBe(0);
  expect((await second.stderr).trim().split("\n").map(parse)).toMatchObject([
    { level: "info", event: "started" },
    { level: "error", event: "checkpoint_refused", message: has(/^ALARM: refused a checkpoint/) },
  ]);
});
