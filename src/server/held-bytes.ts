/** After this long, a transfer that is in the way counts as stalled. */
const STALLED_MS = 2000;

/** Bytes that are in memory for one request. */
export interface Hold {
  readonly since: number;
  bytes: number;
  /** How many are yet to cross the network. */
  remaining: number;
  /** Gives them up. Absent once they are in use. */
  drop: (() => void) | undefined;
}

/**
 * Bounds the memory that connections can tie up. It counts bytes that are really there, since anyone can promise
 * many. Over its limit it drops stalled transfers, then those with most left to do, so some always finish.
 */
export class HeldBytes {
  readonly #limit: number;
  /** Oldest first. */
  readonly #holds = new Set<Hold>();
  #total = 0;

  constructor(limit: number) {
    this.#limit = limit;
  }

  open(remaining: number, drop: () => void): Hold {
    const hold = { since: performance.now(), bytes: 0, remaining, drop };
    this.#holds.add(hold);
    return hold;
  }

  add(hold: Hold, bytes: number): void {
    hold.bytes += bytes;
    this.#total += bytes;
    for (let victim; this.#total > this.#limit && (victim = this.#victim());) {
      this.release(victim);
      victim.drop?.();
    }
  }

  release(hold: Hold): void {
    if (this.#holds.delete(hold)) this.#total -= hold.bytes;
  }

  #victim(): Hold | undefined {
    const stalledSince = performance.now() - STALLED_MS;
    let victim;
    for (const hold of this.#holds) {
      if (!hold.drop || hold.bytes === 0) continue;
      if (hold.since < stalledSince) return hold;
      if (hold.remaining >= (victim?.remaining ?? 0)) victim = hold;
    }
    return victim;
  }
}
