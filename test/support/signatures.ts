import { createHash } from "node:crypto";
import * as ed from "@noble/ed25519";
import type { Signed } from "../../src/crypto/binding.js";
import { range } from "./receipts.js";

// Ed25519 signatures on which verifiers are known to disagree.

export const { BASE, ZERO } = ed.Point;
export const { n: L, p: P } = ed.Point.CURVE();
export const toHex = (bytes: Uint8Array) => Buffer.from(bytes).toString("hex");
export const littleEndian = (value: bigint) =>
  Buffer.from(value.toString(16).padStart(64, "0"), "hex").reverse();

/** The eight points of small order: multiples of L times some point outside the prime-order group. */
function torsion(): ed.Point[] {
  for (let y = 2n; ; y++) {
    let point;
    try {
      point = ed.Point.fromBytes(littleEndian(y));
    } catch {
      continue;
    }
    const generator = point.multiplyUnsafe(L - 1n).add(point);
    if (!generator.multiplyUnsafe(4n).is0()) return range(8).map((i) => generator.multiplyUnsafe(BigInt(i)));
  }
}

export interface Case {
  signature: Uint8Array;
  message: Uint8Array;
  key: Uint8Array;
  /** Whether the equation holds without the cofactor. */
  exact: boolean;
}

/** Signatures under A = aB + keyTwist with R = rB + nonceTwist, which all hold times the cofactor. */
export function twisted(
  a: bigint,
  keyTwist: ed.Point,
  r: bigint,
  nonceTwist: ed.Point,
  key?: Uint8Array,
): Case[] {
  key ??= BASE.multiplyUnsafe(a).add(keyTwist).toBytes();
  const R = BASE.multiplyUnsafe(r).add(nonceTwist).toBytes();
  return range(4).map((i) => {
    const message = Buffer.from(`message ${i}`);
    const k =
      BigInt(`0x${toHex(createHash("sha512").update(R).update(key).update(message).digest().reverse())}`) % L;
    const signature = Buffer.concat([R, littleEndian((r + k * a) % L)]);
    return { signature, message, key, exact: nonceTwist.add(keyTwist.multiplyUnsafe(k % 8n)).is0() };
  });
}

const SMALL = torsion();
export const everyTwist = (a: bigint, r: bigint) =>
  SMALL.flatMap((onKey) => SMALL.flatMap((onR) => twisted(a, onKey, r, onR)));

/** Of every kind, with a few that are good. */
export function edgeCases(): Signed[] {
  const twists = [everyTwist(0n, 77n), everyTwist(1234n, 0n), everyTwist(1234n, 77n)];
  const good = twisted(1234n, ZERO, 77n, ZERO);
  const respelled = good.flatMap((each) => {
    const S = BigInt(`0x${toHex(Buffer.from(each.signature.subarray(32)).reverse())}`);
    const signatures = [
      Buffer.concat([each.signature.subarray(0, 32), littleEndian(S + L)]),
      Buffer.concat([each.signature, Buffer.of(0)]),
    ];
    return signatures.map((signature) => ({ ...each, signature }));
  });
  return [...twists.flat(), ...twisted(0n, ZERO, 77n, ZERO, littleEndian(P + 1n)), ...good, ...respelled].map(
    ({ signature, message, key }) => [signature, message, key],
  );
}
