import { rmSync } from "node:fs";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { utf8 } from "../../src/crypto/bytes.js";
import { openBucket } from "../../src/publish/bucket.js";
import { cliIn } from "../support/cli.js";
import { gateway } from "../support/cluster.js";
import { bytesOf, chainOf } from "../support/receipts.js";
import { startSeaweed } from "../support/seaweed.js";
import { has, withLedger } from "../support/work.js";

let seaweed: Awaited<ReturnType<typeof startSeaweed>>;
beforeAll(async () => void (seaweed = await startSeaweed()));
afterAll(() => seaweed.stop());

async function start(bucket?: string, headers?: Record<string, string>) {
  if (bucket !== undefined) expect((await seaweed.s3(bucket, { method: "PUT", headers })).status).toBe(200);
  const running = await withLedger([gateway]);
  const grow = async (count: number) => running.ledger.append((await chainOf(gateway, count)).map(bytesOf));
  await grow(300);
  const as = (name: string) => cliIn(running.cwd, { env: seaweed.envOf(name) });
  return { ...running, grow, as, cli: as("admin") };
}

async function keysIn(bucket: string): Promise<string[]> {
  const listing = await (await seaweed.s3(`${bucket}?list-type=2`)).text();
  return Array.from(listing.matchAll(/<Key>([^<]*[^</])</g), ([, key = ""]) => key).sort();
}

test("a bucket gets tiles with their cache headers, and serves an audit and a restore with no ledger", async () => {
  const { cli, as, grow, stop, paths } = await start("whole");
  const [place, prefix] = ["s3://whole/a log+é/", "a log+é"];
  expect(await cli("publish --entries", place)).toMatchObject({
    code: 0,
    stdout: has("303 entries, with the entries"),
  });
  await grow(300);
  expect(await cli("publish --entries", place)).toMatchObject({
    code: 0,
    stdout: has("wrote 6 files"),
    stderr: "",
  });
  const tiles = [
    "0/000",
    "0/001",
    "0/002.p/91",
    "1/000.p/1",
    "1/000.p/2",
    "entries/000",
    "entries/001",
    "entries/002.p/91",
  ];
  expect(await keysIn("whole")).toEqual(
    ["checkpoint", ...tiles.map((each) => `tile/${each}`)].map((each) => `${prefix}/${each}`),
  );

  const headersOf = async (path: string) => {
    const { headers } = await seaweed.s3(`whole/${encodeURIComponent(prefix)}/${path}`);
    return [headers.get("content-type"), headers.get("cache-control")];
  };
  expect(await headersOf("checkpoint")).toEqual(["text/plain; charset=utf-8", "no-cache"]);
  expect(await headersOf("tile/0/000")).toEqual([
    "application/octet-stream",
    "public, max-age=31536000, immutable",
  ]);
  expect(await headersOf("tile/entries/000")).toEqual([
    "application/octet-stream",
    "private, max-age=31536000, immutable",
  ]);

  await stop();
  rmSync(paths.data, { recursive: true });
  expect(await as("reader")("audit --tiles", place)).toMatchObject({ code: 0, stdout: has("603 entries") });
  expect(await as("reader")("restore", place)).toMatchObject({ code: 0, stdout: has("under its origin") });
  expect(await cli("fsck")).toMatchObject({ code: 0 });
});

test("anyone can check a public copy, which holds no entry", async () => {
  const { cli, cwd, stop } = await start();
  await cli("publish s3://open/log");
  await stop();
  expect((await keysIn("open")).filter((key) => key.includes("entries"))).toEqual([]);
  const stranger = cliIn(cwd, { env: { AWS_ENDPOINT_URL: seaweed.endpoint } });
  for (const where of ["--tiles s3://open/log", `--url ${seaweed.endpoint}/open/log`])
    expect(await stranger(`audit --hashes-only ${where}`)).toMatchObject({
      code: 0,
      stdout: has("303 entries"),
    });
});

test("under Object Lock, no tile and no checkpoint can be deleted", async () => {
  const { cli, grow } = await start("locked", { "x-amz-bucket-object-lock-enabled": "true" });
  for (const more of [0, 300]) {
    await grow(more);
    expect(await cli("publish s3://locked --entries --lock 1d")).toMatchObject({ code: 0, stderr: "" });
  }
  for (const path of ["locked/checkpoint", "locked/tile/0/000", "locked/tile/entries/001.p/47"]) {
    const { headers } = await seaweed.s3(path, { method: "HEAD" });
    const left = Date.parse(headers.get("x-amz-object-lock-retain-until-date") ?? "") - Date.now();
    expect([headers.get("x-amz-object-lock-mode"), Math.round(left / 3_600_000)]).toEqual(["COMPLIANCE", 24]);
    const deleted = await seaweed.s3(`${path}?versionId=${headers.get("x-amz-version-id")}`, {
      method: "DELETE",
    });
    expect(deleted.status).toBe(403);
  }
  expect(await cli("publish s3://locked --entries")).toMatchObject({ code: 2, stderr: has("give --lock") });
  expect(await cli("publish s3://locked --entries --lock 365")).toMatchObject({
    code: 2,
    stderr: has("needs a unit"),
  });
  await cli("publish s3://locked/late");
  expect(await cli("publish s3://locked/late --lock 1d")).toMatchObject({
    code: 2,
    stderr: has("not locked"),
  });
  expect(await cli("audit --tiles s3://locked")).toMatchObject({ code: 0 });
});

test("what stands in the way is named, and nothing is written", async () => {
  const { cli, as } = await start("plain");
  const refused = (why: string) => ({ code: 2, stderr: has(why) });
  expect(await cli("publish s3://plain --lock 1d")).toMatchObject(
    refused("does not have Object Lock enabled"),
  );
  expect(await cli("publish s3://absent")).toMatchObject(refused("NoSuchBucket"));
  expect(await as("reader")("publish s3://plain")).toMatchObject(refused("AccessDenied"));
  expect(await as("stranger")("publish s3://plain")).toMatchObject(refused("AWS_ACCESS_KEY_ID"));
  expect(await keysIn("plain")).toEqual([]);
});

test("the checkpoint is replaced only at the version that was read", async () => {
  for (const [name, value] of Object.entries(seaweed.envOf("admin"))) vi.stubEnv(name, value);
  const site = openBucket("s3://open/versions");
  vi.unstubAllEnvs();
  const replace = (text: string, version: string | undefined) => site.replaceCheckpoint(utf8(text), version);
  expect([await replace("first", undefined), await replace("rival", undefined)]).toEqual([true, false]);
  const version = (await site.readCheckpoint())?.version;
  expect([await replace("second", version), await replace("rival", version)]).toEqual([true, false]);
  expect(await (await seaweed.s3("open/versions/checkpoint")).text()).toBe("second");
});
