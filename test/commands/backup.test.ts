import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { gunzipSync, gzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { digest, parseTrust } from "../../src/index.js";
import { pathsIn } from "../../src/ledger/paths.js";
import { newReaderToken } from "../../src/receipt/control.js";
import { openBackup } from "../../src/recovery/backup-file.js";
import { withStoppedCopy, writeBackup } from "../../src/recovery/backup.js";
import { restore } from "../../src/recovery/restore.js";
import { initLedger, openLedger } from "../../src/server/index.js";
import { act, approve, approver } from "../support/approvals.js";
import { auditOf } from "../support/audit.js";
import { copyOf, dataFile, flipBit, grow, QUIET, replace, spoilSlot } from "../support/folder.js";
import { newFolder, ORIGIN, startLedger, tempDir } from "../support/ledger.js";
import { addKey, at, bytesOf, chainOf, jsonLines, revokeKey, testKey } from "../support/receipts.js";
import { enlist, startWitness } from "../support/witness.js";
import { has, parse, withLedger, workIn } from "../support/work.js";

const gateway = testKey("gateway");

async function backUp(dir: string): Promise<string> {
  const [file, paths] = [join(tempDir(), "backup.gz"), pathsIn(dir)];
  await withStoppedCopy(paths, readFileSync(paths.trust, "utf8"), (copy) =>
    writeBackup(copy, file, QUIET.onProgress),
  );
  return file;
}

const restored = async (file: string, dir: string, options = {}) =>
  restore(await openBackup(file), dir, { ...QUIET, ...options });
const loseData = (dir: string) => rmSync(pathsIn(dir).data, { recursive: true });

test("a backup of a ledger under load is one whole tree, with no secret, and is private", async () => {
  const { cli, cwd, ledger, paths, token } = await withLedger();
  const chain = (await chainOf(gateway, 3000)).map(bytesOf);
  await ledger.append(chain.splice(0, 600));
  const backup = { isDone: false };
  const backingUp = cli("backup --out backup.gz --json").finally(() => (backup.isDone = true));
  while (!backup.isDone && chain.length > 0) await ledger.append(chain.splice(0, 1));

  const { tree_size: size } = parse((await backingUp).stdout);
  const file = join(cwd, "backup.gz");
  const text = gunzipSync(readFileSync(file)).toString();
  const [, ...lines] = text.trim().split("\n");
  expect([lines.length, lines.length > 603, statSync(file).mode & 0o777]).toEqual([size, true, 0o600]);
  const { loggedAt, leaf } = await ledger.reads.entry(lines.length - 1);
  expect(lines.at(-1)).toBe(`[${loggedAt},${Buffer.from(leaf).toString()}]`);
  for (const secret of [
    token,
    ...[paths.logKey, paths.adminKey].map((path) => at(readFileSync(path, "utf8").split("\n"), 1)),
  ])
    expect(text).not.toContain(secret);
  expect(await cli("backup --check backup.gz")).toMatchObject({ code: 0, stdout: has("whole") });
});

test("a backup that was changed in any way is refused, and restores nothing", async () => {
  const dir = await newFolder();
  await grow(dir, 300);
  const file = await backUp(dir);
  const whole = readFileSync(file);
  const edited = (from: string | RegExp, to: string) =>
    gzipSync(gunzipSync(whole).toString().replace(from, to));
  const target = join(tempDir(), "ledger");
  const cases: [Uint8Array, RegExp][] = [
    [edited("refund", "lookup"), /are not the 303/],
    [edited(/\n.*\n$/, "\n"), /are not the 303/],
    [edited(/\n.*\n$/, "$&$&"), /are not the 303/],
    [edited(/\n\[\d+/, "\n[x"), /damaged at entry 0/],
    [edited("\\n303\\n", "\\n302\\n"), /not signed by the trusted key/],
    [edited('"version":1', '"version":2'), /format version 2, and this release reads version 1/],
    [whole.subarray(0, -1), /damaged/],
    [Buffer.from(whole).fill(0, whole.length - 8, whole.length - 4), /damaged/],
    [gunzipSync(whole), /not a backup/],
    [gzipSync("[]"), /not a backup/],
    [Buffer.of(), /not a backup/],
  ];
  for (const [bytes, reason] of cases) {
    writeFileSync(file, bytes);
    await expect(restored(file, target)).rejects.toThrow(reason);
    expect(existsSync(target)).toBe(false);
  }
  writeFileSync(file, whole);
  const stranger = parseTrust(readFileSync(pathsIn(await newFolder()).trust, "utf8"));
  await expect(openBackup(file, stranger)).rejects.toMatchObject({ code: "bad_checkpoint" });
});

test("a copy that fails its check leaves the last backup in place", async () => {
  const dir = await newFolder();
  const file = await backUp(dir);
  const [before, good] = [readFileSync(file), await openBackup(file)];
  const short = { ...good, entries: () => Readable.from([]) };
  await expect(writeBackup(short, file, QUIET.onProgress)).rejects.toThrow(/fails its check/);
  expect([readFileSync(file), readdirSync(join(file, ".."))]).toEqual([before, ["backup.gz"]]);
});

test("a backup replaces only one of the same log that is no larger", async () => {
  const dir = await newFolder();
  const older = await openBackup(await backUp(dir));
  await grow(dir, 1);
  const [file, other] = [await backUp(dir), join(tempDir(), "other")];
  await initLedger(other);
  const refusals = [
    [file, /holds 4 entries/],
    [await backUp(other), /another log/],
    [pathsIn(dir).logKey, /not a backup/],
    [dir, /not a backup/],
  ] as const;
  for (const [out, reason] of refusals)
    await expect(writeBackup(older, out, QUIET.onProgress)).rejects.toThrow(reason);
  await writeBackup(await openBackup(await backUp(dir)), file, QUIET.onProgress);
});

test("a stopped ledger's backup has all that was shown, and no head that was not", async () => {
  const dir = await newFolder();
  const [twin, stale] = [copyOf(dir), copyOf(pathsIn(dir).lastCheckpoint)];
  await Promise.all([grow(dir, 2), grow(twin, 2)]);
  const copied = () =>
    withStoppedCopy(pathsIn(dir), "", ({ head }, caveat) => Promise.resolve([head.size, caveat]));
  spoilSlot(dir, 5);
  expect(await copied()).toEqual([5, undefined]);
  replace(pathsIn(dir).lastCheckpoint, stale);
  expect(await copied()).toEqual([2, has("leaves out its last 3")]);
  replace(pathsIn(dir).lastCheckpoint, pathsIn(twin).lastCheckpoint);
  await expect(copied()).rejects.toThrow("another history");
});

test("a restore that cannot write its secrets changes nothing, and works once it can", async () => {
  const dir = await newFolder();
  const [file, { secrets }, disk] = [await backUp(dir), pathsIn(dir), join(tempDir(), "disk")];
  loseData(dir);
  rmSync(secrets, { recursive: true });
  symlinkSync(disk, secrets);
  await expect(restored(file, dir)).rejects.toThrow("cannot be written to");
  expect(readdirSync(dir)).toEqual(["secrets", "trust.policy"]);
  mkdirSync(disk);
  await restored(file, dir);
  await (await openLedger(dir)).close();
  expect(readdirSync(disk)).toEqual(["admin.key", "last-checkpoint", "log.key", "reader.token"]);
});

test("what is left of a ledger that will not start can be backed up", async () => {
  const dir = await newFolder();
  await grow(dir, 6);
  const { url, stop } = await startLedger({ dir, gateways: [gateway] });
  await stop();
  const writeAhead = dataFile(dir, /\.log$/);
  truncateSync(writeAhead, statSync(writeAhead).size - 1);
  writeFileSync(pathsIn(dir).url, url);
  expect(await workIn().cli(`backup --dir ${dir} --out left.gz`)).toMatchObject({
    code: 0,
    stdout: has("9 entries"),
    stderr: has("only 9 of the 10"),
  });
});

describe("restore keeps the origin", () => {
  test("where nothing later was signed, with the same checkpoint, times and witnesses", async () => {
    const { cli, cwd, dir, ledger, client, paths, stop } = await withLedger();
    await ledger.append((await chainOf(gateway, 300)).map(bytesOf));
    enlist(dir, [await startWitness([readFileSync(paths.trust, "utf8").split(/\s/)[1] ?? ""])]);
    const [{ note }, entry] = [await client.treeHead(), await ledger.reads.entry(200)];
    expect(await cli("backup --out backup.gz")).toMatchObject({ code: 0, stderr: "" });
    expect((await openBackup(join(cwd, "backup.gz"))).head.note).toContain("— w");
    await stop();

    expect(await cli("restore backup.gz")).toMatchObject({
      code: 2,
      stderr: has("restore replaces nothing"),
    });
    loseData(dir);
    expect(await cli("restore backup.gz")).toMatchObject({ code: 0, stdout: has("under its origin") });
    const again = await startLedger({ dir });
    expect([again.ledger.reads.head.note, await again.ledger.reads.entry(200)]).toEqual([note, entry]);
    const next = at(await chainOf(gateway, 1), 0);
    expect(await again.newClient({ checkpoint: note }).append(next, { wait: "witnessed" })).toMatchObject({
      index: 303,
      status: "witnessed",
    });
  });

  test.each<[string, (dir: string, older: string) => unknown]>([
    ["one more entry was signed", (dir) => grow(dir, 0)],
    ["last-checkpoint is gone", (dir) => rmSync(pathsIn(dir).lastCheckpoint)],
    [
      "a slot of it is spoiled, which may have been a later one",
      (dir) => flipBit(pathsIn(dir).lastCheckpoint, 0.001),
    ],
    ["it is a stale copy", (dir, older) => replace(pathsIn(dir).lastCheckpoint, older)],
    ["the key is known to have forked", (dir) => writeFileSync(pathsIn(dir).conflict, "{}")],
    ["the secrets are gone", (dir) => rmSync(pathsIn(dir).secrets, { recursive: true })],
  ])("but not where %s", async (_, then) => {
    const dir = await newFolder();
    const older = copyOf(pathsIn(dir).lastCheckpoint);
    await grow(dir, 1);
    await (await openLedger(dir)).close();
    const file = await backUp(dir);
    await then(dir, older);
    loseData(dir);
    await expect(restored(file, dir, { origin: ORIGIN })).rejects.toThrow("must never be signed again");
    expect((await restored(file, dir)).head.origin).toMatch(/^ledger\.example\/test~[0-9a-f]{8}$/);
  });

  test("and never touches another log's folder", async () => {
    const [dir, other] = [await newFolder(), await newFolder()];
    loseData(other);
    await expect(restored(await backUp(dir), other)).rejects.toThrow("the key of another log");
  });
});

test("from an older backup, a successor takes over, and the gateway's own file brings back the rest", async () => {
  const [retired, admin2] = [testKey("retired"), testKey("second admin")];
  const { cli, save, dir, ledger, client, admin, trust, paths, stop } = await withLedger([gateway, retired]);
  const reader = newReaderToken();
  await client.administer(addKey(approver, { role: "approver" }), admin);
  await client.administer(addKey(admin2, { role: "admin" }), admin);
  await client.administer(
    { type: "ledger.reader.v1", action: "add", name: "ann", token_hash: reader.hash },
    admin,
  );
  const [approval, unused] = [await approve({ origin: ORIGIN }), await approve({ origin: ORIGIN })];
  const use = await act(approval, gateway);
  const [chain, ofRetired] = [await chainOf(gateway, 400), await chainOf(retired, 2)];
  await ledger.append([approval, unused, use, at(ofRetired, 0), ...chain.slice(0, 300)].map(bytesOf));
  await client.administer(revokeKey(retired), admin);
  await cli("backup --out backup.gz");
  await ledger.append(chain.slice(300).map(bytesOf));
  const [last, { loggedAt }, oldKey] = [
    ledger.reads.head,
    await ledger.reads.entry(digest(chain[0])),
    readFileSync(paths.logKey),
  ];
  await stop();
  loseData(dir);

  const { stdout } = await cli("restore backup.gz --origin ledger.example/second");
  expect(stdout).toMatch(
    /never signed again: it has signed 412 entries, and the backup has 312.*Now active: gateway, approver\n/s,
  );
  expect(await cli(/counterfoil (audit .*)/.exec(stdout)?.[1] ?? "")).toMatchObject({
    code: 0,
    stdout: has(/SOUND.*312/s),
  });
  expect(readFileSync(join(dir, "predecessor/trust.policy"), "utf8")).toBe(trust);
  expect(readFileSync(paths.logKey)).not.toEqual(oldKey);
  expect(readFileSync(`${paths.logKey}.predecessor`)).toEqual(oldKey);

  const next = await startLedger({ dir });
  expect(await (await next.get("/v1/entries/0")).json()).toMatchObject({
    receipt: { origin: "ledger.example/second", predecessor: last.note },
  });
  expect((await next.ledger.reads.entry(digest(chain[0]))).loggedAt).toBe(loggedAt);
  save("own.jsonl", jsonLines([use, ...chain]));
  expect((await cli(`submit own.jsonl --url ${next.url}`)).stderr).toBe(
    "100 receipts logged, 301 already in the log, 0 refused.\n",
  );
  expect(await cli(`audit --receipts own.jsonl --url ${next.url}`)).toMatchObject({ code: 0 });

  await expect(next.client.append(at(ofRetired, 1))).rejects.toMatchObject({ code: "revoked_key" });
  await expect(next.client.administer(addKey(testKey("x")), admin2)).rejects.toMatchObject({
    code: "unknown_key",
  });
  expect((await next.get("/v1/entries/0", reader.token)).status).toBe(401);
  expect((await next.client.append(await act(approval, gateway))).findings).toMatchObject([
    { code: "approval_replayed" },
  ]);
  await next.stop();

  // A third log, on another machine, still takes what was approved for the first.
  const elsewhere = join(tempDir(), "ledger");
  await restored(await backUp(dir), elsewhere);
  const third = await startLedger({ dir: elsewhere });
  const foreign = await approve({ origin: "ledger.example/other" });
  const { results } = await third.ledger.append(
    [await act(unused, gateway), foreign, await act(foreign, gateway)].map(bytesOf),
  );
  expect(results).toMatchObject([{ findings: [] }, {}, { findings: [{ code: "approval_mismatch" }] }]);
  expect((await third.ledger.reads.findings(0, 9)).items).toHaveLength(2);
  expect(await auditOf(third.url, third.trust, { token: third.token })).toMatchObject({
    checkpoint: { size: third.ledger.reads.head.size },
  });
});
