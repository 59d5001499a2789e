// What verifiers make of cosignatures, with no server.

import { ml_dsa44 } from "@noble/post-quantum/ml-dsa.js";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { formatConflict } from "../src/audit/conflict.js";
import { FileVerifier } from "../src/audit/file.js";
import { formatTlogProof } from "../src/audit/tlog-proof.js";
import { checkpointText } from "../src/checkpoint/body.js";
import { signCheckpoint } from "../src/checkpoint/checkpoint.js";
import { cosignLine } from "../src/checkpoint/cosignature.js";
import { COSIGNATURE, formatLine, formatVerifierKey, ML_DSA_44, noteKey } from "../src/checkpoint/note.js";
import { addWitness, removeWitness } from "../src/checkpoint/trust-edit.js";
import * as counterfoil from "../src/index.js";
import { canonical } from "../src/receipt/json.js";
import { NaiveTree } from "./support/naive-tree.js";
import { at, call, range, testKey, thrownBy } from "./support/receipts.js";
import { LOG_KEY, noteOf, ORIGIN, TRUST } from "./support/tile-log.js";
import { has } from "./support/work.js";

const { openCheckpoint, parseTrust, requireFresh, verifyConflict } = counterfoil;
const PASSES = { code: "nothing was thrown" };
const keyOf = (name: string) => noteKey(name, COSIGNATURE, testKey(name).publicKey);
const listed = (...names: string[]) =>
  names.map((name) => `witness ${name} ${formatVerifierKey(keyOf(name))}\n`).join("");
const tree = { size: 7, root: Buffer.alloc(32, 7) };
const [text, note] = [checkpointText(ORIGIN, tree), await noteOf(tree)];
const lineBy = (name: string, time: number, signed = text) => cosignLine(signed, time, name, testKey(name));

describe("cosignatures", () => {
  const nested = parseTrust(
    `log ${LOG_KEY}\n${listed("a", "b", "c", "d")}group pair 2 b c d\ngroup both all a pair\nquorum both\n`,
  );

  test("count in any order, among lines of unknown keys and types", async () => {
    const strangers = [
      await lineBy("stranger", 5),
      `— a ${Buffer.alloc(5000, 1).toString("base64")}\n`,
      `— ${ORIGIN} ${Buffer.alloc(5, 2).toString("base64")}\n`,
    ];
    const own = note.slice(text.length + 1).split(/(?<=\n)/);
    const cosignatures = await Promise.all(["a", "b", "c", "d"].map((name) => lineBy(name, 5)));
    const notes = fc.subarray(cosignatures).chain((some) => {
      const all = [...own, ...strangers, ...some];
      return fc.tuple(fc.constant(some), fc.shuffledSubarray(all, { minLength: all.length }));
    });
    fc.assert(
      fc.property(notes, ([some, lines]) => {
        const { witnesses, quorumMet } = openCheckpoint(`${text}\n${lines.join("")}`, nested);
        expect([witnesses.length, quorumMet]).toEqual([
          some.length,
          some[0] === cosignatures[0] && some.length >= 3,
        ]);
      }),
    );
  });

  test("by ML-DSA-44 count, cover the tree and the time, and may be undated", () => {
    const { publicKey, secretKey } = ml_dsa44.keygen(new Uint8Array(32));
    const key = noteKey("pq", ML_DSA_44, publicKey);
    const trust = parseTrust(`log ${LOG_KEY}\nwitness pq ${formatVerifierKey(key)}\nquorum pq\n`);
    const number = (value: number) => Buffer.from(value.toString(16).padStart(16, "0"), "hex");
    function cosigned(signed: { time: number; size: number }, claimed = signed.time, cut = 0) {
      const parts = [
        "subtree/v1\n\0\x02pq",
        number(signed.time),
        [ORIGIN.length],
        ORIGIN,
        number(0),
        number(signed.size),
        tree.root,
      ];
      const signature = ml_dsa44.sign(
        Buffer.concat(parts.map((part) => Buffer.from(part as never))),
        secretKey,
      );
      return () =>
        openCheckpoint(
          note + formatLine(key, Buffer.concat([number(claimed), signature.subarray(cut)])),
          trust,
        );
    }
    expect(cosigned({ time: 9, size: 7 })()).toMatchObject({
      status: "witnessed",
      witnesses: [{ name: "pq", time: 9 }],
    });
    for (const forged of [
      cosigned({ time: 9, size: 8 }),
      cosigned({ time: 9, size: 7 }, 10),
      cosigned({ time: 9, size: 7 }, 9, 1),
    ])
      expect(thrownBy(forged)).toMatchObject({ code: "bad_checkpoint" });
    const undated = cosigned({ time: 0, size: 7 })();
    expect([undated.status, thrownBy(() => requireFresh(undated, trust, 1e12))]).toMatchObject([
      "witnessed",
      { code: "stale_checkpoint" },
    ]);
  });

  test.each<[string, Record<string, number>, string]>([
    ["all recent", { a: 60, b: 0, c: -300 }, PASSES.code],
    ["an old one that is not needed", { a: 1, b: 999, c: 1, d: 1 }, PASSES.code],
    ["an old one that is", { a: 61, b: 1, c: 1, d: 1 }, "stale_checkpoint"],
    ["one from the future", { a: -301, b: 1, c: 1 }, "stale_checkpoint"],
    ["too few", { a: 1, b: 1 }, "quorum_not_met"],
  ])("within a minute, %s", async (_, ages, code) => {
    const now = 1_800_000_000;
    // The log's own time is recent, and makes up for nothing.
    const { note } = await signCheckpoint(ORIGIN, tree, now, testKey("log"));
    const lines = await Promise.all(Object.entries(ages).map(([name, age]) => lineBy(name, now - age)));
    const checkpoint = openCheckpoint(note + lines.join(""), nested);
    expect(thrownBy(() => requireFresh(checkpoint, nested, 60, now * 1000))).toMatchObject({ code });
  });

  test("with no quorum, the log's own time or any witness's is its age", async () => {
    const trust = parseTrust(listed("a") + TRUST);
    const at100 = (signed: string, maxAge: number) =>
      thrownBy(() => requireFresh(openCheckpoint(signed, trust), trust, maxAge, 100_000));
    expect([at100(note, 99), at100(note, 98), at100(note + (await lineBy("a", 95)), 5)]).toMatchObject([
      PASSES,
      { message: has("signed 99 seconds ago") },
      PASSES,
    ]);
  });
});

describe("a conflict file", () => {
  const trust = parseTrust(TRUST);
  const honest = new NaiveTree((index) => Buffer.of(index));
  const signed = async (of: NaiveTree, size: number) => ({ size, note: await noteOf(of.head(size)) });
  /** The consistency proof, with the hash that it leaves out. */
  const prefixProof = (of: NaiveTree, first: number, size: number) =>
    first === size
      ? []
      : [
          ...(Number.isInteger(Math.log2(first)) ? [of.hash(0, first).toString("base64")] : []),
          ...of.consistency(first, size),
        ];

  test("proves every fork, and frames no honest log with any proof", async () => {
    for (const size of range(18, 1)) {
      for (const first of range(size, 1)) {
        const forked = new NaiveTree((index) => Buffer.of(index === (size * 7) % first ? 99 : index));
        const [older, newer] = [await signed(honest, first), await signed(honest, size)];
        const file = formatConflict([await signed(forked, size), older], prefixProof(forked, first, size));
        expect(verifyConflict(file, trust)).toMatchObject({ older: { size: first }, newer: { size } });
        const genuine = prefixProof(honest, first, size);
        for (const proof of [
          genuine,
          genuine.slice(1),
          genuine.toReversed(),
          [],
          ["junk"],
          prefixProof(forked, first, size),
        ])
          expect(thrownBy(() => verifyConflict(formatConflict([older, newer], proof), trust))).toMatchObject({
            code: "conflict_unproved",
          });
      }
    }
  });

  test("needs the log's own signature on both, and nobody else's", async () => {
    const other = { ...tree, root: Buffer.alloc(32, 8) };
    const against = (second: string, under = trust) =>
      thrownBy(() =>
        verifyConflict(
          formatConflict([
            { size: 7, note },
            { size: 7, note: second },
          ]),
          under,
        ),
      );
    const unproved = { code: "conflict_unproved", kind: "unchecked" };
    expect(against((await signCheckpoint(ORIGIN, other, 1, testKey("thief"))).note)).toMatchObject(unproved);
    const second = noteKey("second", 1, testKey("second").publicKey);
    const twoLogs = parseTrust(`log ${formatVerifierKey(second)}\n${TRUST}`);
    expect(
      against((await signCheckpoint("second", other, 1, testKey("second"))).note, twoLogs),
    ).toMatchObject(unproved);
    const strict = parseTrust(`log ${LOG_KEY}\n${listed("a")}quorum a\n`);
    expect(against((await noteOf(other)) + (await lineBy("a", 5)), strict)).toMatchObject(PASSES);
    const newer = formatConflict([{ size: 7, note }]).replace('"version": 1', '"version": 2');
    expect(thrownBy(() => verifyConflict(newer, trust))).toMatchObject({ message: has("format version 2") });
  });
});

describe("a .tlog-proof", async () => {
  const gateway = testKey("gateway");
  const receipt = await counterfoil.signReceipt(call("gateway", { text: "ação" }), gateway);
  const leaves = [canonical(receipt), canonical({ ...receipt, text: "edited" }), "not a receipt"].map(
    (leaf) => Buffer.from(leaf),
  );
  const log = new NaiveTree((index) => at(leaves, index));
  const checkpoint = openCheckpoint(await noteOf(log.head(3)), parseTrust(TRUST));
  const proofOf = (index: number) =>
    formatTlogProof({ index, leaf: at(leaves, index), checkpoint }, log.inclusion(index, 3));
  const bare = (index: number) => proofOf(index).replace(/extra .*\n/, "");
  const verdict = (file: string, expected: object = {}) =>
    // A byte at a time, as a pipe may give it.
    new FileVerifier({ trust: parseTrust(TRUST), keys: [], ...expected }).verify(
      "file",
      Array.from(Buffer.from(file), (byte) => Buffer.of(byte)),
    );

  test("reads the same however it was saved, with its entry inside or apart", async () => {
    const proved = { proof: { index: 0, publicKey: gateway.key, entry: { receipt } } };
    for (const file of [proofOf(0), `\ufeff${proofOf(0).replaceAll("\n", "\r\n")}\r\n`, proofOf(0).trimEnd()])
      expect(await verdict(file)).toMatchObject(proved);
    const pretty = Buffer.from(JSON.stringify(receipt, null, 2));
    expect(await verdict(bare(0), { entry: pretty, keys: [{ publicKey: gateway.key }] })).toMatchObject(
      proved,
    );
    expect(await verdict(bare(2), { entry: leaves[2] })).toMatchObject({
      proof: { index: 2, entry: undefined },
    });
  });

  test.each<[string, string, object, string]>([
    ["another index", proofOf(0).replace("index 0", "index 1"), {}, "bad_proof"],
    ["another entry", proofOf(0), { entry: leaves[2] }, "bad_proof"],
    ["another tree", proofOf(0).replace("\n3\n", "\n4\n"), {}, "bad_checkpoint"],
    ["a logged receipt whose signature is false", proofOf(1), {}, "bad_signature"],
    ["another signer", proofOf(0), { keys: [{ publicKey: testKey("other").key }] }, "unknown_key"],
    ["a key, and no receipt", proofOf(2), { keys: [{ publicKey: gateway.key }] }, "unknown_key"],
    ["no entry", bare(0), {}, "usage"],
    ["no index", proofOf(0).replace("index 0\n", ""), {}, "malformed"],
    ["a newer version", proofOf(0).replace("@v1", "@v2"), {}, "unsupported_version"],
    [
      "no quorum",
      proofOf(0),
      { trust: parseTrust(`log ${LOG_KEY}\n${listed("a")}quorum a`) },
      "quorum_not_met",
    ],
    ["an old checkpoint", proofOf(0), { maxAge: 60 }, "stale_checkpoint"],
    ["no trust file", proofOf(0), { trust: undefined }, "no_trusted_key"],
  ])("is refused with %s", async (_, file, expected, code) => {
    expect(await verdict(file, expected)).toMatchObject({ problems: [{ code }] });
  });

  test("--max-age and --entry are never ignored for a file of receipts", async () => {
    for (const option of [{ maxAge: 60 }, { entry: leaves[0] }])
      expect(
        await verdict(canonical(receipt), { keys: [{ publicKey: gateway.key }], ...option }),
      ).toMatchObject({ problems: [{ code: "usage" }] });
  });
});

describe("editing a trust file", () => {
  const add = (policy: string, name: string, threshold?: string) =>
    addWitness(policy, keyOf(name), `https://${name}.example`, threshold);
  const quorumOf = (policy: string) => policy.match(/^(group|quorum).*/gm)?.join("; ");

  test("keeps a majority unless told otherwise, and the rest of the file", () => {
    let policy = `\ufeff# ours\r\n${TRUST.replaceAll("\n", "\r\n")}`;
    const quorums = ["a", "b", "c", "d"].map(
      (name) => parseTrust((policy = add(policy, name))).groups[0]?.needed,
    );
    expect([quorums, policy.startsWith("\ufeff# ours\n")]).toEqual([[1, 2, 2, 3], true]);
    expect(add(policy, "b")).toBe(policy);
    expect(quorumOf(add(add(policy, "b", "all"), "e"))).toBe(
      "group witnesses all a b c d e; quorum witnesses",
    );
    expect(quorumOf(add(add(policy, "b", "none"), "a", "1"))).toBe(
      "group witnesses 1 a b c d; quorum witnesses",
    );
    expect(quorumOf(removeWitness(policy, "b"))).toBe("group witnesses 3 a c d; quorum witnesses");
    expect(() => removeWitness(removeWitness(policy, "b"), "a")).toThrow("a quorum of 3 cannot be met");
    expect(removeWitness(add(TRUST, "a"), "a", "none")).toBe(TRUST);
  });

  test("extends a quorum of one witness, and leaves nested groups alone", () => {
    expect(quorumOf(add(`log ${LOG_KEY}\n${listed("a", "b")}quorum a\n`, "c"))).toBe(
      "group witnesses 2 a c; quorum witnesses",
    );
    const nested = `log ${LOG_KEY}\n${listed("a", "b")}group inner any b\ngroup outer all a inner\nquorum outer\n`;
    expect([quorumOf(add(nested, "c")), parseTrust(add(nested, "c")).witnesses.length]).toEqual([
      quorumOf(nested),
      3,
    ]);
    expect(() => add(nested, "c", "2")).toThrow("in an editor");
  });

  test("refuses what would not count, and tells two witnesses of one name apart", () => {
    expect(() => add(TRUST, "a", "2")).toThrow("cannot be met");
    expect(() => addWitness(TRUST, noteKey("a", 2, new Uint8Array(65)), "http://a")).toThrow("has type 2");
    expect(() => add(TRUST, "log")).toThrow("already listed");
    expect(() => removeWitness(TRUST, "a")).toThrow("not among the witnesses");
    const twin = noteKey("a", COSIGNATURE, testKey("twin").publicKey);
    expect(parseTrust(addWitness(add(TRUST, "a"), twin, "http://b")).groups).toMatchObject([
      { members: ["a", has(/^a-\w{8}$/)] },
    ]);
  });
});
