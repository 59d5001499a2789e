import { chmodSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { signReceipt } from "../src/index.js";
import { CLI, cliIn, ROOT, run, serveIn } from "./support/cli.js";
import { codeBlocks } from "./support/docs.js";
import { tempDir } from "./support/ledger.js";
import { at, call, testKey } from "./support/receipts.js";
import { has, withLedger } from "./support/work.js";

test("the README's first screen ends in a verified receipt", async () => {
  const [setUp, walkThrough = ""] = codeBlocks("README.md", "sh");
  const { scripts } = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8")) as {
    scripts: { start: string };
  };
  expect([setUp, scripts.start]).toEqual(["npm ci\nnpm start\n", "exec node dist/cli/main.js serve"]);

  // A folder in which `npx counterfoil` finds this build, as it does in a clone.
  const cwd = tempDir();
  const shim = join(cwd, "node_modules/.bin/counterfoil");
  mkdirSync(join(shim, ".."), { recursive: true });
  writeFileSync(shim, `#!/bin/sh\nexec "${process.execPath}" "${CLI}" "$@"\n`);
  chmodSync(shim, 0o755);
  await serveIn(cwd);

  const result = await run("sh", ["-e", "-c", walkThrough], { cwd, env: { npm_config_offline: "true" } });
  expect(result).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(
      /logged 3 sha256:.*VERIFIED evidence\.json.*my-agent +refund.*SOUND/s,
    ) as string,
  });

  const evidence = join(cwd, "evidence.json");
  writeFileSync(evidence, readFileSync(evidence, "utf8").replace("refund", "refunD"));
  expect((await cliIn(cwd)("verify evidence.json --trust ledger/trust.policy")).code).toBe(1);
});

test("the auditing page's commands run, and the library's approval example passes", async () => {
  const gateway = testKey("my-agent");
  const { cwd, client, url, paths, token } = await withLedger([gateway]);
  await client.append(await signReceipt(call("my-agent", { timestamp: "2026-12-31T23:00:00Z" }), gateway));
  const script = `counterfoil() { "${process.execPath}" "${CLI}" "$@"; }\n${at(codeBlocks("docs/auditing.md", "sh"), 0)}`;
  const env = {
    COUNTERFOIL_TRUST: paths.trust,
    COUNTERFOIL_TOKEN: token,
    COUNTERFOIL_URL: url,
    COUNTERFOIL_DIR: "none",
  };
  expect(await run("sh", ["-e", "-c", script], { cwd, env })).toMatchObject({
    code: 0,
    stdout: has(/VERIFIED.*SOUND/s),
  });
  expect(readFileSync(join(cwd, "quarter.csv"), "utf8")).toContain("3,2026-12-31T23:00:00Z,my-agent,refund");

  const example = at(codeBlocks("docs/library.md", "js"), 1);
  expect(await run(process.execPath, ["--input-type=module", "-e", example], { cwd: ROOT })).toMatchObject({
    stdout: "approved by alice\n",
  });
});
