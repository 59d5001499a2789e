import { isIP } from "node:net";
import type { FastifyRequest } from "fastify";
import { LRUCache } from "lru-cache";
import { CounterfoilError, present } from "../errors.js";
import type { Watch } from "../ledger/ledger.js";

/** Checking this many signatures takes a few hundredths of a core. */
const PER_SECOND = 1000;
/** Finding the fault in this much text costs about as much as a signature. */
const BYTES_PER_REFUSAL = 1024;
const BURST_MS = 2000;
/** A source that stops is forgiven within this. */
const LONGEST_DEBT_MS = 10_000;
const SOURCES = 10_000;

/** A proxy's word is taken only if it is an address. */
export function sourceOf({ ip }: FastifyRequest): string {
  return isIP(ip) ? ip : "an unknown address";
}

/**
 * Limits the refusals that each source address may cause. Over its limit, a source's request is given up as soon as
 * most of it is refused. Good entries are never held against it, since an honest gateway may share its address.
 */
export class RefusalLimit {
  /** When each source will have paid for its refusals so far. */
  readonly #paidAt = new LRUCache<string, number>({ max: SOURCES });

  /** For one request. One that starts within the limit is answered in full, so a bad file does get its answers. */
  watch(source: string): Watch {
    const isOver = (this.#paidAt.get(source) ?? 0) > performance.now() + BURST_MS;
    let [seen, refused] = [0, 0];
    return (results, texts) => {
      let [cost, last] = [0, ""];
      for (const [i, result] of results.entries()) {
        const weight = Math.max(1, present(texts[i]).length / BYTES_PER_REFUSAL);
        seen += weight;
        if ("error" in result) [cost, last] = [cost + weight, result.error.message];
      }
      if (cost === 0) return;
      refused += cost;
      const now = performance.now();
      const paidAt = Math.max(this.#paidAt.get(source) ?? 0, now) + (cost * 1000) / PER_SECOND;
      this.#paidAt.set(source, Math.min(paidAt, now + LONGEST_DEBT_MS));
      if (isOver && refused > seen / 2) {
        throw new CounterfoilError(
          "rate_limited",
          `too many entries from ${source} are being refused, so try again shortly; the last: ${last}`,
        );
      }
    };
  }
}
