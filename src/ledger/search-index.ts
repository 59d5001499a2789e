import { readUint64 } from "../crypto/bytes.js";
import { CounterfoilError, present } from "../errors.js";
import {
  boundsTime,
  type Facets,
  type Field,
  FIELDS,
  type Filter,
  isInPeriod,
  termsIn,
} from "../rules/filter.js";
import type { Reads, Write } from "../store/store.js";
import { blockKey, postingsPrefix, TIME_SPANS, TIMES } from "./layout.js";

// The log is indexed in blocks. The commit that completes a block writes its rows, once. Until then the block is in
// memory, and opening a ledger indexes it again. So an index never differs from the entries, and what a query reads
// does not depend on how entries were batched.

export const BLOCK = 1024;
const SPANS = 4;

class Block {
  /** For each field and value, the offsets in this block of the entries that have it. */
  readonly #postings = FIELDS.map((field) => ({ field, values: new Map<string, number[]>() }));
  /** Claimed times, with NaN for none. */
  readonly times: number[] = [];

  add(facets: Facets): void {
    for (const { field, values } of this.#postings) {
      const value = facets[field];
      if (value === undefined) continue;
      const offsets = values.get(value);
      if (offsets) offsets.push(this.times.length);
      else values.set(value, [this.times.length]);
    }
    this.times.push(facets.time ?? NaN);
  }

  offsetsOf(field: Field, value: string): readonly number[] {
    return this.#postings[FIELDS.indexOf(field)]?.values.get(value) ?? [];
  }

  writes(number: number): Write[] {
    const writes = [
      { key: blockKey(TIMES, number), value: bytesOf(new Float64Array(this.times)) },
      {
        key: blockKey(TIME_SPANS, number),
        value: bytesOf(spansOf(this.times)),
      },
    ];
    for (const { field, values } of this.#postings) {
      for (const [value, offsets] of values)
        writes.push({
          key: blockKey(postingsPrefix(field, value), number),
          value: bytesOf(new Uint16Array(offsets)),
        });
    }
    return writes;
  }
}

/**
 * The first and last time of a few spans that together hold all the times. They part at the widest gaps, so that a
 * clock which is years off does not make its block a candidate for every period in between.
 */
function spansOf(times: readonly number[]): Float64Array {
  const sorted = new Float64Array(times.filter((time) => !Number.isNaN(time))).sort();
  const gaps = Array.from(sorted.subarray(1), (after, i) => [present(sorted[i]), after] as const);
  const widest = gaps.sort(([a, b], [c, d]) => d - c - (b - a)).slice(0, SPANS - 1);
  return Float64Array.of(...sorted.subarray(0, 1), ...widest.flat(), ...sorted.subarray(-1)).sort();
}

/** Sorted. */
type Offsets = readonly number[] | Uint16Array;

/** The offsets that are still in the running, by block number. */
type Candidates = Map<number, Offsets>;

const EVERY_OFFSET = Array.from({ length: BLOCK }, (_, i) => i);

export class SearchIndex {
  /** By number: the unfinished block, and finished ones that the store does not have yet. */
  readonly #held = new Map<number, Block>();

  /** Entries come in order, from the start of a block. */
  add(index: number, facets: Facets): void {
    const number = Math.floor(index / BLOCK);
    if (index % BLOCK === 0) this.#held.set(number, new Block());
    present(this.#held.get(number)).add(facets);
  }

  unsaved(): Write[] {
    return [...this.#held].flatMap(([number, block]) =>
      block.times.length === BLOCK ? block.writes(number) : [],
    );
  }

  /** The store now has all that `unsaved` gave. */
  markSaved(): void {
    for (const [number, { times }] of this.#held) if (times.length === BLOCK) this.#held.delete(number);
  }

  /** The matching entries from index `from` up to `to`, in order. It reads a few rows for each block between them. */
  async find(store: Reads, filter: Filter, from: number, to: number): Promise<number[]> {
    const { first, held, end } = this.#between(from, to);
    const inMemory = held.map(([number, block]) => [number, findInBlock(block, filter)] as const);
    const stored = await findStored(store, filter, first, end);

    const indexes = [];
    for (const [number, offsets] of [...stored, ...inMemory]) {
      for (const offset of offsets) {
        const index = number * BLOCK + offset;
        if (index >= from && index < to) indexes.push(index);
      }
    }
    return indexes;
  }

  /** Each block between two indexes that may hold a time in the period: its times, and who has each of these decisions. */
  async timesOf(store: Reads, period: Filter, decisions: readonly string[], from: number, to: number) {
    const { first, held, end } = this.#between(from, to);
    const inMemory = held.map(([number, block]) => ({
      times: block.times.slice(0, to - number * BLOCK),
      decided: decisions.map((decision) => [...block.offsetsOf("decision", decision)]),
    }));
    const all = Array.from({ length: end - first }, (_, i) => first + i);
    const spans = await store.get(all.map((number) => blockKey(TIME_SPANS, number)));
    const numbers = all.filter((_, i) => overlaps(spans[i], period));
    const [times = [], ...postings] = await Promise.all(
      [TIMES, ...decisions.map((decision) => postingsPrefix("decision", decision))].map((prefix) =>
        store.get(numbers.map((number) => blockKey(prefix, number))),
      ),
    );
    const stored = numbers.map((number, i) => ({
      times: decodeTimes(times[i]).subarray(0, to - number * BLOCK),
      decided: postings.map((rows) => decodeOffsets(rows[i] ?? new Uint8Array())),
    }));
    return [...stored, ...inMemory];
  }

  /**
   * The blocks from `first` up to `end` are in the store, and the rest are `held`.
   * Call it before any wait, since a commit may move a block to the store meanwhile.
   */
  #between(from: number, to: number) {
    const [first, last] = [Math.floor(from / BLOCK), Math.ceil(to / BLOCK)];
    const held = [...this.#held].filter(([number]) => number >= first && number < last);
    return { first, held, end: held[0]?.[0] ?? last };
  }
}

function findInBlock(block: Block, filter: Filter): readonly number[] {
  const { times } = block;
  const lists = termsIn(filter).map(([field, value]) => block.offsetsOf(field, value));
  const offsets = lists.reduce(intersection, EVERY_OFFSET.slice(0, times.length));
  return boundsTime(filter) ? inPeriod(offsets, times, filter) : offsets;
}

/** The first term, as a rule the rarest, is scanned for. Everything else is read only for the blocks that have it. */
async function findStored(store: Reads, filter: Filter, first: number, end: number): Promise<Candidates> {
  const candidates: Candidates = new Map();
  if (first >= end) return candidates;
  const [lead, ...others] = termsIn(filter).map(([field, value]) => postingsPrefix(field, value));
  if (lead) {
    const rows = await store.scan({
      from: blockKey(lead, first),
      to: blockKey(lead, end),
      limit: end - first,
    });
    for (const [key, value] of rows) candidates.set(readUint64(key, lead.length), decodeOffsets(value));
  } else {
    for (let number = first; number < end; number++) candidates.set(number, EVERY_OFFSET);
  }

  async function narrow(prefix: Uint8Array, keep: (offsets: Offsets, row?: Uint8Array) => Offsets) {
    if (candidates.size === 0) return;
    const rows = await store.get([...candidates.keys()].map((number) => blockKey(prefix, number)));
    for (const [i, [number, offsets]] of [...candidates].entries()) {
      const kept = keep(offsets, rows[i]);
      if (kept.length > 0) candidates.set(number, kept);
      else candidates.delete(number);
    }
  }
  if (boundsTime(filter)) await narrow(TIME_SPANS, (offsets, row) => (overlaps(row, filter) ? offsets : []));
  for (const prefix of others)
    await narrow(prefix, (offsets, row) => (row ? intersection(offsets, decodeOffsets(row)) : []));
  if (boundsTime(filter)) await narrow(TIMES, (offsets, row) => inPeriod(offsets, decodeTimes(row), filter));
  return candidates;
}

function overlaps(spans: Uint8Array | undefined, { since = -Infinity, until = Infinity }: Filter): boolean {
  return decodeTimes(spans).some(
    (start, i, bounds) => i % 2 === 0 && start < until && (bounds[i + 1] ?? NaN) >= since,
  );
}

function intersection(a: Offsets, b: Offsets): number[] {
  const both = [];
  for (let i = 0, j = 0; i < a.length && j < b.length;) {
    const [x, y] = [a[i] ?? 0, b[j] ?? 0];
    if (x === y) both.push(x);
    if (x <= y) i++;
    if (y <= x) j++;
  }
  return both;
}

function inPeriod(offsets: Offsets, times: ArrayLike<number>, filter: Filter): number[] {
  const kept = [];
  for (const offset of offsets) if (isInPeriod(times[offset] ?? NaN, filter)) kept.push(offset);
  return kept;
}

// Rows are typed arrays, in the machine's byte order.

function bytesOf({ buffer }: Uint16Array | Float64Array): Uint8Array {
  return new Uint8Array(buffer);
}

/** A copy, since a row need not be aligned. */
function bufferOf(row: Uint8Array): ArrayBuffer {
  return new Uint8Array(row).buffer;
}

function decodeOffsets(row: Uint8Array): Offsets {
  return new Uint16Array(bufferOf(row));
}

function decodeTimes(row: Uint8Array | undefined): Float64Array {
  if (!row) throw new CounterfoilError("damaged", "a row of the time index is missing");
  return new Float64Array(bufferOf(row));
}
