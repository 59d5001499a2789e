import { createContext, runInContext } from "node:vm";
import { build } from "esbuild";
import { expect, test } from "vitest";
import { formatBundle } from "../src/audit/bundle-format.js";
import { signCheckpoint } from "../src/checkpoint/checkpoint.js";
import { COSIGNATURE, ED25519, formatVerifierKey, noteKey } from "../src/checkpoint/note.js";
import { formatLogTrust } from "../src/checkpoint/trust.js";
import { CounterfoilError, parseTrust, signReceipt, verifyBundle } from "../src/index.js";
import { readEntry } from "../src/receipt/entry.js";
import { signControl } from "../src/receipt/sign.js";
import { ROOT } from "./support/cli.js";
import { startLedger } from "./support/ledger.js";
import { NaiveTree } from "./support/naive-tree.js";
import { addKey, at, call, range, revokeKey, testKey, thrownBy } from "./support/receipts.js";

const gateway = testKey("gateway");
const indexesOf = (text: string) =>
  (JSON.parse(text) as { index: number }[]).slice(1).map(({ index }) => index);

async function evidence() {
  const { client, trust } = await startLedger({ gateways: [testKey("other"), gateway] });
  const receipt = await signReceipt(call("gateway", { text: "ação" }), gateway);
  const { text } = await client.prove((await client.append(receipt)).receiptHash);
  const refusal = (items: unknown[]) =>
    thrownBy(() => verifyBundle(JSON.stringify(items), parseTrust(trust)));
  return { receipt, text, trust, refusal, items: JSON.parse(text) as Record<string, unknown>[] };
}

test("a bundle holds genesis, the key's registration and the receipt, and verifies in any layout", async () => {
  const { receipt, text, trust, items } = await evidence();
  expect(indexesOf(text)).toEqual([0, 3, 4]);
  for (const saved of [text, `\ufeff${JSON.stringify(items, null, 2).replaceAll("\n", "\r\n")}`]) {
    expect(verifyBundle(saved, parseTrust(trust)).receipts).toMatchObject([
      { index: 4, receipt, publicKey: gateway.key, signer: { name: "gateway", role: "gateway", index: 3 } },
    ]);
  }
});

test("no byte of a bundle can change and prove anything new", async () => {
  const { text, trust } = await evidence();
  const parsed = parseTrust(trust);
  const { checkpoint, ...proved } = verifyBundle(text, parsed);
  const bytes = Buffer.from(text.trim());
  for (const i of range(bytes.length)) {
    const changed = Buffer.from(bytes).fill(bytes.readUInt8(i) ^ 1, i, i + 1);
    if (thrownBy(() => verifyBundle(changed, parsed)) instanceof CounterfoilError) continue;
    // The time line was made a stranger's, and so says nothing.
    expect(verifyBundle(changed, parsed)).toEqual({
      ...proved,
      checkpoint: { ...checkpoint, time: undefined, note: expect.any(String) as string },
    });
  }
});

test("a bundle is refused with a part missing, repeated, added or of a newer version", async () => {
  const { items, refusal, text, trust } = await evidence();
  expect(range(4).map((i) => refusal(items.toSpliced(i, 1)))).toMatchObject([
    { code: "unsupported_format" },
    { code: "malformed", message: expect.stringContaining("genesis") as string },
    { code: "unknown_key", kind: "false" },
    { code: "malformed", message: expect.stringContaining("no receipt") as string },
  ]);
  expect(refusal([...items, at(items, -1)])).toMatchObject({ code: "malformed" });
  expect(refusal(items.with(3, { ...at(items, 3), approved: true }))).toMatchObject({ code: "malformed" });
  expect(refusal(items.with(0, { ...at(items, 0), version: 3 }))).toMatchObject({
    code: "unsupported_version",
    message: expect.stringContaining("format version 3") as string,
  });
  expect(thrownBy(() => verifyBundle(text.trim().slice(0, -1), parseTrust(trust)))).toMatchObject({
    code: "invalid_json",
  });

  const witness = formatVerifierKey(noteKey("w", COSIGNATURE, testKey("w").publicKey));
  const strict = parseTrust(trust.replace("quorum none", `witness w ${witness}\nquorum w`));
  expect(thrownBy(() => verifyBundle(text, strict))).toMatchObject({ code: "quorum_not_met" });
});

test("after rotations, a bundle carries just the entries that its key rests on", async () => {
  const { client, admin } = await startLedger();
  const [second, rotated] = [testKey("second admin"), { ...testKey("rotated"), name: "gateway" }];
  await client.administer(addKey(gateway, { agents: ["bot-*"] }), admin);
  await client.administer(addKey(second, { role: "admin" }), admin);
  await client.administer(addKey(testKey("in between"), { name: "gateway" }), admin);
  await client.administer(addKey(rotated), second);
  await client.append(await signReceipt(call("bot-1", { type: "agent.action.v1" }), rotated));
  await client.administer(addKey(rotated, { agents: ["other"] }), second);
  await client.administer(revokeKey(rotated), second);

  expect(indexesOf((await client.prove(6)).text)).toEqual([0, 2, 3, 5, 6]);
  expect(indexesOf((await client.prove(8)).text)).toEqual(range(9).toSpliced(6, 1));
  expect(indexesOf((await client.prove(0)).text)).toEqual([0]);
});

test("a log that signs whatever it likes still cannot vouch for a key that its admin did not register", async () => {
  const [log, admin] = [testKey("log"), testKey("admin")];
  const trust = parseTrust(formatLogTrust(noteKey("o", ED25519, log.publicKey)));
  const found = (origin: string) =>
    signControl(
      { type: "ledger.genesis.v1", format_version: 1, admin_key: admin.key },
      origin,
      undefined,
      admin,
    );
  const genesis = await found("o");
  const head = { sequence: 0, receipt_hash: genesis.hash };
  const added = await signControl(addKey(gateway), "o", head, admin);
  const revoked = await signControl(
    revokeKey(gateway),
    "o",
    { sequence: 1, receipt_hash: added.hash },
    admin,
  );
  const by = async (agent: string) => readEntry(await signReceipt(call(agent), gateway));

  async function verdict(...entries: { leaf: Uint8Array }[]) {
    const tree = new NaiveTree((index) => at(entries, index).leaf);
    const { note } = await signCheckpoint("o", tree.head(entries.length), 1, log);
    const members = entries.map(({ leaf }, index) => ({
      index,
      leaf,
      proof: tree.inclusion(index, entries.length),
      as: "receipt" as const,
    }));
    return (thrownBy(() => verifyBundle(formatBundle(note, members), trust)) as { code: string }).code;
  }
  expect(await verdict(genesis, added, await by("gateway"))).toBe("nothing was thrown");
  expect(await verdict(genesis, await by("gateway"), added)).toBe("unknown_key");
  expect(
    await verdict(genesis, await signControl(addKey(gateway), "o", head, gateway), await by("gateway")),
  ).toBe("unknown_key");
  expect(await verdict(genesis, added, await by("another"))).toBe("wrong_agent");
  expect(await verdict(genesis, added, revoked, await by("gateway"))).toBe("revoked_key");
  expect(await verdict(await found("elsewhere"), added, await by("gateway"))).toBe("wrong_origin");
});

test("counterfoil/verify bundles for a browser, and gives the same verdicts with no Node API", async () => {
  const { text, trust, receipt } = await evidence();
  const { outputFiles } = await build({
    stdin: { contents: 'export * from "counterfoil/verify"', resolveDir: ROOT },
    // Without this, the tsconfig's path for #crypto would stand in for the package's own conditions.
    tsconfigRaw: {},
    bundle: true,
    platform: "browser",
    globalName: "counterfoil",
    write: false,
  });
  const page = createContext({ TextEncoder, TextDecoder, trust });
  runInContext(at(outputFiles, 0).text, page);
  const verifyInPage = (bundle: string): unknown =>
    JSON.parse(
      runInContext(
        `JSON.stringify(counterfoil.verifyBundle(${JSON.stringify(bundle)}, counterfoil.parseTrust(trust)).receipts)`,
        page,
      ) as string,
    );

  expect(verifyInPage(text)).toMatchObject([{ index: 4, receipt }]);
  expect(thrownBy(() => verifyInPage(text.replace("ação", "acao")))).toMatchObject({ code: "bad_signature" });
});
