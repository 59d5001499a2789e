import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, rmSync, writeFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { signReceipt } from "../../src/index.js";
import { CLI, run } from "../support/cli.js";
import { codeBlocks } from "../support/docs.js";
import { copyOf, flipBit } from "../support/folder.js";
import { serveHttp } from "../support/http.js";
import { startLedger } from "../support/ledger.js";
import { bytesOf, call, chainOf, testKey } from "../support/receipts.js";
import { enlist, logKeyOf, startWitness, until } from "../support/witness.js";
import { has, parse, withLedger } from "../support/work.js";

const gateway = testKey("gateway");

async function withReceipts(count: number) {
  const running = await withLedger([gateway]);
  await running.ledger.append((await chainOf(gateway, count)).map(bytesOf));
  return running;
}

test("by default a copy has no entries, and only an audit that says so passes it", async () => {
  const { cli, cwd, stop, paths } = await withReceipts(600);
  rmSync(paths.readerToken);
  expect(await cli("publish copy")).toMatchObject({
    code: 0,
    stdout: has("603 entries, as hashes only; wrote 5 files"),
  });
  await stop();
  expect(existsSync(join(cwd, "copy/tile/entries"))).toBe(false);
  expect(await cli("audit --tiles copy")).toMatchObject({ code: 2, stderr: has("--hashes-only") });
  expect(await cli("restore copy --dir new --trust", paths.trust)).toMatchObject({
    code: 2,
    stderr: has("--entries"),
  });
  expect(await cli("audit --tiles copy --hashes-only")).toMatchObject({
    code: 0,
    stdout: has("none of them read"),
  });
  expect(await cli("audit --tiles copy --hashes-only --agent gateway")).toMatchObject({ code: 2 });
  flipBit(join(cwd, "copy/tile/0/001"), 0.5);
  expect(await cli("audit --tiles copy --hashes-only")).toMatchObject({
    code: 1,
    stdout: has("entries 256 to 511"),
  });
});

test("a copy with entries is audited and restored with no ledger, and its logging times are then unknown", async () => {
  const { cli, cwd, stop, paths, dir, ledger } = await withReceipts(600);
  const { note } = ledger.reads.head;
  expect(await cli("publish copy --entries")).toMatchObject({ code: 0 });
  await stop();
  expect(await cli("audit --tiles copy")).toMatchObject({
    code: 0,
    stdout: has("603 entries, no open findings"),
  });
  expect(await cli("restore copy --dir new")).toMatchObject({ code: 2, stderr: has("--trust") });
  const successor = parse((await cli("restore copy --dir new --json --trust", paths.trust)).stdout);
  expect(successor).toMatchObject({ predecessor: { tree_size: 603 } });

  rmSync(paths.data, { recursive: true });
  expect(await cli("restore copy")).toMatchObject({ code: 0, stdout: has("under its origin") });
  const restored = await startLedger({ dir });
  writeFileSync(paths.url, restored.url);
  expect(restored.ledger.reads.head.note).toBe(note);
  await restored.client.append(await signReceipt(call("gateway"), gateway));
  const timesOf = async (words: string) =>
    (await cli(`search --json ${words}`)).stdout
      .trim()
      .split("\n")
      .map((line) => parse(line).logged_at);
  expect(await timesOf("--limit 2")).toEqual([has(/^2/), null]);
  expect(await timesOf("--logged-until 2999-01-01")).toEqual([has(/^2/)]);
  expect((await cli("audit")).stdout).not.toMatch(/1970|\d{5} days/);
  expect(await cli("backup --out b.gz")).toMatchObject({ code: 0 });

  flipBit(join(cwd, "copy/tile/entries/001"), 0.5);
  expect(await cli("restore copy --dir other --trust", paths.trust)).toMatchObject({ code: 1 });
  expect(existsSync(join(cwd, "other"))).toBe(false);
});

test("a copy is not overwritten by another log, a fork or a rollback", async () => {
  const { cli, read, stop, dir } = await withReceipts(5);
  await stop();
  const [behind, forked] = [await startLedger({ dir: copyOf(dir) }), await startLedger({ dir: copyOf(dir) })];
  const own = await startLedger({ dir });
  for (const { client } of [own, forked, forked])
    await client.append(await signReceipt(call("gateway"), gateway));
  await cli(`publish copy --url ${own.url}`);
  for (const { url } of [behind, forked])
    expect(await cli(`publish copy --url ${url}`)).toMatchObject({
      code: 1,
      stderr: has("inconsistent_log"),
    });
  const stranger = await startLedger();
  expect(await cli(`publish copy --dir ${stranger.dir} --url ${stranger.url}`)).toMatchObject({ code: 1 });
  expect(read("copy/checkpoint")).toBe(own.ledger.reads.head.note);
});

test("--follow publishes each cosigned checkpoint, and outlasts the ledger's restart", async () => {
  const { cwd, read, stop, dir, url, client } = await withReceipts(5);
  enlist(dir, [await startWitness([logKeyOf(dir)])]);
  const child = spawn(process.execPath, [CLI, "publish", "copy", "--follow", "--interval", "0.05"], {
    cwd,
    stdio: "ignore",
  });
  onTestFinished(() => void child.kill("SIGKILL"));
  await until(() => expect(read("copy/checkpoint")).toMatch(/\n8\n[^]*— w1 /));
  await stop();
  await startLedger({ dir, port: Number(new URL(url).port) });
  await until(async () => client.append(await signReceipt(call("gateway"), gateway)));
  await until(() => expect(read("copy/checkpoint")).toMatch(/\n9\n[^]*— w1 /));
  child.kill();
  expect(await once(child, "exit")).toEqual([0, null]);
});

test("the page's commands run", async () => {
  const { cwd } = await withReceipts(5);
  const script = `counterfoil() { "${process.execPath}" "${CLI}" "$@"; }\n${codeBlocks("docs/publishing.md", "sh").join("")}`;
  expect(await run("sh", ["-e", "-c", script], { cwd })).toMatchObject({
    code: 0,
    stdout: has(/HASHES SOUND.*\nSOUND/s),
  });
});

test("an audit ends at a fault in the middle of a copy, and gives its host no token", async () => {
  const { cli, cwd } = await withReceipts(4000);
  await cli("publish copy --entries");
  const tokens = new Set<string | undefined>();
  const url = await serveHttp(async ({ url = "", headers }, response) => {
    tokens.add(headers.authorization);
    const file = await readFile(join(cwd, "copy", url)).catch(() => undefined);
    // Those behind the fault come once the audit has given up.
    if (/entries\/00[4-9]/.test(url)) await sleep(300);
    response.writeHead(file ? 200 : 404).end(file);
  });
  expect(await cli(`audit --url ${url}`)).toMatchObject({ code: 0 });
  rmSync(join(cwd, "copy/tile/entries/003"));
  expect(await cli(`audit --url ${url}`)).toMatchObject({ code: 2, stderr: has("tile/entries/003") });
  expect([...tokens]).toEqual([undefined]);
});

test.each(["s3:/bucket", "https://example.invalid/log", "ledger", "ledger/secrets"])(
  "%s is no place for a copy",
  async (place) => {
    const { cli } = await withLedger([]);
    expect(await cli("publish", place)).toMatchObject({ code: 2, stderr: has("[usage]") });
  },
);
