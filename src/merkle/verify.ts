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

/** The last hash computed at each step of a path, with its inputs. It only saves work: it vouches for nothing. */
export type Memo = { node: Uint8Array; sibling: string; onLeft: boolean; parent: Uint8Array }[];

/**
 * Throws unless `leaf` is the leaf hash at `index` in the tree (RFC 9162 §2.1.3.2).
 * Neighbouring leaves share most of their path, so a caller with many proofs may pass one `memo` to all.
 */
export function checkInclusion(
  leaf: Uint8Array,
  index: number,
  proof: Proof,
  tree: TreeHead,
  memo: Memo = [],
): void {
  if (!isCount(index) || !isCount(tree.size) || index >= tree.size || leaf.length !== HASH_BYTES) {
    throw badProof(`entry ${index} cannot be in a tree of size ${tree.size}`);
  }
  let node = leaf;
  walk(index, tree.size - 1, proof, (sibling, onLeft, step) => {
    let known = memo[step];
    if (known?.sibling !== sibling || known.onLeft !== onLeft || !equalBytes(known.node, node)) {
      known = memo[step] = { node, sibling, onLeft, parent: parentOf(node, sibling, onLeft) };
    }
    node = known.parent;
  });
  if (!equalBytes(node, tree.root)) {
    throw badProof(`the proof does not put this entry at index ${index} of the signed tree`);
  }
}

/** Throws unless `older` is a non-empty prefix of `newer` (RFC 9162 §2.1.4.2). */
export function checkConsistency(older: TreeHead, newer: TreeHead, proof: Proof): void {
  if (older.size === newer.size && older.size > 0 && isCount(older.size)) {
    if (!equalBytes(older.root, newer.root))
      throw badProof(`two trees of size ${newer.size} have different roots`);
    if (proof.length > 0) throw badProof("the proof has too many hashes");
    return;
  }
  // Where the older tree is one complete subtree, the proof leaves its hash out.
  const path = lastSubtree(older.size, newer).node === 0 ? [base64.encode(older.root), ...proof] : proof;
  if (!equalBytes(prefixRoot(older.size, newer, path), older.root)) throw notExtended(older.size, newer);
}

/**
 * The root that the first `size` leaves of a larger tree are proved to have. `path` is a consistency proof with
 * no hash left out. Two paths that gave different roots would make a collision of SHA-256.
 */
export function prefixRoot(size: number, tree: TreeHead, [start, ...path]: Proof): Uint8Array {
  const { node, last } = lastSubtree(size, tree);
  if (start === undefined) throw notExtended(size, tree);
  let olderRoot = decodeHash(start);
  let newerRoot = olderRoot;
  walk(node, last, path, (sibling, onLeft) => {
    if (onLeft) olderRoot = parentOf(olderRoot, sibling, onLeft);
    newerRoot = parentOf(newerRoot, sibling, onLeft);
  });
  if (!equalBytes(newerRoot, tree.root)) throw notExtended(size, tree);
  return olderRoot;
}

/** The largest complete subtree that ends the first `size` leaves, and the final node of its row in `tree`. */
function lastSubtree(size: number, tree: TreeHead): { node: number; last: number } {
  if (!isCount(size) || !isCount(tree.size) || size === 0 || size >= tree.size) throw notExtended(size, tree);
  let [node, last] = [size - 1, tree.size - 1];
  while (node % 2 === 1) [node, last] = [half(node), half(last)];
  return { node, last };
}

function notExtended(size: number, tree: TreeHead): CounterfoilError {
  return badProof(`the tree of size ${tree.size} does not extend the tree of size ${size}`);
}

/** Climbs to the root from `node`, in a row whose final node is `last`, with one sibling for each join. */
function walk(
  node: number,
  last: number,
  siblings: Proof,
  join: (sibling: string, onLeft: boolean, step: number) => void,
): void {
  for (const [step, sibling] of siblings.entries()) {
    if (last === 0) throw badProof("the proof has too many hashes");
    // A final node with nothing on its right rises unchanged.
    while (node === last && node % 2 === 0) [node, last] = [half(node), half(last)];
    join(sibling, node % 2 === 1, step);
    node = half(node);
    last = half(last);
  }
  if (last !== 0) throw badProof("the proof has too few hashes");
}

function parentOf(node: Uint8Array, sibling: string, onLeft: boolean): Uint8Array {
  return onLeft ? nodeHash(decodeHash(sibling), node) : nodeHash(node, decodeHash(sibling));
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
