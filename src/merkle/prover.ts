import { base64 } from "../crypto/bytes.js";
import { emptyRoot, nodeHash } from "./hash.js";
import { type Tile, TILE_HEIGHT, TILE_WIDTH } from "./tile.js";

/** The last node encoded at each height: neighbouring leaves share nearly all of a path. */
export type Encoded = { index: number; hash: string }[];

/**
 * Roots and proofs for one tree size. Node (height, index) covers the leaves from index × 2^height
 * up to the next multiple, or up to the tree's size if that comes first.
 */
export class Prover {
  readonly #size: number;
  readonly #tileAt: (level: number, index: number) => Tile;
  readonly #encoded: Encoded;

  /** Provers for one size of one tree may share `encoded`. */
  constructor(size: number, tileAt: (level: number, index: number) => Tile, encoded: Encoded = []) {
    this.#size = size;
    this.#tileAt = tileAt;
    this.#encoded = encoded;
  }

  root(): Uint8Array {
    if (this.#size === 0) return emptyRoot();
    let height = 0;
    while (2 ** height < this.#size) height++;
    return this.#node(height, 0).slice();
  }

  /** RFC 6962 §2.1.1, for index < size. */
  inclusion(index: number): string[] {
    return this.#path(0, index);
  }

  /** RFC 6962 §2.1.2, for first <= size. */
  consistency(first: number): string[] {
    const path = this.prefix(first);
    // If the first tree is one complete subtree, the verifier already has its root.
    return 2 ** Math.round(Math.log2(first)) === first ? path.slice(1) : path;
  }

  /** The last complete subtree of the first tree, then its path. */
  prefix(first: number): string[] {
    if (first === 0 || first === this.#size) return [];
    let height = 0;
    let count = first;
    for (; count % 2 === 0; count /= 2) height++;
    const path = this.#path(height, count - 1);
    return [this.#encode(height, count - 1), ...path];
  }

  #path(height: number, index: number): string[] {
    const path = [];
    for (let span = 2 ** height; span < this.#size; span *= 2, height++) {
      const sibling = index % 2 === 0 ? index + 1 : index - 1;
      if (sibling * span < this.#size) path.push(this.#encode(height, sibling));
      index = Math.floor(index / 2);
    }
    return path;
  }

  #encode(height: number, index: number): string {
    let last = this.#encoded[height];
    if (last?.index !== index) {
      last = this.#encoded[height] = { index, hash: base64.encode(this.#node(height, index)) };
    }
    return last.hash;
  }

  #node(height: number, index: number): Uint8Array {
    const span = 2 ** height;
    if ((index + 1) * span <= this.#size) {
      const row = height % TILE_HEIGHT;
      const perTile = TILE_WIDTH >> row;
      return this.#tileAt((height - row) / TILE_HEIGHT, Math.floor(index / perTile)).node(
        row,
        index % perTile,
      );
    }
    const left = this.#node(height - 1, 2 * index);
    const hasRight = index * span + span / 2 < this.#size;
    return hasRight ? nodeHash(left, this.#node(height - 1, 2 * index + 1)) : left;
  }
}
