import { readFileSync } from "node:fs";
import { buffer } from "node:stream/consumers";
import type { Browser, BrowserContextOptions, Locator, Page } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { launchChromium } from "../support/chromium.js";
import { serveHttp } from "../support/http.js";
import { until } from "../support/witness.js";

export const PHONE = { viewport: { width: 320, height: 640 }, isMobile: true, hasTouch: true };

export const MARKUP = `<img src=x onerror=alert(1)></pre></script><svg onload=alert(2)>"'&amp;`;
/** With the override obeyed, it reads "bob@moc.live" as "bob@evil.com". */
export const OVERRIDDEN = "bob@\u202emoc.live\u202c";

/**
 * Returns what opens a browser profile of its own. The test fails if its pages throw, break their
 * Content-Security-Policy, call `alert`, or ask anything of another origin.
 */
export function useChromium(): (options?: BrowserContextOptions) => Promise<Page> {
  let browser: Browser;
  beforeAll(async () => void (browser = await launchChromium()));
  afterAll(() => browser.close());

  return async (options) => {
    const context = await browser.newContext({ locale: "en-GB", timezoneId: "UTC", ...options });
    context.setDefaultTimeout(20_000);
    const faults: string[] = [];
    context.on("weberror", (error) => faults.push(String(error.error())));
    context.on("console", (message) => {
      if (message.type() === "error" && !message.text().startsWith("Failed to load resource"))
        faults.push(message.text());
    });
    context.on("dialog", (dialog) => {
      if (dialog.type() !== "confirm") faults.push(`a dialog: ${dialog.message()}`);
      void dialog.accept();
    });
    context.on("request", (request) => {
      if (request.isNavigationRequest()) return;
      const [asked, own] = [request.url(), request.frame().url()].map((url) => new URL(url).origin);
      if (asked !== own || own === "null") faults.push(`a request for ${request.url()}`);
    });
    onTestFinished(async () => {
      await context.close();
      expect(faults).toEqual([]);
    });
    return context.newPage();
  };
}

/** Waits until what a person would read there has all of these. */
export async function sees(where: Page | Locator, ...texts: string[]): Promise<void> {
  const place = "goto" in where ? where.locator("body") : where;
  await until(async () => {
    const shown = await place.innerText();
    for (const text of texts) expect(shown).toContain(text);
  });
}

export function press(where: Page | Locator, name: string): Promise<void> {
  return where.getByRole("button", { name, exact: true }).click();
}

export function follow(where: Page | Locator, name: string): Promise<void> {
  return where.getByRole("link", { name, exact: true }).first().click();
}

export async function downloaded(page: Page, button: string): Promise<string> {
  const [download] = await Promise.all([page.waitForEvent("download"), press(page, button)]);
  return readFileSync(await download.path(), "utf8");
}

/** No text has become an element, hides a character, or pushes the page wider than the screen. */
export async function expectOnlyText(page: Page): Promise<void> {
  await until(async () => expect(await page.locator(".loading").count()).toBe(0));
  expect(await page.locator("img, [onload], [onerror]").count()).toBe(0);
  expect(await page.locator("body > div").textContent()).not.toMatch(/\p{Cf}/u);
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(
    page.viewportSize()?.width ?? 0,
  );
}

/** A server in front of another. It can change its mind about which, and about what to tell. */
export async function frontOf(target: string, prefix = "") {
  const front = {
    target,
    url: "",
    rewrite: (_path: string, body: string): string | number | Promise<string | number> => body,
  };
  const origin = await serveHttp(async (request, response) => {
    const path = (request.url ?? "").slice(prefix.length);
    const { method, headers } = request;
    const reply = await fetch(front.target + path, {
      method,
      headers: headers.authorization === undefined ? {} : { authorization: headers.authorization },
      body: method === "POST" ? new Uint8Array(await buffer(request)) : undefined,
    });
    const bytes = Buffer.from(await reply.arrayBuffer());
    const body = path.startsWith("/tile/") ? bytes : await front.rewrite(path, bytes.toString());
    if (typeof body === "number") response.writeHead(body).end();
    else
      response.writeHead(reply.status, { "content-type": reply.headers.get("content-type") ?? "" }).end(body);
  });
  front.url = origin + prefix;
  return front;
}
