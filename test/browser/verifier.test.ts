import { createPublicKey } from "node:crypto";
import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { formatConflict } from "../../src/audit/conflict.js";
import {
  addDisclosures,
  commitFields,
  disclose,
  keyOf,
  registrationOf,
  signerFromSeed,
  signReceipt,
} from "../../src/index.js";
import { act, approve, approver } from "../support/approvals.js";
import { newFolder, startLedger } from "../support/ledger.js";
import { addKey, at, bytesOf, call, chainOf, jsonLines, testKey } from "../support/receipts.js";
import { enlist, logKeyOf, startWitness } from "../support/witness.js";
import { withLedger, workIn } from "../support/work.js";
import { expectOnlyText, MARKUP, OVERRIDDEN, PHONE, press, sees, useChromium } from "./support.js";

const newPage = useChromium();
const gateway = testKey("gateway");

async function opened({ cli, cwd }: ReturnType<typeof workIn>, options = {}): Promise<Page> {
  expect((await cli("verify --page verifier.html")).code).toBe(0);
  const page = await newPage({ offline: true, ...options });
  await page.goto(pathToFileURL(join(cwd, "verifier.html")).href);
  return page;
}

async function drop(page: Page, onto: string, files: Record<string, string>): Promise<void> {
  const dataTransfer = await page.evaluateHandle((given) => {
    const transfer = new DataTransfer();
    for (const [name, text] of Object.entries(given)) transfer.items.add(new File([text], name));
    return transfer;
  }, files);
  await page.getByText(onto).dispatchEvent("drop", { dataTransfer });
}

test("it gives the command line's verdict, in the same words, on every kind of file", async () => {
  const work = await withLedger();
  const { cli, client, save, read, cwd } = work;
  await client.administer(addKey(approver, { role: "approver" }), work.admin);
  const [chain, approval] = [await chainOf(gateway, 3), await approve()];
  for (const entry of [...chain, approval, await act(approval, gateway), await act(approval, gateway)])
    await client.append(entry);
  for (const words of ["8 --out one.json", "--agent gateway --out replayed.json", "5 --out one.tlog-proof"])
    await cli(`prove ${words}`);

  save("edited.json", read("one.json").replace("4200", "42"));
  save("cut.json", read("one.json").slice(0, -40));
  save("windows.json", `\ufeff${read("one.json").replaceAll("\n", "\r\n")}`);
  save("utf16.json", Buffer.from(`\ufeff${read("one.json")}`, "utf16le"));
  save("newer.json", read("one.json").replace('"version":1', '"version":3'));
  save("empty.json", "");
  save("chain.jsonl", jsonLines(chain));
  save("gap.jsonl", jsonLines(chain.toSpliced(1, 1)));
  save("own.policy", work.trust);
  const stranger = await newFolder();
  save("stranger.policy", readFileSync(join(stranger, "trust.policy")));
  const demanding = workIn();
  demanding.save("trust.policy", work.trust);
  save("quorum.policy", enlist(demanding.cwd, [await startWitness([logKeyOf(work.dir)])]));
  cpSync(stranger, `${stranger}2`, { recursive: true });
  const twins = await Promise.all(
    [gateway, approver].map((key, i) => startLedger({ dir: i ? `${stranger}2` : stranger, gateways: [key] })),
  );
  save("conflict.json", formatConflict(twins.map(({ ledger }) => ledger.reads.head)));
  const jwk = { kty: "OKP", crv: "Ed25519", x: gateway.key };
  save("key.pem", createPublicKey({ key: jwk, format: "jwk" }).export({ type: "spki", format: "pem" }));
  save("keys.json", JSON.stringify({ keys: [jwk] }));
  save("other.key", approver.key);

  const cases: [evidence: string, trusted: string, verdict: string, exitCode: number][] = [
    ["one.json", "own.policy", "Verified", 0],
    ["windows.json", "own.policy", "Verified", 0],
    ["one.tlog-proof", "own.policy", "Verified", 0],
    ["replayed.json", "own.policy", "Verified, with findings", 3],
    ["edited.json", "own.policy", "Failed", 1],
    ["one.json", "stranger.policy", "Failed", 1],
    ["one.json", "quorum.policy", "Could not check", 2],
    ["cut.json", "own.policy", "Could not check", 2],
    ["utf16.json", "own.policy", "Could not check", 2],
    ["newer.json", "own.policy", "Could not check", 2],
    ["empty.json", "own.policy", "Could not check", 2],
    ["conflict.json", "stranger.policy", "Misbehaviour proved", 1],
    ["chain.jsonl", "own.policy", "Could not check", 2],
    ["chain.jsonl", "key.pem", "Verified", 0],
    ["gap.jsonl", "keys.json", "Failed", 1],
    ["chain.jsonl", "other.key", "Failed", 1],
  ];
  const page = await opened(work);
  for (const [evidence, trusted, verdict, exitCode] of cases) {
    const isTrust = trusted.endsWith(".policy");
    const { code, stdout } = await cli(
      `verify --json ${evidence} ${isTrust ? "--trust" : "--key"} ${trusted}`,
    );
    const [said] = (
      JSON.parse(stdout) as {
        files: [{ established?: string[]; not_established?: string[]; problems?: { code: string }[] }];
      }
    ).files;

    await page.getByLabel("Choose the evidence").setInputFiles(join(cwd, evidence));
    await sees(page, "A key inside the evidence proves nothing");
    await page
      .getByLabel(isTrust ? "Choose a trust file" : "Choose a key file")
      .setInputFiles(join(cwd, trusted));
    expect([evidence, trusted, await page.locator(".verdict h2").innerText(), code]).toEqual([
      evidence,
      trusted,
      verdict,
      exitCode,
    ]);
    const listed = (name: string) => page.getByRole("list", { name }).getByRole("listitem").allInnerTexts();
    expect(await listed("This establishes that")).toEqual(said.established ?? []);
    expect(await listed("It does not establish")).toEqual(said.not_established ?? []);
    await sees(page, ...(said.problems ?? []).map((problem) => `[${problem.code}]`));
    await press(page, "Start again");
  }
});

test("dropped files are read, in Portuguese and at phone width, and their text stays text", async () => {
  const work = await withLedger();
  const fields = { tool_name: MARKUP, recipient: OVERRIDDEN, [MARKUP]: { [OVERRIDDEN]: MARKUP } };
  await work.client.append(await signReceipt(call("gateway", fields), gateway));
  const { text } = await work.client.prove(3);
  const page = await opened(work, { ...PHONE, locale: "pt-BR" });

  await drop(page, "Escolha a evidência", {
    [`${MARKUP}${OVERRIDDEN}.json`]: text,
    "trust.policy": work.trust,
  });
  await sees(
    page,
    "Verificado",
    "a entrada 3 não mudou",
    `gateway chamou ${MARKUP}`,
    "bob@\\u202emoc.live\\u202c",
  );
  await expectOnlyText(page);
  expect((await page.locator(".verdict").boundingBox())?.y).toBeLessThan(PHONE.viewport.height);

  // Evidence cannot bring its own trust once there is some.
  const stranger = await startLedger();
  await drop(page, "Escolha a evidência", {
    "forged.json": (await stranger.client.prove(1)).text,
    "x.policy": stranger.trust,
  });
  await sees(page.locator(".verdict").first(), "Falha na verificação", "forged.json");

  await drop(page, "Escolha um arquivo de confiança", { "trust.policy": "log" });
  await sees(page, "line 1 of the trust file");
  expect(await page.locator(".verdict").count()).toBe(0);
});

test("a long file shows progress, and a verdict that is overtaken is never shown", async () => {
  const work = workIn();
  const chain = await chainOf(gateway, 3000);
  const page = await opened(work);
  await page.getByText("For loose receipts").click();
  await page.getByLabel("Or paste the public key").fill(gateway.key);
  await drop(page, "Choose the evidence", { "long.jsonl": jsonLines(chain) });
  await page.locator("progress:not([value='0'])").waitFor();
  await drop(page, "Choose the evidence", {
    "bad.json": bytesOf({ ...at(chain, 0), tool_name: "x" }).toString(),
  });
  await sees(page.locator(".verdict"), "Failed", "bad.json");
  await drop(page, "Choose the evidence", { "long.jsonl": jsonLines(chain) });
  await sees(page.locator(".verdict"), "Verified", "3,000 receipts");
});

test("it checks and shows disclosed fields, in a bundle or apart, also under two signatures", async () => {
  const work = await withLedger([]);
  const pair = { ...gateway, companion: signerFromSeed(new Uint8Array(32), "ML-DSA-65") };
  await work.client.administer(
    { ...registrationOf(keyOf(pair)), role: "gateway", name: "gateway" },
    work.admin,
  );
  const { root, fields } = commitFields({ amount: 4200, recipient: OVERRIDDEN, [MARKUP]: MARKUP });
  const receipt = await signReceipt(call("gateway", { committed_fields_root: root }), pair);
  await work.client.append(receipt);
  const { text } = await work.client.prove(3);
  const bundle = await addDisclosures(text, disclose(receipt, fields, ["recipient", MARKUP]));

  const page = await opened(work, PHONE);
  await drop(page, "Choose the evidence", { "b.json": bundle, "trust.policy": work.trust });
  await sees(page.locator(".disclosed"), "recipient", '"bob@\\u202emoc.live\\u202c"', "<img src=x");
  await sees(page, "each of the 2 disclosed fields", "registered companion, ML-DSA-65:");
  await expectOnlyText(page);
  await drop(page, "Choose the evidence", { "edited.json": bundle.replace("bob@", "eve@") });
  await sees(page, "Failed", "A disclosed field is false");
  expect(await page.content()).not.toContain("eve@");

  await drop(page, "Choose the evidence", { "plain.json": text });
  await drop(page, "Choose a file of disclosures", {
    "d.json": JSON.stringify(disclose(receipt, fields, ["amount"])),
  });
  await sees(page.locator(".disclosed"), "amount", "4200");
});
