import { UNKNOWN_TIME } from "../client/api.js";
import type { Filter } from "../rules/filter.js";
import { readStored } from "./entries.js";
import type { Log } from "./log.js";
import { BLOCK } from "./search-index.js";

export interface Search extends Filter {
  /** Logging times, bounded as claimed times are. */
  loggedSince?: number | undefined;
  loggedUntil?: number | undefined;
  order: "newest" | "oldest";
  /** Where the last page stopped: a place between two entries, so appends cannot move it. */
  after?: number | undefined;
  limit: number;
}

export interface Matches {
  indexes: number[];
  /** Absent once the whole log has been searched. */
  next: number | undefined;
}

/** Small at first, for a query that the nearest entries satisfy. */
const FIRST_WINDOW = 4 * BLOCK;
const LARGEST_WINDOW = 128 * BLOCK;
/** How much of the log one page searches. A page that finds too little there ends early, with a cursor. */
const ENTRIES_PER_PAGE = 4096 * BLOCK;

/** One page of a search among the first `size` entries. */
export async function findMatches(log: Log, search: Search, size: number): Promise<Matches> {
  const { loggedSince, loggedUntil, after, limit } = search;
  const isBackwards = search.order === "newest";
  let [from, to] = isBackwards ? [0, Math.min(after ?? size, size)] : [after ?? 0, size];
  // An unknown time is in no period.
  if ((loggedSince ?? loggedUntil) !== undefined)
    from = await firstLoggedAt(log, Math.max(loggedSince ?? 0, UNKNOWN_TIME + 1), from, to);
  if (loggedUntil !== undefined) to = await firstLoggedAt(log, loggedUntil, from, to);

  let indexes: number[] = [];
  let window = FIRST_WINDOW;
  // One match more than the page holds shows that there is a next page.
  for (let searched = 0; from < to && indexes.length <= limit && searched < ENTRIES_PER_PAGE;) {
    const [start, end] = isBackwards
      ? [Math.max(from, to - window), to]
      : [from, Math.min(to, from + window)];
    const found = await log.search.find(log.indexes, search, start, end);
    indexes = indexes.concat(isBackwards ? found.reverse() : found);
    if (isBackwards) to = start;
    else from = end;
    searched += window;
    window = Math.min(window * 4, LARGEST_WINDOW);
  }
  if (indexes.length > limit) return firstOf(indexes, limit, search);
  return { indexes, next: from < to ? (isBackwards ? to : from) : undefined };
}

/** A page of the first `count` of more than that many indexes. */
export function firstOf(indexes: number[], count: number, { order }: Search): Matches {
  const beyond = indexes[count] ?? 0;
  return { indexes: indexes.slice(0, count), next: order === "newest" ? beyond + 1 : beyond };
}

/** The first index from `low` up to `high` that was logged at or after `time`. Logging times never go back. */
async function firstLoggedAt(log: Log, time: number, low: number, high: number): Promise<number> {
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    const [entry] = await readStored(log.reads, middle, middle + 1);
    if (entry && entry.loggedAt < time) low = middle + 1;
    else high = middle;
  }
  return low;
}
