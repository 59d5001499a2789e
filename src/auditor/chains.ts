import { present } from "../errors.js";
import type { Ruled } from "../rules/rulebook.js";
import type { Scratch, Table } from "../store/scratch.js";

export interface ChainEnd {
  index: number;
  hash: string;
  time?: number | undefined;
}

/** An unbroken run of one signer's receipts, each linked to the one before. A gap or a fork starts another. */
export interface Chain {
  signer: string;
  length: number;
  first: ChainEnd;
  last: ChainEnd;
  /** What its first receipt links to, if that is not a true first receipt. */
  after?: string | undefined;
}

/** Joins receipts into chains, in whatever order they were logged. */
export class Chains {
  /** By the index of its first receipt. */
  readonly all: Table<Chain>;
  /** By a receipt hash and a signer: the chain that ends with it, and the one that goes on from it. */
  readonly #ending: Table<number>;
  readonly #following: Table<number>;

  constructor(scratch: Scratch) {
    this.all = scratch.table("chain");
    this.#ending = scratch.table("chain-end");
    this.#following = scratch.table("chain-after");
  }

  /** Unless an earlier entry has cited it, no chain can go on from it. */
  add({ index, hash, claims: { link, time }, signer: { name: signer } }: Ruled, wasCited: boolean): void {
    if (!link) return;
    const end = { index, hash, time };
    const keyOf = (receiptHash: string) => `${receiptHash} ${signer}`;
    const previous = link.previous && keyOf(link.previous);
    let chain = previous ? this.#take(this.#ending, previous) : undefined;
    if (chain) {
      chain.length++;
      chain.last = end;
    } else {
      chain = { signer, length: 1, first: end, last: end, after: link.previous };
      if (previous !== undefined && this.#following.get(previous) === undefined)
        this.#following.set(previous, index);
    }

    const later = wasCited && this.#take(this.#following, keyOf(hash));
    if (later) {
      chain.length += later.length;
      chain.last = later.last;
      this.all.delete(later.first.index);
    }
    this.all.set(chain.first.index, chain);
    this.#ending.set(keyOf(chain.last.hash), chain.first.index);
  }

  /** The chain that `pointers` has under a key, which then no longer leads to it. */
  #take(pointers: Table<number>, key: string): Chain | undefined {
    const first = pointers.get(key);
    if (first === undefined) return undefined;
    pointers.delete(key);
    return present(this.all.get(first));
  }
}
