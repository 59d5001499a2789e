import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import { ROOT, run, serveIn } from "../support/cli.js";
import { codeBlocks } from "../support/docs.js";
import { tempDir } from "../support/ledger.js";
import { at } from "../support/receipts.js";

async function succeed(program: string, args: string[], cwd: string): Promise<string> {
  const { code, stdout, stderr } = await run(program, args, { cwd });
  expect(code, stdout + stderr).toBe(0);
  return stdout;
}

async function packed(): Promise<string> {
  const out = tempDir();
  await succeed("npm", ["pack", "--pack-destination", out], ROOT);
  return join(out, at(readdirSync(out), 0));
}

test.each([
  ["npm pack", packed],
  ["a git URL", () => Promise.resolve(`git+${pathToFileURL(ROOT).href}`)],
])("installed from %s, the command, the library and its types work", async (_, source) => {
  const cwd = tempDir();
  writeFileSync(join(cwd, "package.json"), '{"private": true, "type": "module"}');
  await succeed("npm", ["install", await source(), "@types/node@20"], cwd);

  const command = join(cwd, "node_modules/.bin/counterfoil");
  expect((await fetch((await serveIn(cwd, ["--port", "0"], [command])).url)).status).toBe(200);
  await succeed(command, ["verify", "--page", "verifier.html"], cwd);
  expect(await succeed("sh", ["-e", "-c", at(codeBlocks("README.md", "sh"), 1)], cwd)).toContain(
    "VERIFIED evidence.json",
  );

  const agency = await run(process.execPath, ["node_modules/counterfoil/examples/agency/run.js"], {
    cwd,
    env: { TMPDIR: cwd },
  });
  expect([agency.code, agency.stderr]).toEqual([0, ""]);
  // Neither SDK is installed, and only the OpenAI adapter needs its own in order to load.
  await succeed(process.execPath, ["--input-type=module", "-e", 'import "counterfoil/claude"'], cwd);

  const example = at(codeBlocks("docs/library.md", "js"), 0);
  writeFileSync(join(cwd, "example.js"), example);
  expect(await succeed(process.execPath, ["example.js"], cwd)).toBe("my-agent signed entry 3\n");
  writeFileSync(join(cwd, "example.ts"), example);
  const strict = ["--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext", "--types", "node"];
  await succeed(join(ROOT, "node_modules/.bin/tsc"), [...strict, "example.ts"], cwd);
});
