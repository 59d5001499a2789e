// Times the ledger's page and the offline verifier in Chromium, for large.ts.

import { execFileSync } from "node:child_process";
import { randomInt } from "node:crypto";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { pathsIn } from "../src/ledger/paths.js";
import { launchChromium } from "../test/support/chromium.js";
import { quantile } from "./load.js";
import { CLI } from "./server.js";

interface Setting {
  url: string;
  dir: string;
  token: string;
  scratch: string;
  receipts: number;
  /** The time that the call with this number claims. */
  timeOf: (call: number) => string;
}

const EXPORTED = 2000;

export async function timePages({ url, dir, token, scratch, receipts, timeOf }: Setting): Promise<void> {
  const browser = await launchChromium();
  const page = await browser.newPage({ locale: "en" });
  page.setDefaultTimeout(300_000);
  const rows: Record<string, object> = {};
  async function time(
    name: string,
    rounds: number,
    step: () => Promise<unknown>,
    before?: () => Promise<unknown>,
  ) {
    const times = [];
    while (times.length < rounds) {
      await before?.();
      const start = performance.now();
      await step();
      times.push(performance.now() - start);
    }
    rows[name] = {
      "median ms": Math.round(quantile(times, 0.5)),
      "worst ms": Math.round(Math.max(...times)),
    };
  }
  // Playwright's own waits look too seldom.
  const until = (selector: string) =>
    page.evaluate(`new Promise(function look(done) {
      document.querySelector(${JSON.stringify(selector)}) ? done() : requestAnimationFrame(() => look(done));
    })`);
  const show = (fragment: string, selector: string) =>
    page.goto(`${url}/#/${fragment}`).then(() => until(selector));
  const leave = () => show("access", ".drop");
  const blank = () => page.goto("about:blank");

  await page.clock.setSystemTime(timeOf(receipts));
  await show(`?token=${token}`, ".figures");
  await time("open the page, to a chart of every entry", 10, () => show("?range=year", ".bars"), blank);
  await time(
    "open a link to a search",
    10,
    () => show(`search?agent=travel-agent-${randomInt(64)}`, "tbody"),
    blank,
  );
  const search = () =>
    `search?agent=travel-agent-${randomInt(64)}&until=${timeOf(randomInt(10_000, receipts))}`;
  await time("another search, 25 results", 20, () => show(search(), "tbody"), leave);
  const conversation = () => `conversation?id=conversation-${randomInt(receipts / 20)}`;
  await time("a conversation of 20", 20, () => show(conversation(), ".timeline"), leave);
  await time(
    "a receipt, with its neighbours",
    20,
    () => show(`entry/${randomInt(100, receipts)}`, "main:has(.path):not(:has(.loading))"),
    leave,
  );

  const bundle = join(scratch, "page-bundle.json");
  await show(`search?since=${timeOf(0)}&until=${timeOf(EXPORTED)}`, "tbody");
  async function save(button: string): Promise<void> {
    const [download] = await Promise.all([page.waitForEvent("download"), page.getByText(button).click()]);
    await download.saveAs(bundle);
  }
  await time(`export ${EXPORTED} as CSV`, 1, () => save("Export CSV"));
  await time(`export ${EXPORTED} as a bundle`, 1, () => save("Export evidence bundle"));

  const verifier = join(scratch, "verifier.html");
  execFileSync(process.execPath, [CLI, "verify", "--page", verifier]);
  await page.goto(pathToFileURL(verifier).href);
  await time("verify that bundle offline", 1, async () => {
    await page.getByLabel("Choose the evidence").setInputFiles([bundle, pathsIn(dir).trust]);
    await until(".verdict.good");
  });
  await browser.close();
  console.table(rows);
}
