import type { Checkpoint } from "../checkpoint/checkpoint.js";
import { CounterfoilError, present } from "../errors.js";
import { APPROVAL } from "../receipt/claims.js";
import { readEntry } from "../receipt/entry.js";
import { HASH_PATTERN } from "../receipt/shape.js";
import type { Tenure } from "../rules/keys.js";
import type { Registry } from "../rules/registry.js";
import { InclusionReply, NeighboursReply } from "./api.js";
import { listOf } from "./lists.js";
import { type Found, type Query, Searcher } from "./search.js";
import type { Transport } from "./transport.js";

/** Of each kind of entry in one call. An honest gateway writes one or two. */
const PER_KIND = 10;

/** A log at one checkpoint. Each entry that it gives is proved to be there, but nothing proves that one is absent. */
export class Snapshot {
  readonly checkpoint: Checkpoint;
  readonly #transport: Transport;
  readonly #registry: Registry;

  constructor(transport: Transport, checkpoint: Checkpoint, registry: Registry) {
    this.#transport = transport;
    this.checkpoint = checkpoint;
    this.#registry = registry;
  }

  /** Who could sign what, from which entry to which. */
  tenures(): Tenure[] {
    return this.#registry.keys.tenures();
  }

  search(query: Query = {}): AsyncGenerator<Found> {
    return new Searcher(this.#transport, this.checkpoint, query).found(this.#registry);
  }

  /** By index or `receipt_hash`. */
  async entry(reference: number | string): Promise<Found | undefined> {
    const index = typeof reference === "number" ? reference : await this.#indexOf(reference);
    if (index === undefined || index >= this.checkpoint.size) return undefined;
    const [found] = await listOf(
      new Searcher(this.#transport, this.checkpoint, {}).at([index], this.#registry),
    );
    if (typeof reference === "number" || present(found).receiptHash === reference) return found;
    throw new CounterfoilError(
      "bad_proof",
      `the ledger gave entry ${index} for a hash that it does not have`,
    );
  }

  /** The entry that it links to, and the first of its signer's that links to it. */
  async neighbours(found: Found): Promise<Record<"previous" | "next", Found | undefined>> {
    const path = `v1/entries/${found.index}/neighbours`;
    const claimed = await this.#transport.json(NeighboursReply, { path, withToken: true });
    const [previous, next] = await Promise.all(
      [claimed.previous, claimed.next].map((index) => this.entry(index ?? Infinity)),
    );
    if ((previous && linkOf(found) !== previous.receiptHash) || (next && linkOf(next) !== found.receiptHash))
      throw new CounterfoilError(
        "bad_proof",
        `the ledger gave a neighbour of entry ${found.index} that is none`,
      );
    return { previous, next };
  }

  /** The entries of its call, itself among them, in log order: any question and its answer, the decision, the outcome. */
  async callOf(found: Found): Promise<Found[]> {
    const cited = (hash: string | undefined) => (hash === undefined ? undefined : this.entry(hash));
    const where = async (query: Query) =>
      Object.values(query).includes(undefined)
        ? []
        : listOf(this.search({ ...query, order: "oldest", limit: PER_KIND }));

    const decision = (await cited(found.facets.cites)) ?? found;
    const used = await cited(found.facets.approval ?? decision.facets.approval);
    // Any gateway can repeat a digest, and where digests are not salted, other calls have the same.
    const { action, agent, conversation } = (used ?? decision).facets;
    const same = { action, agent, ...(conversation !== undefined && { conversation }) };
    const approvals = used ? [used] : await where({ ...same, type: APPROVAL });
    const others = await Promise.all([
      where({ ...same, decision: "ask" }),
      where({ ...same, decision: "deny" }),
      where({ cites: decision.receiptHash }),
      ...approvals.map(({ receiptHash }) => where({ approval: receiptHash })),
    ]);
    const all = [found, decision, ...approvals, ...others.flat()];
    return [...new Map(all.map((each) => [each.index, each])).values()].sort((a, b) => a.index - b.index);
  }

  async #indexOf(hash: string): Promise<number | undefined> {
    if (!HASH_PATTERN.test(hash)) return undefined;
    const path = `v1/proofs/inclusion?hash=${hash}&tree_size=${this.checkpoint.size}`;
    try {
      return (await this.#transport.json(InclusionReply, { path })).index;
    } catch (error) {
      if (error instanceof CounterfoilError && error.code === "not_found") return undefined;
      throw error;
    }
  }
}

/** The hash of the entry before it in its chain. */
export function linkOf({ receipt }: Found): string | undefined {
  const { link, control } = readEntry(receipt).claims;
  return link?.previous ?? control?.previous_receipt_hash ?? undefined;
}
