import { cpSync } from "node:fs";
import { join } from "node:path";
import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { parseTrust, verifyConflict } from "../../src/index.js";
import { initLedger } from "../../src/server/index.js";
import { newFolder, startLedger, tempDir } from "../support/ledger.js";
import { bytesOf, chainOf, testKey } from "../support/receipts.js";
import { enlist, logKeyOf, startWitness } from "../support/witness.js";
import { downloaded, follow, frontOf, press, sees, useChromium } from "./support.js";

const newPage = useChromium();
const gateway = testKey("gateway");
const ALARM = "Do not rely on this ledger";

async function ledgerOf(receipts: number, dir?: string) {
  const running = await startLedger({ dir, gateways: [gateway] });
  await running.ledger.append((await chainOf(gateway, receipts)).map(bytesOf));
  return running;
}

/** A browser that has seen a log of 8 entries, and a copy of that log's folder from before any of its receipts. */
async function visited({ pinned = true } = {}) {
  const [dir, copy] = [await newFolder(), join(tempDir(), "copy")];
  cpSync(dir, copy, { recursive: true });
  const honest = await ledgerOf(5, dir);
  const front = await frontOf(honest.url);
  const page = await newPage();
  await page.goto(`${front.url}/#/?token=${honest.token}`);
  if (pinned) await pin(page, honest.paths.trust);
  await sees(page, "Entries\n8");
  return { honest, copy, front, page };
}

async function pin(page: Page, file: string): Promise<void> {
  await follow(page, "Access");
  await page.getByLabel("Choose a trust file").setInputFiles(file);
  await sees(page, "Checking against your pinned trust file");
  await follow(page, "Overview");
}

test("an entry that the server edits is never shown or exported, and the alarm outlasts the lie", async () => {
  const { front, page } = await visited();
  await follow(page, "Search");
  await sees(page, "gateway called refund");
  front.rewrite = (path, body) => (path.startsWith("/v1/") ? body.replace('"refund"', '"lookup"') : body);
  let downloads = 0;
  page.on("download", () => downloads++);
  await press(page, "Export CSV");
  await sees(page, ALARM, "This is not what the log signed");

  await follow(page, "5");
  await sees(page, ALARM, "Inclusion failed", "is not shown");
  expect(await page.locator("main").innerText()).not.toMatch(/lookup|verified/);
  expect([downloads, await page.title()]).toEqual([0, "CHECK FAILED · Counterfoil"]);

  front.rewrite = (_, body) => body;
  await page.reload();
  await sees(page, "Inclusion verified", ALARM);
  await press(page, "Dismiss");
  await page.reload();
  await sees(page, "Inclusion verified");
  expect(await page.getByText(ALARM).count()).toBe(0);
});

test("a log that has grown passes", async () => {
  const { honest, front, page } = await visited();
  await page.goto("about:blank");
  await honest.ledger.append((await chainOf(gateway, 3)).map(bytesOf));
  await page.goto(front.url);
  await sees(page, "Entries\n11", "Consistent with the 8 seen before");
});

test.each([true, false])(
  "a rollback is caught on the next visit, and shows nothing (pinned: %s)",
  async (pinned) => {
    const { copy, front, page } = await visited({ pinned });
    await page.goto("about:blank");
    front.target = (await ledgerOf(2, copy)).url;
    front.rewrite = (path, body) => (path.includes("consistency") ? 503 : body);
    await page.goto(`${front.url}/#/search`);
    await sees(page, ALARM, "it showed this browser 8 entries, and now shows 5", "Nothing is shown");
    // To dismiss the alarm is not to accept the log.
    await press(page, "Dismiss");
    await page.reload();
    await sees(page, ALARM, "Nothing is shown");
    expect(await page.locator("table").count()).toBe(0);
  },
);

test("a fork is caught while the page is open, with evidence that proves it", async () => {
  const { honest, copy, front, page } = await visited();
  front.target = (await ledgerOf(9, copy)).url;
  await sees(page, ALARM, "two histories");
  const { older, newer } = verifyConflict(
    await downloaded(page, "Save the evidence"),
    parseTrust(honest.trust),
  );
  expect([older.size, newer.size]).toEqual([8, 12]);

  // An outage does not bring the failed log back.
  front.rewrite = (path, body) => (path === "/v1/tree-head" ? 503 : body);
  await sees(page, "A server cannot be reached");
  expect(await page.locator(".figures").count()).toBe(0);
});

test("an old tree head is a rollback, though the server can still prove the newer", async () => {
  const { honest, front, page } = await visited();
  const old = await (await honest.get("/v1/tree-head")).text();
  await honest.ledger.append((await chainOf(gateway, 1)).map(bytesOf));
  await page.reload();
  await sees(page, "Entries\n9");
  front.rewrite = (path, body) => (path === "/v1/tree-head" ? old : body);
  await page.reload();
  await sees(page, ALARM, "it showed this browser 9 entries, and now shows 8");
});

test("a server that will not prove consistency shows nothing, and is not remembered", async () => {
  const { copy, front, page } = await visited();
  await page.goto("about:blank");
  front.target = (await ledgerOf(9, copy)).url;
  front.rewrite = (path, body) => (path.includes("consistency") ? 404 : body);
  await page.goto(front.url);
  await sees(page, "Nothing is shown");
  front.rewrite = (_, body) => body;
  await page.reload();
  await sees(page, ALARM, "two histories");
});

test("a new key under the old name is caught without a pin, until the reader forgets the old log", async () => {
  const { front, page } = await visited({ pinned: false });
  await page.goto("about:blank");
  front.target = (await ledgerOf(9)).url;
  await page.goto(front.url);
  await sees(page, ALARM, "did not sign what this browser saw here before");
  await follow(page, "Access");
  await press(page, "Forget it");
  await press(page, "Dismiss");
  await follow(page, "Overview");
  await sees(page, "Entries\n12");
  expect(await page.getByText(ALARM).count()).toBe(0);
});

test("a pinned trust file outranks the server's word for its key and its witnesses", async () => {
  const { copy, front, page } = await visited();
  const witness = await startWitness([logKeyOf(copy)]);
  enlist(copy, [witness]);
  await pin(page, join(copy, "trust.policy"));
  await sees(page, "The quorum has not cosigned", "Not asked by the ledger");

  front.target = (await ledgerOf(9)).url;
  await sees(page, ALARM, "this address now serves another log");
});

test("a trust file that another tab pins, and its alarm, reach a tab that is open", async () => {
  const { front, page } = await visited({ pinned: false });
  const other = await page.context().newPage();
  await other.goto(front.url);
  await pin(other, join(await newFolder(), "trust.policy"));
  await sees(page, ALARM, "Checking against your pinned trust file", "Nothing is shown");
});

test("another log under another name raises the alarm, and a wrong trust file does not", async () => {
  const { honest, front, page } = await visited();
  const dir = join(tempDir(), "ledger");
  await initLedger(dir);
  await pin(page, join(dir, "trust.policy"));
  await sees(page, "Nothing is shown", "No key that you trust covers this");
  expect(await page.getByText(ALARM).count()).toBe(0);

  await pin(page, honest.paths.trust);
  await sees(page, "Entries\n8");
  front.target = (await ledgerOf(9, dir)).url;
  await sees(page, ALARM, "this address now serves another log");
});
