import { createHash } from "node:crypto";
import * as ed from "@noble/ed25519";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { base64, base64url, hex, readUint64, uint64 } from "../src/crypto/bytes.js";
import { binding as node } from "../src/crypto/node.js";
import { binding as portable } from "../src/crypto/portable.js";
import { at } from "./support/receipts.js";
import {
  type Case,
  edgeCases,
  everyTwist,
  L,
  littleEndian,
  P,
  toHex,
  twisted,
  ZERO,
} from "./support/signatures.js";

describe.each([
  ["node", node],
  ["portable", portable],
])("the %s binding", (_, binding) => {
  const verdicts = (cases: Case[]) =>
    cases.map(({ signature, message, key }) => binding.verify(signature, message, key));

  test.each([
    ["a key of small order", everyTwist(0n, 77n)],
    ["an R of small order", everyTwist(1234n, 0n)],
    ["a key that is not canonical", twisted(0n, ZERO, 77n, ZERO, littleEndian(P + 1n))],
  ])("refuses %s, even where the equation holds", (_what, cases) => {
    expect(cases.some(({ exact }) => exact)).toBe(true);
    // Proof that these are the edge cases they claim to be: the most lenient rule takes them.
    const { signature, message, key } = at(cases, 0);
    expect(ed.verify(signature, message, key, { zip215: true })).toBe(true);
    expect(verdicts(cases)).not.toContain(true);
  });

  test("takes points of mixed order only where the equation holds without the cofactor", () => {
    const cases = everyTwist(1234n, 77n);
    const cofactorOnly = cases.filter(({ exact }) => !exact);
    expect(cases.length - cofactorOnly.length).toBeGreaterThan(8);
    expect(
      cofactorOnly
        .slice(0, 20)
        .every(({ signature, message, key }) => ed.verify(signature, message, key, { zip215: false })),
    ).toBe(true);
    expect(verdicts(cases)).toEqual(cases.map(({ exact }) => exact));
  });

  test("refuses an S that is not reduced, and wrong lengths", () => {
    const good = at(twisted(1234n, ZERO, 77n, ZERO), 0);
    const S = BigInt(`0x${toHex(Buffer.from(good.signature.subarray(32)).reverse())}`);
    const signatures = [
      good.signature,
      Buffer.concat([good.signature.subarray(0, 32), littleEndian(S + L)]),
      Buffer.concat([good.signature, Buffer.of(0)]),
      good.signature.subarray(0, 63),
    ];
    const cases = [
      ...signatures.map((signature) => ({ ...good, signature })),
      { ...good, key: good.key.subarray(1) },
    ];
    expect(verdicts(cases)).toEqual([true, false, false, false, false]);
  });

  test("verifying many at once gives libsodium's verdict on each", async () => {
    // Twice, to be enough for Node to start its threads.
    const cases = [...edgeCases(), ...edgeCases()];
    expect(await binding.verifyMany(cases)).toEqual(cases.map((signed) => node.verify(...signed)));
  });

  test("reads a message in shared memory", () => {
    const good = at(twisted(1234n, ZERO, 77n, ZERO), 0);
    const message = new Uint8Array(new SharedArrayBuffer(good.message.length));
    message.set(good.message);
    expect(verdicts([{ ...good, message }])).toEqual([true]);
  });

  test("hashes the parts joined, however long", () => {
    for (const lengths of [[], [0], [1, 32, 32], [1, 65_535], [1, 65_536], [200_000]]) {
      const parts = lengths.map((length, i) => Buffer.alloc(length, i + 1));
      expect(toHex(binding.sha256(...parts))).toBe(
        createHash("sha256").update(Buffer.concat(parts)).digest("hex"),
      );
    }
  });
});

test("both bindings make the same keys, signatures and encodings", () => {
  fc.assert(
    fc.property(
      fc.uint8Array({ minLength: 32, maxLength: 32 }),
      fc.string({ unit: "binary" }),
      (seed, text) => {
        const [ours, theirs] = [node, portable].map((binding) => {
          const { publicKey, sign } = binding.keyPair(seed);
          const message = binding.utf8(text);
          const encoded = (["base64", "base64url", "hex"] as const).map((name) => {
            const written = binding.encode(message, name);
            return [written, toHex(binding.decode(written, name))];
          });
          return [toHex(publicKey), toHex(sign(message)), encoded];
        });
        expect(ours).toEqual(theirs);
      },
    ),
    { numRuns: 50 },
  );
});

test("an encoding has one spelling", () => {
  expect(
    [base64.decode("+/8="), base64url.decode("-_8"), hex.decode("fbff")].map(
      (bytes) => bytes && toHex(bytes),
    ),
  ).toEqual(["fbff", "fbff", "fbff"]);
  expect(["+/8", "+/9=", "-_8=", "+/8= ", "+/\n8="].filter((text) => base64.decode(text))).toEqual([]);
  expect(["-_8=", "-_9", "+/8", " -_8"].filter((text) => base64url.decode(text))).toEqual([]);
  expect(["FBFF", "fbf", "fbffzz"].filter((text) => hex.decode(text))).toEqual([]);
});

test("64-bit numbers are exact up to 2^53 - 1", () => {
  fc.assert(
    fc.property(fc.maxSafeNat(), (value) => {
      expect(Buffer.from(uint64(value)).readBigUInt64BE()).toBe(BigInt(value));
      expect(readUint64(uint64(value))).toBe(value);
    }),
  );
});
