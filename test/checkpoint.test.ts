import { createHash, createPublicKey, verify } from "node:crypto";
import { describe, expect, test } from "vitest";
import { checkpointText } from "../src/checkpoint/body.js";
import { signCheckpoint } from "../src/checkpoint/checkpoint.js";
import { cosignLine } from "../src/checkpoint/cosignature.js";
import { COSIGNATURE, ED25519, formatVerifierKey, noteKey, signLine } from "../src/checkpoint/note.js";
import { openCheckpoint, parseTrust, requireQuorum } from "../src/verify.js";
import { at, range, testKey, thrownBy } from "./support/receipts.js";

const origin = "ledger.example/a";
const log = testKey("log");
const tree = { size: 2 ** 40 + 1, root: Buffer.alloc(32, 7) };
const text = checkpointText(origin, tree);
const { note } = await signCheckpoint(origin, tree, 1_800_000_000, log);
const vkey = (name: string, type: number, signer = testKey(name)) =>
  formatVerifierKey(noteKey(name, type, signer.publicKey));
const logLine = `log ${vkey(origin, ED25519, log)}\n`;
const trust = parseTrust(`${logLine}quorum none\n`);

describe("a checkpoint", () => {
  test("has a plain line and a cosignature/v1 line, both by the log's key", () => {
    const [, plain, timed] =
      /\n\n— \S+ (\S+)\n— \S+ (\S+)\n$/.exec(note)?.map((part) => Buffer.from(part, "base64")) ?? [];
    if (!plain || !timed) throw new Error(note);
    const key = createPublicKey({ key: { kty: "OKP", crv: "Ed25519", x: log.key }, format: "jwk" });
    const idOf = (type: string) =>
      createHash("sha256").update(`${origin}\n${type}`).update(log.publicKey).digest().subarray(0, 4);

    expect(text).toBe(`${origin}\n1099511627777\n${tree.root.toString("base64")}\n`);
    expect([plain.subarray(0, 4), timed.subarray(0, 4)]).toEqual([idOf("\x01"), idOf("\x04")]);
    expect(verify(null, Buffer.from(text), key, plain.subarray(4))).toBe(true);
    expect(timed.readBigUInt64BE(4)).toBe(1_800_000_000n);
    expect(
      verify(null, Buffer.from(`cosignature/v1\ntime 1800000000\n${text}`), key, timed.subarray(12)),
    ).toBe(true);
    expect(openCheckpoint(note, trust)).toEqual({
      origin,
      ...tree,
      note,
      time: 1_800_000_000,
      witnesses: [],
      quorumMet: true,
      status: "logged",
    });
  });

  test("with any character changed, is refused or proves less", () => {
    for (const i of range(note.length)) {
      const changed = note.slice(0, i) + (note[i] === "A" ? "B" : "A") + note.slice(i + 1);
      // A change to the time line's name or key id makes it a stranger's line, which is ignored.
      const error = thrownBy(() =>
        expect(openCheckpoint(changed, trust)).toMatchObject({ origin, ...tree, time: undefined }),
      );
      expect((error as { code: string }).code).toMatch(
        /^(bad_checkpoint|no_trusted_key|nothing was thrown)$/,
      );
    }
  });

  test("of another key is false, and of another log cannot be checked", async () => {
    const forged = await signCheckpoint(origin, tree, 1, testKey("thief"));
    const foreign = await signCheckpoint("other.example", tree, 1, log);
    expect(thrownBy(() => openCheckpoint(forged.note, trust))).toMatchObject({
      code: "bad_checkpoint",
      kind: "false",
    });
    expect(thrownBy(() => openCheckpoint(foreign.note, trust))).toMatchObject({
      code: "no_trusted_key",
      kind: "unchecked",
    });
  });

  test.each(["07", "-1", "9007199254740992", "1.0", ""])("cannot have the size %j", async (size) => {
    const odd = text.replace(String(tree.size), size);
    const signed = `${odd}\n${await signLine(odd, origin, log)}`;
    expect(thrownBy(() => openCheckpoint(signed, trust))).toMatchObject({ code: "bad_checkpoint" });
  });
});

describe("a trust file", () => {
  const names = ["w1", "w2", "w3"];
  const witnesses = names.map((name) => `witness ${name} ${vkey(name, COSIGNATURE)}\n`).join("");

  test("reads the same as an editor on Windows saves it", () => {
    expect(
      parseTrust(`\ufeff# ours\r\n\r\n${logLine.replace(" ", "\t").replace("\n", " \r\n")}quorum none`),
    ).toEqual(trust);
  });

  test("with a quorum is met by distinct witnesses, and never by the log's own time line", async () => {
    const strict = parseTrust(
      `${logLine}${witnesses}group pair any w2 w3\ngroup both all w1 pair\nquorum both\n`,
    );
    const lines = await Promise.all(names.map((name) => cosignLine(text, 5, name, testKey(name))));
    const open = (...which: number[]) =>
      openCheckpoint(note + which.map((i) => at(lines, i)).join(""), strict);

    expect([open(), open(0, 0), open(1, 2), open(2, 0)].map(({ quorumMet }) => quorumMet)).toEqual([
      false,
      false,
      false,
      true,
    ]);
    expect(open(0).witnesses).toEqual([{ name: "w1", time: 5 }]);
    expect(thrownBy(() => requireQuorum(open(0)))).toMatchObject({
      code: "quorum_not_met",
      kind: "unchecked",
    });
    expect(
      thrownBy(() => parseTrust(`${logLine}witness self ${vkey(origin, COSIGNATURE, log)}\nquorum self\n`)),
    ).toMatchObject({
      message: expect.stringMatching(/line 2.*already listed/) as string,
    });
  });

  test.each([
    ["quorum none\n", 'no "log" line'],
    [logLine, 'no "quorum" line'],
    [`${logLine}quorum w1\n`, 'line 2 of the trust file: "w1" is not'],
    [`${logLine}quorum none\nquorum none\n`, "second"],
    [`${logLine.replace("example", "elpmaxe")}quorum none\n`, "does not match its key"],
    [`${logLine}${witnesses}group g 3 w1 w2\nquorum g\n`, "1 to 2 members"],
    [`${logLine}${witnesses}group g 2 w1 w1\nquorum g\n`, "member twice"],
    [`${logLine}${witnesses}group none any w1\nquorum none\n`, "is taken"],
    [`${logLine}quorom none\n`, "line 2 of the trust file: expected"],
  ])("is refused with its fault: case %#", (policy, message) => {
    expect(thrownBy(() => parseTrust(policy))).toMatchObject({
      code: "usage",
      message: expect.stringContaining(message) as string,
    });
  });
});
