import { CounterfoilError, within } from "../errors.js";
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
  const runs = await store.scan({ from: runKey(from), to: runKey(to + RUN_LENGTH - 1), limit: to - from });
  const entries = runs
    .map(([key, value]) => decodeRun(key, value))
    .flatMap(({ first, loggedAt, leaves }) => leaves.map((leaf, i) => ({ index: first + i, leaf, loggedAt })))
    .filter(({ index }) => index >= from && index < to);
  for (let index = from; index < to; index++) {
    if (entries[index - from]?.index !== index)
      throw new CounterfoilError("damaged", `stored entry ${index} is missing`);
  }
  return entries;
}

/** It was admitted once, so a failure now is damage. */
export function parseStored({ index, leaf }: StoredEntry): Entry {
  return within(`stored entry ${index}`, () => readEntry(parseJson(leaf)), "damaged");
}
