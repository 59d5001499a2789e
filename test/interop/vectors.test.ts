// Other projects' test data, read in place from ../shared/vectors. Each folder's SOURCE.txt gives its origin.

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { ServedTree } from "../../src/audit/served-tree.js";
import { checkpointText, parseCheckpointText } from "../../src/checkpoint/body.js";
import { cosignedAt } from "../../src/checkpoint/cosignature.js";
import { checkSignature, parseNote, parseVerifierKey } from "../../src/checkpoint/note.js";
import { binding as node } from "../../src/crypto/node.js";
import { binding as portable } from "../../src/crypto/portable.js";
import * as counterfoil from "../../src/index.js";
import { joinEntries, parseTilePath, splitEntries } from "../../src/merkle/tile.js";
import { Tree } from "../../src/merkle/tree.js";
import { canonical, parseJson } from "../../src/receipt/json.js";
import { CLI, cliIn, ROOT, startIn } from "../support/cli.js";
import { startLedger } from "../support/ledger.js";
import { addKey, at, testKey, thrownBy } from "../support/receipts.js";
import { submit } from "../support/witness.js";
import { workIn } from "../support/work.js";

const VECTORS = join(ROOT, "../shared/vectors");
const read = (path: string) => readFileSync(join(VECTORS, path));
const readJson = (path: string): unknown => JSON.parse(read(path).toString());
const [fromHex, fromBase64] = [
  (text: string) => Buffer.from(text, "hex"),
  (text: string) => Buffer.from(text, "base64"),
];
const emptyTree = () => Tree.empty();
const rfc8032 = readJson("rfc8032/vectors.json") as Record<
  "name" | "seed" | "public_key" | "message" | "signature",
  string
>[];

test.each(readdirSync(join(VECTORS, "rfc8785/input")))("RFC 8785: %s", (name) => {
  const expected = read(`rfc8785/output/${name}`);
  expect(Buffer.from(canonical(parseJson(read(`rfc8785/input/${name}`))))).toEqual(expected);
  expect(Buffer.from(canonical(parseJson(expected)))).toEqual(expected);
});

test.each(rfc8032)("RFC 8032: $name", ({ seed, public_key, message, signature }) => {
  for (const binding of [node, portable]) {
    const { publicKey, sign } = binding.keyPair(fromHex(seed));
    expect([Buffer.from(publicKey), Buffer.from(sign(fromHex(message)))]).toEqual([
      fromHex(public_key),
      fromHex(signature),
    ]);
    expect(binding.verify(fromHex(signature), fromHex(message), publicKey)).toBe(true);
    expect(binding.verify(fromHex(signature), fromHex(`${message}00`), publicKey)).toBe(false);
  }
});

describe("merkle", () => {
  type Case<Numbers extends string, Hashes extends string> = Record<Numbers, number> &
    Record<Hashes | "file", string> & { proof: string[] | null; wantErr: boolean };
  const verdict = (wantErr: boolean) => ({ code: wantErr ? "bad_proof" : "nothing was thrown" });

  test("roots", () => {
    const { leavesHex, rootsHexBySize } = readJson("merkle/tree8.json") as Record<
      "leavesHex" | "rootsHexBySize",
      string[]
    >;
    const tree = emptyTree();
    const roots = [
      tree.root(),
      ...leavesHex.map((leaf) => (tree.append(counterfoil.leafHash(fromHex(leaf))), tree.root())),
    ];
    expect(roots.map((root) => Buffer.from(root).toString("hex"))).toEqual(rootsHexBySize);
  });

  test.each(readJson("merkle/inclusion.json") as Case<"leafIdx" | "treeSize", "root" | "leafHash">[])(
    "$file",
    (vector) => {
      const head = { size: vector.treeSize, root: fromBase64(vector.root) };
      expect(
        thrownBy(() =>
          counterfoil.checkInclusion(fromBase64(vector.leafHash), vector.leafIdx, vector.proof ?? [], head),
        ),
      ).toMatchObject(verdict(vector.wantErr));
    },
  );

  test.each(readJson("merkle/consistency.json") as Case<"size1" | "size2", "root1" | "root2">[])(
    "$file",
    (vector) => {
      const [older, newer] = [
        { size: vector.size1, root: fromBase64(vector.root1) },
        { size: vector.size2, root: fromBase64(vector.root2) },
      ];
      expect(thrownBy(() => counterfoil.checkConsistency(older, newer, vector.proof ?? []))).toMatchObject(
        verdict(vector.wantErr),
      );
    },
  );
});

test("c2sp: the signed note verifies, and not once changed", () => {
  const { vkey, note } = readJson("c2sp/signed-note.json") as Record<"vkey" | "note", string>;
  checkSignature(parseNote(note), parseVerifierKey(vkey));
  expect(() =>
    checkSignature(parseNote(note.replace("an example", "one example")), parseVerifierKey(vkey)),
  ).toThrow("not signed");
});

test("sunlight: cosignatures verify and give their time, and not once changed", () => {
  const { cosigned } = readJson("sunlight/cosigned.json") as { cosigned: Record<"vkey" | "note", string>[] };
  expect(cosigned).toHaveLength(3);
  for (const { note, vkey } of cosigned) {
    const key = parseVerifierKey(vkey);
    expect(cosignedAt(parseNote(note), key)).toBe(Date.UTC(2025, 11, 31) / 1000);
    expect(() => cosignedAt(parseNote(note.replace("\n300\n", "\n301\n")), key)).toThrow("is false");
  }
});

test("sunlight: its tiles give the root of its third note", async () => {
  const { cosigned, tilesOfThirdNoteBase64: tiles } = readJson("sunlight/cosigned.json") as {
    cosigned: { note: string }[];
    tilesOfThirdNoteBase64: Record<string, string>;
  };
  const source = { read: (path: string) => Promise.resolve(fromBase64(tiles[path] ?? "")) };
  const head = parseCheckpointText(parseNote(at(cosigned, 2).note).text);
  const faultUnder = async (root: Uint8Array) =>
    (await (await ServedTree.open(source, { ...head, root })).path(0)).fault?.code;
  expect([await faultUnder(head.root), await faultUnder(head.root.toReversed())]).toEqual([
    undefined,
    "bad_proof",
  ]);
});

test("torchwood: the witness command answers each request as the protocol says", async () => {
  const logs = readJson("torchwood/add-checkpoint.json") as {
    origin: string;
    vkey: string;
    steps: { body: string; status: number; statusInCurrentSpec?: number; response?: string }[];
  }[];
  const { cwd, read } = workIn();
  const followed = logs.map(({ vkey, origin }) => `${vkey} ${origin}`);
  const { url } = await startIn(cwd, [process.execPath, CLI, "witness", "--port", "0", "--log", ...followed]);
  const key = parseVerifierKey(read("witness/witness.vkey").trim());

  const steps = logs.flatMap(({ steps }) => steps);
  expect(steps).toHaveLength(10);
  for (const { body, status: older, statusInCurrentSpec: status = older, response } of steps) {
    const reply = await submit(url, body);
    expect(reply).toMatchObject({ status, text: response ?? reply.text });
    if (status === 200)
      expect(cosignedAt(parseNote(body.slice(body.indexOf("\n\n") + 2) + reply.text), key)).toBeGreaterThan(
        0,
      );
  }
});

test("tessera: the same entries give every checkpoint text, tile and bundle", async () => {
  const log = readJson("tessera/log.json") as {
    vkey: string;
    checkpoints: string[];
    filesBase64: Record<string, string>;
  };
  const trust = counterfoil.parseTrust(`log ${log.vkey}\nquorum none\n`);
  const entries = splitEntries(fromBase64(log.filesBase64["tile/entries/000.p/15"] ?? "")) ?? [];
  const tree = emptyTree();
  for (const entry of entries) tree.append(counterfoil.leafHash(entry));

  expect(log.checkpoints).toHaveLength(16);
  for (const [size, note] of log.checkpoints.entries()) {
    const { origin } = counterfoil.openCheckpoint(note, trust);
    expect(checkpointText(origin, { size, root: (await tree.prover(size, [])).root() })).toBe(
      parseNote(note).text,
    );
  }
  expect(Object.keys(log.filesBase64)).toHaveLength(30);
  for (const [path, content] of Object.entries(log.filesBase64)) {
    const { width } = parseTilePath(path.replace(/^tile\/\w+\//, "")) ?? { width: 0 };
    const ours = path.includes("entries")
      ? joinEntries(entries.slice(0, width))
      : (await tree.tile(0, 0)).hashes(width);
    expect(Buffer.from(ours).toString("base64"), path).toBe(content);
  }
});

describe("lesson18", () => {
  const key = "11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo";
  const cases: [string, string | undefined][] = [
    ["lesson18/01_valid_receipt.json", undefined],
    ["lesson18/02_tampered_receipt.json", "bad_signature"],
    ["lesson18/03_chain_three_receipts.json", undefined],
    ["lesson18/04_resigned_receipt.json", "unknown_key"],
    ["lesson18-prehash/01_valid_receipt.json", "prehashed_signature"],
    ["lesson18-prehash/03_chain_three_receipts.json", "prehashed_signature"],
  ];

  test.each(cases)("%s, offline and at a ledger", async (file, refusal) => {
    const { code, stderr } = await cliIn(VECTORS)(`verify ${file} --key ${key}`);
    expect([code, /\[(\w+)\]/.exec(stderr)?.[1]]).toEqual([refusal ? 1 : 0, refusal]);

    const { client, admin, post } = await startLedger();
    await client.administer(addKey(testKey("contoso-travel-bot"), { public_key: key }), admin);
    const reply = await (await post(read(file))).text();
    expect(/"code":"(\w+)"/.exec(reply)?.[1]).toBe(refusal);
    expect(reply.includes('"index":3')).toBe(!refusal);
  });

  test("signing its fields gives its signatures", async () => {
    const signer = counterfoil.signerFromSeed(fromHex(at(rfc8032, 0).seed));
    for (const receipt of readJson("lesson18/03_chain_three_receipts.json") as counterfoil.Fields[]) {
      expect(await counterfoil.signReceipt({ ...receipt, signature: undefined }, signer)).toEqual(receipt);
    }
  });
});
