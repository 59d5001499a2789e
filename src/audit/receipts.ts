import { CounterfoilError, quote, within } from "../errors.js";
import type { KeyReference } from "../receipt/claims.js";
import { requireCompanion } from "../receipt/companion.js";
import { type Entry, findSigner, readReceipt } from "../receipt/entry.js";
import { type JsonObject, toJson } from "../receipt/json.js";
import { describeKey, formatKey, parseKey, type PinnedKey } from "../receipt/keys.js";
import { checkWindow } from "../rules/registry.js";
import { ReceiptSequence } from "./sequence.js";

/** Keys that the caller trusts: base64url or hex, or as `readJwks` returns them. */
export type Keys = readonly (string | PinnedKey)[];

export interface VerifiedReceipt {
  /** As a log keeps it: without any member that its format leaves unsigned. */
  receipt: JsonObject;
  receiptHash: string;
  /** The key that signed it, in base64url. */
  publicKey: string;
}

/** Proves that one of `keys` signed the receipt. It says nothing of any log. */
export function verifyReceipt(receipt: unknown, keys: Keys): VerifiedReceipt {
  return checkPinned(readReceipt(toJson(receipt)), pin(keys));
}

/** Proves each signature, and that the receipts form whole chains from their first receipts, in the order given. */
export function verifyChain(receipts: Iterable<unknown>, keys: Keys): VerifiedReceipt[] {
  const pinned = pin(keys);
  const sequence = new ReceiptSequence();
  const file = { name: "" };
  return Array.from(receipts, (receipt, i) =>
    within(`receipt ${i}`, () => {
      const entry = readReceipt(toJson(receipt));
      const verified = checkPinned(entry, pinned);
      sequence.add(entry, verified.publicKey, { file, unit: "receipt", number: i, opensFile: false });
      return verified;
    }),
  );
}

export function pin(keys: Keys): PinnedKey[] {
  if (keys.length === 0) {
    throw new CounterfoilError(
      "no_trusted_key",
      "no trusted key was given, and the key inside a receipt proves nothing",
    );
  }
  return keys.map((key) => {
    const parsed = parseKey(typeof key === "string" ? key : formatKey(key));
    if (!parsed)
      throw new CounterfoilError(
        "usage",
        "a key must be 32 bytes in base64url or hex, or 1,952 for ML-DSA-65",
      );
    return typeof key === "string" ? parsed : { ...key, ...parsed };
  });
}

/** Each list of keys by public key and by id, so that a long list costs a receipt nothing. */
const indexes = new WeakMap<readonly PinnedKey[], Record<"byKey" | "byId", Map<unknown, PinnedKey[]>>>();

/** A key that was pinned without an id answers to any. */
export function keysNamed(key: KeyReference, keys: readonly PinnedKey[]): PinnedKey[] {
  const index = indexes.get(keys) ?? { byKey: groupBy(keys, "publicKey"), byId: groupBy(keys, "id") };
  indexes.set(keys, index);
  const { byKey, byId } = index;
  return "id" in key
    ? [key.id, undefined].flatMap((id) => byId.get(id) ?? [])
    : (byKey.get(key.publicKey) ?? []);
}

function groupBy(keys: readonly PinnedKey[], member: "publicKey" | "id"): Map<unknown, PinnedKey[]> {
  const groups = new Map<unknown, PinnedKey[]>(keys.map((key) => [key[member], []]));
  for (const key of keys) groups.get(key[member])?.push(key);
  return groups;
}

/** The entry only says which of the caller's keys to try. */
export function checkPinned(entry: Entry, keys: readonly PinnedKey[]): VerifiedReceipt {
  const { key, companion, time } = entry.claims;
  const candidates = keysNamed(key, keys);
  if (candidates.length === 0) {
    const named = "id" in key ? `the key id ${quote(key.id)}` : `the key ${describeKey(key.publicKey)}`;
    throw new CounterfoilError(
      "unknown_key",
      `untrusted key: the receipt names ${named}, which is not among those given`,
    );
  }
  const publicKey = findSigner(
    entry,
    candidates.map((pinned) => pinned.publicKey),
  );
  for (const pinned of candidates.filter((each) => each.publicKey === publicKey)) {
    requireCompanion(pinned.companion, companion);
    checkWindow(pinned.window ?? {}, time);
  }
  return { receipt: entry.receipt, receiptHash: entry.hash, publicKey };
}
