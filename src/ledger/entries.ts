import { CounterfoilError, present, within } from "../errors.js";
import { type Entry, readEntry } from "../receipt/entry.js";
import { parseJson } from "../receipt/json.js";
import type { Reads } from "../store/store.js";
import { decodeRun, RUN_LENGTH, runKey } from "./layout.js";

export interface StoredEntry {
  index: number;
  leaf: Uint8Array;
  /** Unix milliseconds. The operator's claim: no hash covers it. */
  loggedAt: number;
}

/** Entries `from` up to but not including `to`, as stored and not yet checked against the tree. */
export async function readStored(store: Reads, from: number, to: number): Promise<StoredEntry[]> {
  return (await scanStored(store, from, to)).map(withTime);
}

/** The same, but a time that is damaged is NaN. */
export async function scanStored(store: Reads, from: number, to: number): Promise<StoredEntry[]> {
  const runs = await store.scan({ from: runKey(from), to: runKey(to + RUN_LENGTH - 1), limit: to - from });
  const entries = runs
    .flatMap(([key, value]) => entriesIn(key, value))
    .filter(({ index }) => index >= from && index < to);
  for (let index = from; index < to; index++) {
    if (entries[index - from]?.index !== index)
      throw new CounterfoilError("damaged", `stored entry ${index} is missing`);
  }
  return entries;
}

/** The same for any indexes, in the order given. */
export async function pickStored(store: Reads, indexes: readonly number[]): Promise<StoredEntry[]> {
  const groupOf = (index: number) => Math.floor(index / RUN_LENGTH);
  // Under load most runs end where they must, so one lookup finds them all. The others need a scan each.
  const keys = [...new Set(indexes.map(groupOf))].map((group) => runKey((group + 1) * RUN_LENGTH - 1));
  const whole = (await store.get(keys)).flatMap((value, i) =>
    value ? entriesIn(present(keys[i]), value) : [],
  );
  const found = new Map(whole.map((entry) => [entry.index, entry]));

  const spans = new Map<number, { from: number; to: number }>();
  for (const index of indexes.filter((each) => !found.has(each)).sort((a, b) => a - b))
    spans.set(groupOf(index), { from: spans.get(groupOf(index))?.from ?? index, to: index + 1 });
  const rest = await Promise.all(Array.from(spans.values(), ({ from, to }) => readStored(store, from, to)));
  for (const entry of rest.flat()) found.set(entry.index, entry);
  return indexes.map((index) => withTime(present(found.get(index))));
}

function withTime(entry: StoredEntry): StoredEntry {
  if (!Number.isNaN(entry.loggedAt)) return entry;
  throw new CounterfoilError("damaged", `the logging time of entry ${entry.index} fails its checksum`);
}

function entriesIn(key: Uint8Array, value: Uint8Array): StoredEntry[] {
  const { first, loggedAt, leaves } = decodeRun(key, value);
  return leaves.map((leaf, i) => ({ index: first + i, leaf, loggedAt }));
}

/** It was admitted once, so a failure now is damage. */
export function parseStored({ index, leaf }: StoredEntry): Entry {
  return within(`stored entry ${index}`, () => readEntry(parseJson(leaf)), "damaged");
}
