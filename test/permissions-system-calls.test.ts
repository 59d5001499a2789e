import { lstatSync, statSync } from "node:fs";
import { expect, test, vi } from "vitest";
import { inspect, Permissions } from "../src/permissions/index.js";
import type { JsonObject } from "../src/receipt/json.js";
import { tempDir } from "./support/ledger.js";

vi.mock("node:fs", async (original) => {
  const fs = await original<{ lstatSync: typeof lstatSync; statSync: typeof statSync }>();
  return { ...fs, lstatSync: vi.fn(fs.lstatSync), statSync: vi.fn(fs.statSync) };
});

function pathsAskedAbout(tool: string, args: JsonObject) {
  const cwd = tempDir();
  const options = { rules: [], directories: [], protectedFolders: [], readOnlyFiles: [] };
  vi.clearAllMocks();
  new Permissions({ ...options, mode: "default" }).decide(inspect({ tool, args, cwd }));
  return [...vi.mocked(lstatSync).mock.calls, ...vi.mocked(statSync).mock.calls].map(([path]) => path);
}

test("a call with no path costs no system call", () => {
  expect(pathsAskedAbout("refund", { amount: 5, note: "late" })).toEqual([]);
});

test("the system is asked about each path once", () => {
  const paths = pathsAskedAbout("Bash", { command: "cat a b/c b/d ../e" });
  expect(paths).toContain("/trust.policy");
  expect(paths).toEqual([...new Set(paths)]);
});
