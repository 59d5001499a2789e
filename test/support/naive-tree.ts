import { createHash } from "node:crypto";

const sha256 = (...parts: Uint8Array[]) => createHash("sha256").update(Buffer.concat(parts)).digest();

function split(count: number): number {
  let k = 1;
  while (k * 2 < count) k *= 2;
  return k;
}

/** RFC 6962 §2.1 as it is written, over ranges of leaves. It shares no code with the product. */
export class NaiveTree {
  readonly #entry: (index: number) => Uint8Array;
  readonly #period: number;
  readonly #known = new Map<string, Buffer>();

  /** If the entries repeat every `period` (a power of two), ranges that are alike are hashed once, so any size is in reach. */
  constructor(entry: (index: number) => Uint8Array, period = Infinity) {
    this.#entry = entry;
    this.#period = period;
  }

  hash(from: number, to: number): Buffer {
    const count = to - from;
    if (count === 0) return sha256();
    const key = `${from % this.#period}+${count}`;
    let hash = this.#known.get(key);
    if (!hash) {
      const middle = from + split(count);
      hash =
        count === 1
          ? sha256(Buffer.of(0), this.#entry(from))
          : sha256(Buffer.of(1), this.hash(from, middle), this.hash(middle, to));
      this.#known.set(key, hash);
    }
    return hash;
  }

  head(size: number): { size: number; root: Uint8Array } {
    return { size, root: this.hash(0, size) };
  }

  inclusion(index: number, to: number, from = 0): string[] {
    if (to - from === 1) return [];
    const middle = from + split(to - from);
    return index < middle
      ? [...this.inclusion(index, middle, from), this.#base64(middle, to)]
      : [...this.inclusion(index, to, middle), this.#base64(from, middle)];
  }

  consistency(first: number, to: number, from = 0): string[] {
    if (first === to) return from === 0 ? [] : [this.#base64(from, to)];
    const middle = from + split(to - from);
    return first <= middle
      ? [...this.consistency(first, middle, from), this.#base64(middle, to)]
      : [...this.consistency(first, to, middle), this.#base64(from, middle)];
  }

  tile({ level, index, width }: { level: number; index: number; width: number }): Buffer {
    const span = 256 ** level;
    const starts = Array.from({ length: width }, (_, i) => (index * 256 + i) * span);
    return Buffer.concat(starts.map((start) => this.hash(start, start + span)));
  }

  #base64(from: number, to: number): string {
    return this.hash(from, to).toString("base64");
  }
}
