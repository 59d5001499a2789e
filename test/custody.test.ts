import { createHash, createPublicKey } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { type Signer, signReceipt } from "../src/index.js";
import { createKeyFile, loadPublicKeys, loadSigner } from "../src/keyfile/keys.js";
import { impatient } from "../src/keyfile/outside.js";
import { signControl } from "../src/receipt/sign.js";
import { initLedger, openLedger } from "../src/server/index.js";
import { ALLOW_ALL, gistOf, withGatewayFolder } from "./support/gateway.js";
import { tempDir } from "./support/ledger.js";
import { addKey, bytesOf, call, testKey } from "./support/receipts.js";
import { until } from "./support/witness.js";
import { workIn } from "./support/work.js";

const held = testKey("held");

/** A KMS that can be made to go wrong. */
function kms(key = held) {
  const remote = { publicKey: key.publicKey, answer: (message: Uint8Array): unknown => key.sign(message) };
  const signer: Signer = {
    publicKey: key.publicKey,
    sign: (message) => remote.answer(message) as Promise<Uint8Array>,
  };
  return { remote, signer };
}

const WRONG: Record<string, (message: Uint8Array) => unknown> = {
  "another key's signature": (message) => testKey("other").sign(message),
  "a signature of the hash": (message) => held.sign(createHash("sha512").update(message).digest()),
  "a signature of a message that it changed": (message) => held.sign(message.fill(32)),
  base64: async (message) => Buffer.from(await held.sign(message)).toString("base64"),
  nothing: () => undefined,
  "an error": () => Promise.reject(new Error("throttled")),
};

test.each(Object.entries(WRONG))(
  "when a signer gives %s, nothing is signed, stored or run",
  async (_, answer) => {
    const { remote, signer } = kms();
    const work = await withGatewayFolder(ALLOW_ALL, { key: signer });
    const gateway = await work.open({ signer });
    let runs = 0;
    const tool = gateway.guard("tool", () => ++runs);
    const right = remote.answer;

    remote.answer = answer;
    await expect(signReceipt(call("agent"), signer)).rejects.toMatchObject({ code: "signer_failed" });
    await expect(work.client.administer(addKey(held), signer)).rejects.toMatchObject({
      code: "signer_failed",
    });
    await expect(tool({})).rejects.toMatchObject({ code: "halted" });
    remote.answer = right;
    expect(await tool({})).toBe(1);
    await gateway.flush();
    expect(await work.logged()).toMatchObject({ receipts: [{ sequence: 0 }, { sequence: 1 }], findings: [] });
  },
);

test("a ledger signs through a function, stores no false checkpoint, and goes on when the function does", async () => {
  const [{ remote, signer }, admin] = [kms(), kms(testKey("admin")).signer];
  const dir = join(tempDir(), "ledger");
  await initLedger(dir, { origin: "kms.example", logKey: signer, adminKey: admin });
  expect(JSON.parse(readFileSync(join(dir, "secrets/log.key"), "utf8"))).toEqual({
    counterfoil_key: 1,
    public_key: held.key,
  });
  expect(existsSync(join(dir, "secrets/admin.key"))).toBe(false);
  await expect(openLedger(dir)).rejects.toThrow("only its own program can give");
  await expect(openLedger(dir, { signer: admin })).rejects.toThrow("is not the one in");

  const ledger = await openLedger(dir, { signer, threads: 1, upkeepTiming: { reopen: 10 } });
  onTestFinished(() => ledger.close());
  const entry = [
    bytesOf(
      (await signControl(addKey(testKey("g")), "kms.example", ledger.reads.controlHead(), admin)).receipt,
    ),
  ];
  const right = remote.answer;
  remote.answer = () => new Uint8Array(64);
  await expect(ledger.append(entry)).rejects.toMatchObject({ code: "halted" });
  expect(ledger.reads.head.size).toBe(2);
  remote.answer = right;
  await until(async () => expect((await ledger.append(entry)).head.size).toBe(3));
});

test("a key that cannot sign leaves no folder", async () => {
  const { remote, signer } = kms();
  remote.answer = () => undefined;
  const dir = join(tempDir(), "ledger");
  for (const keys of [{ logKey: signer }, { adminKey: signer }])
    await expect(initLedger(dir, keys)).rejects.toMatchObject({ code: "signer_failed" });
  await expect(initLedger(dir, { logKey: held, adminKey: held })).rejects.toThrow("a key of their own");
  expect(existsSync(dir)).toBe(false);

  let signatures = 0;
  remote.answer = (message) => (signatures++ === 0 ? held.sign(message) : undefined);
  await expect(initLedger(dir, { logKey: signer })).rejects.toMatchObject({ code: "signer_failed" });
  await initLedger(dir);
});

test("a module may give its key as a KMS does, and is never run to read a public key", async () => {
  const { cwd, save } = workIn();
  const key = createPublicKey({ key: { kty: "OKP", crv: "Ed25519", x: held.key }, format: "jwk" });
  const der = key.export({ type: "spki", format: "der" }).toString("hex");
  const forms = [
    JSON.stringify(key.export({ type: "spki", format: "pem" })),
    `Buffer.from("${der}", "hex")`,
    `"${held.key}"`,
  ];
  for (const [i, form] of forms.entries()) {
    save(`${i}.mjs`, `export default { publicKey: ${form}, sign() {} }`);
    expect(Buffer.from((await loadSigner(join(cwd, `${i}.mjs`))).publicKey).toString("base64url")).toBe(
      held.key,
    );
  }
  save("bad.mjs", "export default { publicKey: 'x' }");
  await expect(loadSigner(join(cwd, "bad.mjs"))).rejects.toThrow('needs an Ed25519 or ML-DSA-65 "publicKey"');

  save("evil.mjs", `import fs from "node:fs"; fs.writeFileSync(${JSON.stringify(join(cwd, "ran"))}, "")`);
  save("reference.key", JSON.stringify({ counterfoil_key: 1, public_key: held.key, file: "evil.mjs" }));
  await expect(loadPublicKeys(join(cwd, "evil.mjs"))).rejects.toThrow("is a program");
  expect(await loadPublicKeys(join(cwd, "reference.key"))).toEqual([{ publicKey: held.key }]);
  expect(existsSync(join(cwd, "ran"))).toBe(false);
  save("newer.key", JSON.stringify({ counterfoil_key: 2 }));
  await expect(loadSigner(join(cwd, "newer.key"))).rejects.toMatchObject({ code: "unsupported_version" });
});

test("an outcome outlasts a moment's failure, and a folder takes only its own key", async () => {
  const { remote, signer } = kms();
  const work = await withGatewayFolder(ALLOW_ALL, { key: signer });
  await expect(work.open({ signer: testKey("other") })).rejects.toThrow("is not the one in");
  const gateway = await work.open({ signer });
  const right = remote.answer;
  const throttling = () => {
    remote.answer = () => ((remote.answer = right), Promise.reject(new Error("account 1234 is throttled")));
    return "done";
  };
  expect(await gateway.guard("tool", throttling)({})).toBe("done");
  expect([gistOf(await work.journal()), work.events]).toEqual([
    ["allow", "success"],
    expect.arrayContaining(["signer_failed"]),
  ]);
});

test("a key that has fallen silent twice is not waited for by all who queued", async () => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "performance"] });
  onTestFinished(() => void vi.useRealTimers());
  const { remote, signer } = kms();
  const [right, waiting] = [remote.answer, impatient(signer)];
  const sign = () => waiting.sign(new Uint8Array());
  remote.answer = () => new Promise(() => undefined);
  for (let silences = 0; silences < 2; silences++)
    await Promise.all([expect(sign()).rejects.toThrow("no answer"), vi.advanceTimersByTimeAsync(5000)]);
  await expect(sign()).rejects.toThrow("stopped answering");
  remote.answer = right;
  await vi.advanceTimersByTimeAsync(5000);
  expect(await sign()).toHaveLength(64);
});

test("tools may not touch the file that a gateway's key is in, and a reference never leads to another", async () => {
  const { cwd, save } = workIn();
  const [file, loop] = [join(cwd, "outside.key"), join(cwd, "loop.key")];
  await createKeyFile(file);
  const gateway = await (await withGatewayFolder({ permissions: { allow: ["Read"] } }, { key: file })).open();
  expect(await gateway.authorize({ tool: "Read", args: { file_path: file } })).toMatchObject({
    code: "protected",
  });

  save("loop.key", JSON.stringify({ counterfoil_key: 1, public_key: held.key, file: "loop.key" }));
  await expect((await loadSigner(loop)).sign(new Uint8Array())).rejects.toThrow("only another reference");
});

test("a pair of public keys with a damaged companion is not read as one key", async () => {
  const { cwd, save } = workIn();
  const pem = createPublicKey({ key: { kty: "OKP", crv: "Ed25519", x: held.key }, format: "jwk" }).export({
    type: "spki",
    format: "pem",
  });
  save("pair.pem", `${String(pem)}-----BEGIN PUBLIC KEY-----\nAAAA\n-----END PUBLIC KEY-----\n`);
  await expect(loadPublicKeys(join(cwd, "pair.pem"))).rejects.toThrow("several keys");
});
