import * as v from "valibot";
import { type Admitted, BundleReader, provedReceipt, type ProvedReceipt } from "../audit/bundle.js";
import * as bundle from "../audit/bundle-format.js";
import type { Checkpoint } from "../checkpoint/checkpoint.js";
import type { Trust } from "../checkpoint/trust.js";
import { readUint64 } from "../crypto/bytes.js";
import { randomBytes } from "../crypto/index.js";
import { awaitedLater, CounterfoilError, present, within } from "../errors.js";
import { leafHash } from "../merkle/hash.js";
import { checkInclusion, type Memo } from "../merkle/verify.js";
import { stepOf, verifiedAhead } from "../receipt/ahead.js";
import { type Entry, readEntry } from "../receipt/entry.js";
import { asJson } from "../receipt/json.js";
import { formatTime } from "../receipt/time.js";
import { type Facets, facetsOf, type Filter, matcherOf, termsIn } from "../rules/filter.js";
import { checkSignature, type Registry } from "../rules/registry.js";
import * as api from "./api.js";
import type { Transport } from "./transport.js";

/** RFC 3339 has no later one. */
const LAST_INSTANT = Date.UTC(9999, 11, 31, 23, 59, 59, 999);

/** Times are Unix milliseconds. */
export interface Query extends Filter {
  loggedSince?: number | undefined;
  loggedUntil?: number | undefined;
  /** The default is newest first. */
  order?: "newest" | "oldest" | undefined;
  /** Only those that come after the entry with this index, in that order. */
  after?: number | undefined;
  /** At most this many. The default is all. */
  limit?: number | undefined;
  /** This many, drawn on this machine from all the matches, each as likely as the next. */
  sample?: number | undefined;
}

export interface Found extends ProvedReceipt {
  facets: Facets;
  /** These two are the ledger's word. */
  loggedAt: string | null;
  findings: api.Finding[];
}

export interface BundlePiece {
  text: string;
  /** If the piece is an entry, why it is there. */
  as?: bundle.Reason;
  /** How many entries the bundle has. */
  of: number;
  checkpoint: Checkpoint;
}

type Item = v.InferOutput<typeof api.EntriesReply>["items"][number];

/** Searches the tree of one checkpoint. What it finds is proved to be there and to match, but not to be all. */
export class Searcher {
  readonly #transport: Transport;
  readonly #checkpoint: Checkpoint;
  readonly #query: Query;
  readonly #matches: ReturnType<typeof matcherOf>;

  constructor(transport: Transport, checkpoint: Checkpoint, query: Query) {
    for (const count of [query.limit, query.sample]) {
      if (count !== undefined && !(Number.isSafeInteger(count) && count > 0))
        throw new CounterfoilError("usage", "a limit or a sample is a whole number, 1 or more");
    }
    this.#transport = transport;
    this.#checkpoint = checkpoint;
    this.#query = query;
    this.#matches = matcherOf(query);
  }

  /** The index of the newest match. It is the ledger's word. */
  async newest(): Promise<number | undefined> {
    for await (const [index] of this.#pages(1, this.#query.order === "oldest" ? {} : this.#query))
      if (index !== undefined) return index;
    return undefined;
  }

  async *found(registry: Registry): AsyncGenerator<Found> {
    for await (const indexes of this.#selection()) yield* this.at(indexes, registry);
  }

  async *at(indexes: readonly number[], registry: Registry): AsyncGenerator<Found> {
    const memo: Memo = [];
    const admit = (entry: Entry, { index, proof }: Item): Admitted => {
      checkInclusion(leafHash(entry.leaf), index, proof, this.#checkpoint, memo);
      // Genesis registers its own key.
      const signer = registry.authorize(checkSignature(entry, registry.keys), index || 1);
      return { index, entry, proof, signer };
    };
    for await (const { admitted, item } of this.#admitted(indexes, registry, admit)) {
      const { logged_at: loggedAt, findings } = item;
      yield { ...provedReceipt(admitted), facets: this.#confirm(admitted), loggedAt, findings };
    }
  }

  /** The text of one bundle, verified as it comes. Only indexes and the rules' state are held, never the receipts. */
  async *evidence(trust: Trust): AsyncGenerator<BundlePiece> {
    const subjects = [];
    const support = { control: new Set<number>(), cited: new Set<number>() };
    for await (const indexes of this.#selection()) {
      for await (const { control, cited } of this.#byIndex(api.SupportReply, "v1/support", indexes)) {
        for (const index of control) support.control.add(index);
        for (const index of cited) support.cited.add(index);
      }
      for (const index of indexes) subjects.push(index);
    }
    if (subjects.length === 0) throw new CounterfoilError("not_found", "no entry matches");

    const { note } = this.#checkpoint;
    const plan = bundle.bundlePlan(subjects, support);
    const reader = new BundleReader(bundle.bundleHeader(note), trust);
    const whole = { of: plan.length, checkpoint: this.#checkpoint };
    yield { text: bundle.bundleStart(note), ...whole };
    const reasons = new Map(plan.map(({ index, as }) => [index, as]));
    const admit = (entry: Entry, { index, proof }: Item) =>
      reader.add(index, entry, proof, present(reasons.get(index)));
    for await (const { admitted } of this.#admitted([...reasons.keys()], reader.registry, admit)) {
      const { index, proof } = admitted;
      const as = present(reasons.get(index));
      if (as === "receipt") this.#confirm(admitted);
      const line = bundle.bundleLine({ index, as, proof, leaf: admitted.entry.leaf });
      yield { text: bundle.SEPARATOR + line, as, ...whole };
    }
    yield { text: bundle.BUNDLE_END, ...whole };
  }

  #confirm({ index, entry, signer }: Admitted): Facets {
    const facets = facetsOf({ hash: entry.hash, claims: entry.claims, signer });
    if (this.#matches(facets)) return facets;
    throw new CounterfoilError("bad_proof", `the ledger answered with entry ${index}, which does not match`);
  }

  async *#selection(): AsyncGenerator<number[]> {
    const { sample, limit = Infinity, order } = this.#query;
    if (sample === undefined) {
      yield* this.#pages(limit);
      return;
    }
    const drawn: number[] = [];
    let seen = 0;
    for await (const indexes of this.#pages(Infinity)) {
      const random = randomBytes(indexes.length * 6);
      for (const [i, index] of indexes.entries()) {
        // Reservoir sampling, from 48 random bits.
        const slot = seen++ < sample ? drawn.length : readUint64(random.subarray(i * 6, i * 6 + 6)) % seen;
        if (slot < sample) drawn[slot] = index;
      }
    }
    yield drawn.sort((a, b) => (order === "oldest" ? a - b : b - a)).slice(0, limit);
  }

  async *#pages(limit: number, { order = "newest", after }: Query = this.#query): AsyncGenerator<number[]> {
    const { since, until, loggedSince, loggedUntil } = this.#query;
    const { size } = this.#checkpoint;
    const params = new URLSearchParams([
      ...termsIn(this.#query),
      ["order", order],
      ["tree_size", String(size)],
    ]);
    for (const [name, time] of Object.entries({
      since,
      until,
      logged_since: loggedSince,
      logged_until: loggedUntil,
    }))
      if (time !== undefined) params.set(name, formatTime(Math.min(time, LAST_INSTANT)));

    let last = order === "newest" ? size : -1;
    if (after !== undefined) {
      last = after;
      params.set("cursor", api.cursorAt(order, order === "newest" ? after : after + 1));
    }
    for (let wanted = limit; wanted > 0;) {
      const asked = Math.min(wanted, api.MAX_MATCHES);
      params.set("limit", String(asked));
      const path = `v1/matches?${params.toString()}`;
      const { indexes, next } = await this.#transport.json(api.MatchesReply, { path, withToken: true });
      for (const index of indexes) {
        if (indexes.length > asked || (order === "newest" ? index >= last : index <= last))
          throw new CounterfoilError(
            "bad_reply",
            "the ledger's matches are too many, repeated or out of order",
          );
        last = index;
      }
      yield indexes;
      if (next === null) return;
      if (next === params.get("cursor"))
        throw new CounterfoilError("bad_reply", "the ledger's cursor does not move");
      wanted -= indexes.length;
      params.set("cursor", next);
    }
  }

  async *#admitted(
    indexes: readonly number[],
    { keys }: Registry,
    admit: (entry: Entry, item: Item) => Admitted,
  ) {
    const pages = this.#items(indexes);
    const stepFor = (item: Item) =>
      stepOf(
        () => ({ entry: readEntry(asJson(item.receipt)) }),
        ({ entry }) => admit(entry, item),
      );
    async function* batches() {
      for await (const items of pages) yield items.map((item) => ({ item, ...stepFor(item) }));
    }
    for await (const steps of verifiedAhead(batches(), (id) => keys.withId(id)[0]))
      for (const { item, judge } of steps) yield { item, admitted: within(`entry ${item.index}`, judge) };
  }

  async *#items(indexes: readonly number[]): AsyncGenerator<Item[]> {
    let next = 0;
    for await (const { items } of this.#byIndex(api.EntriesReply, "v1/entries", indexes)) {
      if (items.some(({ index }) => index !== indexes[next++]))
        throw new CounterfoilError("bad_reply", "the ledger answered with other entries than were asked for");
      yield items;
    }
    if (next < indexes.length)
      throw new CounterfoilError("bad_reply", `the ledger left out entry ${indexes[next]}`);
  }

  /** The ledger works on the next request while this one's reply is checked. */
  async *#byIndex<S extends v.GenericSchema>(schema: S, route: string, indexes: readonly number[]) {
    let pending: Promise<v.InferOutput<S>> | undefined;
    for (let at = 0; at < indexes.length; at += api.MAX_LISTED) {
      const path = `${route}?index=${indexes.slice(at, at + api.MAX_LISTED).join()}&tree_size=${this.#checkpoint.size}`;
      const earlier = pending;
      pending = awaitedLater(this.#transport.json(schema, { path, withToken: true }));
      if (earlier) yield await earlier;
    }
    if (pending) yield await pending;
  }
}
