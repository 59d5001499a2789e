import { base64, equalBytes } from "../crypto/bytes.js";
import { CounterfoilError } from "../errors.js";
import { HASH_BYTES, nodeHash } from "./hash.js";

/** Take both from a verified checkpoint, never from the sender of a proof. */
export interface TreeHead {
  readonly size: number;
  readonly root: Uint8Array;
}

/** Base64 hashes, the lowest first. */
export type Proof = readonly string[];

/** Throws unless `leaf` is the leaf hash at `index` in the tree (RFC 9162 §2.1.3.2). */
export function checkInclusion(leaf: Uint8Array, index: number, proof: Proof, tree: TreeHead): void {
  if (!isCount(index) || !isCount(tree.size) || index >= tree.size || leaf.length !== HASH_BYTES) {
    throw badProof(`entry ${index} cannot be in a tree of size ${tree.size}`);
  }
  let root = leaf;
  walk(index, tree.size - 1, proof.map(decodeHash), (sibling, onLeft) => {
    root = onLeft ? nodeHash(sibling, root) : nodeHash(root, sibling);
  });
  if (!equalBytes(root, tree.root)) {
    throw badProof(`the proof does not put this entry at index ${index} of the signed tree`);
  }
}

/** Throws unless `older` is a non-empty prefix of `newer` (RFC 9162 §2.1.4.2). */
export function checkConsistency(older: TreeHead, newer: TreeHead, proof: Proof): void {
  const failure = () =>
    badProof(`the tree of size ${newer.size} does not extend the tree of size ${older.size}`);
  if (!isCount(older.size) || !isCount(newer.size) || older.size === 0 || older.size > newer.size)
    throw failure();
  if (older.size === newer.size) {
    if (proof.length > 0 || !equalBytes(older.root, newer.root)) throw failure();
    return;
  }

  // Climb to the largest complete subtree that ends the older tree.
  let node = older.size - 1;
  let last = newer.size - 1;
  while (node % 2 === 1) [node, last] = [half(node), half(last)];

  // If that subtree is the whole older tree, the proof leaves its hash out.
  const hashes = proof.map(decodeHash);
  const start = node === 0 ? older.root : hashes.shift();
  if (start === undefined) throw failure();

  let olderRoot = start;
  let newerRoot = start;
  walk(node, last, hashes, (sibling, onLeft) => {
    if (onLeft) olderRoot = nodeHash(sibling, olderRoot);
    newerRoot = onLeft ? nodeHash(sibling, newerRoot) : nodeHash(newerRoot, sibling);
  });
  if (!equalBytes(olderRoot, older.root) || !equalBytes(newerRoot, newer.root)) throw failure();
}

/** Climbs to the root from `node`, in a row whose final node is `last`, with one sibling for each join. */
function walk(
  node: number,
  last: number,
  siblings: Uint8Array[],
  join: (sibling: Uint8Array, onLeft: boolean) => void,
): void {
  for (const sibling of siblings) {
    if (last === 0) throw badProof("the proof has too many hashes");
    // A final node with nothing on its right rises unchanged.
    while (node === last && node % 2 === 0) [node, last] = [half(node), half(last)];
    join(sibling, node % 2 === 1);
    node = half(node);
    last = half(last);
  }
  if (last !== 0) throw badProof("the proof has too few hashes");
}

/** Shifts wrap at 32 bits, and a ledger may outgrow that. */
function half(n: number): number {
  return Math.floor(n / 2);
}

function isCount(n: number): boolean {
  return Number.isSafeInteger(n) && n >= 0;
}

function decodeHash(text: string): Uint8Array {
  const hash = base64.decode(text, HASH_BYTES);
  if (!hash) throw badProof("a hash in the proof is not 32 bytes of base64");
  return hash;
}

function badProof(message: string): CounterfoilError {
  return new CounterfoilError("bad_proof", message);
}
