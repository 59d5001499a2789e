import {
  cpSync,
  existsSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { signCheckpoint } from "../src/checkpoint/checkpoint.js";
import { uint64 } from "../src/crypto/bytes.js";
import {
  checkConsistency,
  checkInclusion,
  digest,
  leafHash,
  openCheckpoint,
  parseTrust,
  verifyBundle,
  verifyConflict,
} from "../src/index.js";
import * as layout from "../src/ledger/layout.js";
import { pathsIn } from "../src/ledger/paths.js";
import { splitEntries, tileWidth } from "../src/merkle/tile.js";
import { openBackup } from "../src/recovery/backup-file.js";
import { fsck } from "../src/recovery/fsck.js";
import { restore } from "../src/recovery/restore.js";
import { initLedger, openLedger } from "../src/server/index.js";
import { evidenceOn } from "../src/witness/evidence.js";
import { cliIn, ROOT } from "./support/cli.js";
import { copyOf, dataFile, grow, offline, QUIET, replace, spoilSlot, write } from "./support/folder.js";
import { newFolder, ORIGIN, startLedger, tempDir } from "./support/ledger.js";
import { NaiveTree } from "./support/naive-tree.js";
import { at, bytesOf, chainOf, range, testKey } from "./support/receipts.js";
import { startWitness, until } from "./support/witness.js";
import { has, parse, workIn } from "./support/work.js";

const gateway = testKey("gateway");

const refusesToOpen = (dir: string, reason: RegExp) => expect(openLedger(dir)).rejects.toThrow(reason);

describe("init", () => {
  test("keeps secrets and data to their owner", async () => {
    const { secrets, data } = pathsIn(await newFolder());
    const mode = (path: string) => (statSync(path).mode & 0o777).toString(8);
    expect([mode(secrets), mode(data)]).toEqual(["700", "700"]);
    expect(
      readdirSync(secrets)
        .map((name) => `${name} ${mode(join(secrets, name))}`)
        .sort(),
    ).toEqual(["admin.key 600", "last-checkpoint 600", "log.key 600", "reader.token 600"]);
  });

  test("replaces nothing", async () => {
    const dir = await newFolder();
    const key = readFileSync(pathsIn(dir).logKey);
    await expect(initLedger(dir)).rejects.toThrow(/already exists/);
    expect(readFileSync(pathsIn(dir).logKey)).toEqual(key);
  });

  test.each(["", "a b", "a+b", "https://a.example", "a\nb", "a".repeat(256)])(
    "refuses origin %#, leaving nothing",
    async (origin) => {
      const dir = join(tempDir(), "ledger");
      await expect(initLedger(dir, { origin })).rejects.toMatchObject({ code: "usage" });
      expect(existsSync(dir)).toBe(false);
    },
  );
});

describe("a folder refuses to start", () => {
  test.each([
    ["data", /has a log key but no data/],
    ["secrets/log.key", /has data but no log key/],
    ["secrets/last-checkpoint", /has no last-checkpoint/],
    ["data/CURRENT", /holds no database/],
    [".", /there is no ledger in/],
  ])("without %s, and starts once it is back", async (name, reason) => {
    const dir = await newFolder();
    await grow(dir, 1);
    const copy = copyOf(join(dir, name));
    rmSync(join(dir, name), { recursive: true });
    await refusesToOpen(dir, reason);
    cpSync(copy, join(dir, name), { recursive: true });
    expect((await startLedger({ dir })).ledger.reads.head.size).toBe(4);
  });

  test("with another ledger's key", async () => {
    const dir = await newFolder();
    replace(pathsIn(dir).secrets, pathsIn(await newFolder()).secrets);
    await refusesToOpen(dir, /another log key/);
  });

  test("with data behind last-checkpoint, by as little as one commit", async () => {
    const dir = await newFolder();
    // Twice, so that the newest checkpoint is in each slot once.
    for (const size of [2, 3]) {
      const old = copyOf(pathsIn(dir).data);
      await grow(dir, 0);
      const newest = copyOf(pathsIn(dir).data);
      replace(pathsIn(dir).data, old);
      await refusesToOpen(
        dir,
        new RegExp(
          `behind last-checkpoint: it has ${size} entries, and this key has signed a log of ${size + 1}`,
        ),
      );
      replace(pathsIn(dir).data, newest);
    }
  });

  test("with data of another history, though it is longer", async () => {
    const dir = await newFolder();
    const twin = copyOf(dir);
    await grow(dir, 1);
    await grow(twin, 5);
    replace(pathsIn(dir).data, pathsIn(twin).data);
    await refusesToOpen(dir, /differs from last-checkpoint/);
  });

  test("with data of a newer format", async () => {
    const dir = await newFolder();
    await write(dir, { key: layout.PRIMARY_VERSION_KEY, value: uint64(3) });
    await refusesToOpen(dir, /format version 3, and this release reads version 2/);
  });

  test("with a control entry missing from its list", async () => {
    const dir = await newFolder();
    await grow(dir, 1);
    await write(dir, { key: layout.controlKey(2), value: undefined });
    await refusesToOpen(dir, /control entries is incomplete/);
  });

  test("while it is open here or elsewhere, and the first keeps its lock", async () => {
    const { dir } = await startLedger();
    await refusesToOpen(dir, /in use/);
    expect(await cliIn(dir)("serve --dir . --port 0")).toMatchObject({
      code: 2,
      stderr: expect.stringContaining("in use") as string,
    });
  });
});

describe("last-checkpoint", () => {
  test("catches up with data that extends it", async () => {
    const dir = await newFolder();
    const old = copyOf(pathsIn(dir).lastCheckpoint);
    await grow(dir, 3);
    replace(pathsIn(dir).lastCheckpoint, old);
    await (await openLedger(dir)).close();
    expect((await offline(dir, ({ record }) => record.read())).size).toBe(6);
  });

  test("keeps two ledgers that share their secrets from both answering", async () => {
    const dir = await newFolder();
    await grow(dir, 0);
    const twin = copyOf(dir);
    rmSync(pathsIn(twin).secrets, { recursive: true });
    symlinkSync(pathsIn(dir).secrets, pathsIn(twin).secrets);
    const [first, second] = [
      await startLedger({ dir }),
      await startLedger({ dir: twin, upkeepTiming: { reopen: 1 } }),
    ];
    const [one, other] = (await chainOf(gateway, 2)).map((receipt) => [bytesOf(receipt)]);

    await first.ledger.append(one ?? []);
    await expect(second.ledger.append(other ?? [])).rejects.toThrow("changed last-checkpoint");
    await until(() => expect(second.notices.at(-1)).toContain("differs from last-checkpoint"));
    expect([second.ledger.halt?.code, second.ledger.reads.head.size]).toEqual(["halted", 3]);
    expect((await first.ledger.append(other ?? [])).head.size).toBe(5);
  });

  test("is heeded where its newest slot is spoiled and the data has lost that commit too", async () => {
    const dir = await newFolder();
    await grow(dir, 2);
    spoilSlot(dir, 5);
    expect((await fsck(dir, QUIET)).problems).toMatchObject([{ message: has("spoiled") }]);
    const mended = copyOf(dir);
    await fsck(mended, { ...QUIET, reindex: true });
    expect((await fsck(mended, QUIET)).problems).toEqual([]);

    const writeAhead = dataFile(dir, /\.log$/);
    truncateSync(writeAhead, statSync(writeAhead).size - 1);
    await refusesToOpen(dir, /it has 3 entries, and this key has signed a log of 5/);
  });

  test("survives a torn write of either slot, but not of both", async () => {
    const dir = await newFolder();
    await grow(dir, 3);
    const path = pathsIn(dir).lastCheckpoint;
    const whole = readFileSync(path);
    for (const slot of [0, 4096]) {
      writeFileSync(path, Buffer.from(whole).fill(0, slot + 60, slot + 90));
      const { notices, stop } = await startLedger({ dir });
      await stop();
      expect(notices).toEqual([has("spoiled")]);
      expect(await offline(dir, ({ record }) => record.read())).toMatchObject({ size: 6, isWhole: true });
    }
    writeFileSync(path, "");
    await refusesToOpen(dir, /holds no checkpoint/);
  });
});

test("derived data of another version is rebuilt, exactly and with nothing left over", async () => {
  const dir = await newFolder();
  await grow(dir, 1500);
  const everything = () =>
    offline(dir, ({ store }) => store.scan({ from: Buffer.of(0), to: Buffer.of(255), limit: Infinity }));
  const dump = async () =>
    (await everything()).map((row) => row.map((bytes) => Buffer.from(bytes).toString("base64")).join());
  const before = await dump();

  await write(
    dir,
    { key: layout.DERIVED_VERSION_KEY, value: uint64(99) },
    { key: layout.tileKey(0, 1), value: undefined },
    { key: Buffer.from("x of a later release"), value: Buffer.of(1) },
  );
  await (await openLedger(dir)).close();
  expect(await dump()).toEqual(before);
});

test("a stored log grows past 2^32 entries", async () => {
  // The real first entries, then one entry over and over. Only the tiles that this test reaches are stored.
  const dir = await newFolder();
  await grow(dir, 253);
  const real = await startLedger({ dir });
  const leaves = splitEntries(await real.ledger.reads.entryBundle({ index: 0, width: 256 })) ?? [];
  await real.stop();
  const size = 2 ** 32 - 2;
  const filler = new NaiveTree(() => at(leaves, 255), 1);
  const start = new NaiveTree((index) => at(leaves, index));
  class Padded extends NaiveTree {
    override hash(from: number, to: number): Buffer {
      return from >= 256 ? filler.hash(from, to) : to <= 256 ? start.hash(from, to) : super.hash(from, to);
    }
  }
  const reference = new Padded((index) => at(leaves, index));

  await offline(dir, async ({ store, signer }) => {
    const tiles = range(3, 1).flatMap((level) =>
      [0, Math.floor(size / 256 ** (level + 1))].map((index) => ({ level, index })),
    );
    const { note } = await signCheckpoint(ORIGIN, reference.head(size), 1, signer);
    await store.commit([
      ...tiles.map((id) => ({
        key: layout.tileKey(id.level, id.index),
        value: reference.tile({ ...id, width: tileWidth(size, id.level, id.index) }),
      })),
      ...range(3, 2 ** 24 - 4).map((index) => ({
        key: layout.tileKey(0, index),
        value: reference.tile({ level: 0, index, width: 256 }),
      })),
      ...layout.encodeRuns({
        first: size - 1022,
        loggedAt: 1000,
        leaves: range(1022).map(() => at(leaves, 255)),
      }),
      { key: layout.checkpointKey(256), value: undefined },
      { key: layout.checkpointKey(size), value: Buffer.from(note) },
    ]);
  });

  const chain = await chainOf(gateway, 5);
  const grown = await startLedger({ dir });
  await grown.client.treeHead();
  const logged = await Promise.all(chain.map((receipt) => grown.client.append(receipt)));
  expect(logged.map(({ index }) => index)).toEqual(range(5, size));
  await grown.stop();

  const { client, ledger } = await startLedger({ dir });
  expect(await client.append(at(chain, 3))).toMatchObject({ index: 2 ** 32 + 1, duplicate: true });
  expect((await client.prove(digest(chain[4]))).receipts).toMatchObject([
    { index: 2 ** 32 + 2, receipt: chain[4] },
  ]);
  checkConsistency(start.head(256), ledger.reads.head, await ledger.reads.consistency(256, size + 5));
});

describe("format version 1, as checked in", () => {
  const fixture = join(ROOT, "test/fixtures/format-1");
  const read = (name: string) => readFileSync(join(fixture, name), "utf8");

  test("the ledger opens whole, verifies, and takes more", async () => {
    const { ledger, client, get, trust } = await startLedger({ dir: copyOf(join(fixture, "ledger")) });
    const head = openCheckpoint(read("checkpoint"), parseTrust(trust));
    expect([ledger.reads.head.note, head.size]).toEqual([read("checkpoint"), 300]);

    const bundles = await Promise.all(
      ["000", "001.p/44"].map(async (path) => (await get(`/tile/entries/${path}`)).arrayBuffer()),
    );
    const leaves = bundles.flatMap((bundle) => splitEntries(new Uint8Array(bundle)) ?? []);
    expect(new NaiveTree((index) => at(leaves, index)).hash(0, 300)).toEqual(Buffer.from(head.root));
    for (const [index, leaf] of leaves.entries()) {
      checkInclusion(
        leafHash(leaf),
        index,
        (await ledger.reads.inclusion(digest(JSON.parse(Buffer.from(leaf).toString())), 300)).proof,
        head,
      );
      expect(verifyBundle(await ledger.reads.evidence(index), parseTrust(trust)).receipts).toMatchObject([
        { index },
      ]);
    }
    expect(await (await get("/v1/entries/299")).json()).toEqual(JSON.parse(read("entry-299.json")));
    expect(
      (await client.registry()).keys.map(({ name, role, revokedAt }) => [name, role, revokedAt]),
    ).toEqual([
      ["admin", "admin", undefined],
      ["gateway", "gateway", 156],
      ["approver", "approver", undefined],
      ["gateway", "gateway", undefined],
    ]);

    const rotated = { ...testKey("gateway, rotated"), name: "gateway" };
    expect(await client.append(at(await chainOf(rotated, 1), 0))).toMatchObject({ index: 300 });
  });

  test("it is marked as format 2 before anything of that format is written", async () => {
    const dir = copyOf(join(fixture, "ledger"));
    const version = () =>
      offline(dir, async ({ store }) => (await store.get([layout.PRIMARY_VERSION_KEY]))[0]?.at(-1));
    expect([await version(), (await fsck(dir, QUIET)).problems]).toEqual([1, []]);
    await (await openLedger(dir)).close();
    expect([await version(), (await fsck(dir, QUIET)).problems]).toEqual([2, []]);
  });

  test("an audit goes on from its state", async () => {
    const { url, trust, token, client } = await startLedger({ dir: copyOf(join(fixture, "ledger")) });
    await client.append(at(await chainOf({ ...testKey("gateway, rotated"), name: "gateway" }, 1), 0));
    const state = copyOf(join(fixture, "../audit-state-1"));
    const { cli, save } = workIn();
    save("trust.policy", trust);
    const { stdout } = await cli(
      `audit --json --trust trust.policy --url ${url} --token ${token} --state ${state}`,
    );
    expect(parse(stdout)).toMatchObject({ verified: true, new_from: 300, tree_size: 301 });
  });

  test("a witness holds what it held, and its conflict file verifies", async () => {
    const dir = copyOf(join(fixture, "../witness-1"));
    const { add, vkey } = await startWitness([], { dir, name: "witness.example" });
    expect(vkey).toBe(read("../witness-1/witness.vkey").trim());
    expect([
      (await add(`old 0\n\n${read("checkpoint")}`)).text,
      (await add(`old 300\n\n${read("checkpoint")}`)).status,
    ]).toEqual(["300\n", 200]);
    const { origin } = openCheckpoint(read("checkpoint"), parseTrust(read("ledger/trust.policy")));
    const file = readFileSync(at((await evidenceOn(join(dir, "evidence"), origin)).fork, 0), "utf8");
    expect(verifyConflict(file, parseTrust(read("ledger/trust.policy"))).older.size).toBe(300);
  });

  test("the bundle verifies", () => {
    const { receipts } = verifyBundle(read("evidence.json"), parseTrust(read("ledger/trust.policy")));
    expect(receipts).toMatchObject([{ index: 299, signer: { name: "gateway" } }]);
  });
});

describe("format version 2, as checked in", () => {
  const fixture = join(ROOT, "test/fixtures/format-2");

  test("the backup restores, and the successor that was made from it opens whole", async () => {
    const backup = await openBackup(join(fixture, "backup.gz"));
    const made = join(tempDir(), "ledger");
    await restore(backup, made, QUIET);
    const last = JSON.parse(readFileSync(join(fixture, "../format-1/entry-299.json"), "utf8")) as Record<
      string,
      string
    >;
    for (const dir of [made, copyOf(join(fixture, "ledger"))]) {
      expect(await fsck(dir, QUIET)).toMatchObject({ problems: [], head: { size: 300 } });
      const { get } = await startLedger({ dir });
      expect(await (await get(`/v1/receipts/${last.receipt_hash}`)).json()).toEqual(last);
    }
  });
});
