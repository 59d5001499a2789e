import { join } from "node:path";
import { build } from "esbuild";
import { expect, test } from "vitest";
import { verifySignature } from "../../src/crypto/index.js";
import { ROOT } from "../support/cli.js";
import { startLedger } from "../support/ledger.js";
import { at } from "../support/receipts.js";
import { edgeCases } from "../support/signatures.js";
import { useChromium } from "./support.js";

const newPage = useChromium();

test("through the browser's own Ed25519, each edge case gets libsodium's verdict", async () => {
  const { outputFiles } = await build({
    entryPoints: [join(ROOT, "src/crypto/portable.ts")],
    bundle: true,
    globalName: "portable",
    write: false,
  });
  const page = await newPage();
  await page.goto(`${(await startLedger()).url}/healthz`);
  const cases = edgeCases();
  const listed = JSON.stringify(cases.map((parts) => parts.map((part) => [...part])));
  const verdicts = await page.evaluate(
    `${at(outputFiles, 0).text}; portable.binding.verifyMany(${listed}.map((parts) => parts.map((part) => Uint8Array.from(part))))`,
  );
  expect(verdicts).toEqual(cases.map((signed) => verifySignature(...signed)));
  expect(verdicts).toContain(true);
});
