import { sha256 } from "../crypto/index.js";

export const HASH_BYTES = 32;

const LEAF_PREFIX = Uint8Array.of(0);
const NODE_PREFIX = Uint8Array.of(1);

// RFC 6962 §2.1. The prefixes keep a leaf from passing for an inner node.

export function leafHash(entry: Uint8Array): Uint8Array {
  return sha256(LEAF_PREFIX, entry);
}

export function nodeHash(left: Uint8Array, right: Uint8Array): Uint8Array {
  return sha256(NODE_PREFIX, left, right);
}

export function emptyRoot(): Uint8Array {
  return sha256();
}

/** Of a short list. Pairing from the left and carrying an odd hash up gives the tree of §2.1. Leaves come first. */
function rowsOf(hashes: readonly Uint8Array[]): (readonly Uint8Array[])[] {
  if (hashes.length <= 1) return [hashes];
  const parents = [];
  for (let i = 0, left; (left = hashes[i]); i += 2) {
    const right = hashes[i + 1];
    parents.push(right ? nodeHash(left, right) : left);
  }
  return [hashes, ...rowsOf(parents)];
}

export function rootOf(leafHashes: readonly Uint8Array[]): Uint8Array {
  return rowsOf(leafHashes).at(-1)?.[0] ?? emptyRoot();
}

/** Returns what gives each leaf's inclusion proof in that tree. */
export function pathsOf(leafHashes: readonly Uint8Array[]): (index: number) => Uint8Array[] {
  const rows = rowsOf(leafHashes);
  return (index) =>
    rows.map((row, height) => row[(index >> height) ^ 1]).filter((hash) => hash !== undefined);
}
