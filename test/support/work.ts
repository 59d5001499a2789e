import { readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect } from "vitest";
import { cliIn } from "./cli.js";
import { startLedger, tempDir } from "./ledger.js";
import { testKey } from "./receipts.js";

export const has = (pattern: RegExp | string) =>
  (typeof pattern === "string" ? expect.stringContaining(pattern) : expect.stringMatching(pattern)) as string;
export const parse = (text: string) => JSON.parse(text) as Record<string, unknown>;

export function workIn(cwd = tempDir()) {
  const save = (name: string, content: string | Uint8Array) => writeFileSync(join(cwd, name), content);
  return { cwd, cli: cliIn(cwd), save, read: (name: string) => readFileSync(join(cwd, name), "utf8") };
}

/** A folder to work in, with a running ledger in ./ledger. */
export async function withLedger(gateways = [testKey("gateway")]) {
  const running = await startLedger({ gateways });
  writeFileSync(running.paths.url, running.url);
  return { ...running, ...workIn(dirname(running.dir)) };
}
