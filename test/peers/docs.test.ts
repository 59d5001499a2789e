import { chmodSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { signReceipt } from "../../src/index.js";
import { CLI, cliIn, ROOT, run, serveIn, startIn } from "../support/cli.js";
import { codeBlocks } from "../support/docs.js";
import { withGateway } from "../support/gateway.js";
import { tempDir } from "../support/ledger.js";
import { at, call, testKey } from "../support/receipts.js";
import { has, withLedger } from "../support/work.js";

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

test("the witnesses page's commands end in witnessed evidence", async () => {
  const { cwd } = await withLedger();
  const [start = "", rest = ""] = codeBlocks("docs/witnesses.md", "sh");
  const { url } = await startIn(cwd, [
    process.execPath,
    CLI,
    ...start.trim().split(" ").slice(1),
    "--port",
    "0",
  ]);
  const proofs = "counterfoil prove 1 --out one.tlog-proof\ncounterfoil verify one.tlog-proof --dir ledger";
  const script = `counterfoil() { "${process.execPath}" "${CLI}" "$@"; }\n${rest.replace(/http:\S+/, url)}${proofs}`;
  expect(await run("sh", ["-e", "-c", script], { cwd })).toMatchObject({
    code: 0,
    stdout: has(
      /requires 1 of.*Witnessed by.*witness witness\.example\.com cosigned that tree at \d.*VERIFIED one\.tlog-proof/s,
    ),
  });
  expect(readFileSync(join(cwd, "one.tlog-proof"), "utf8")).toMatch(/^c2sp\.org\/tlog-proof@v1\nextra /);
});

test("the demo catches each tampering, and leaves nothing behind", async () => {
  const temporary = tempDir();
  const env = { TMPDIR: temporary, COUNTERFOIL_DIR: "elsewhere" };
  const { code, stdout } = await cliIn(temporary, { env })("demo");
  expect([code, stdout]).toEqual([
    0,
    has(/witnessed.*VERIFIED.*bad_signature.*chain_gap.*has forked.*MISBEHAVIOUR PROVED/s),
  ]);
  expect(readdirSync(temporary)).toEqual([]);
});

test("the commands and the example on disclosure and erasure run", async () => {
  const { gateway, cwd } = await withGateway({ permissions: { allow: ["refund"] } });
  await gateway.guard("refund", () => 1)(
    { order: "A-1", amount: 42, to: "ana@example.com" },
    { conversation: "chat-17" },
  );
  await gateway.flush();
  const script = `counterfoil() { "${process.execPath}" "${CLI}" "$@"; }\n${codeBlocks("docs/privacy.md", "sh").join("")}`;
  expect(await run("sh", ["-e", "-c", script], { cwd })).toMatchObject({
    code: 0,
    stdout: has(/VERIFIED.*args.amount +42.*would erase.*Erased.*Nothing was erased/s),
  });
  const example = at(codeBlocks("docs/privacy.md", "js"), 0);
  expect(await run(process.execPath, ["--input-type=module", "-e", example], { cwd: ROOT })).toMatchObject({
    stdout: "{ name: 'amount', value: 42 }\n",
  });
});
