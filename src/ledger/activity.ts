import { type Activity, DECISIONS } from "../client/api.js";
import type { Log } from "./log.js";
import { BLOCK } from "./search-index.js";

/** Counted in one go, on the thread that appends need too. */
const WINDOW = 64 * BLOCK;

/** How many of the first `size` entries claim a time between each bound and the next. It reads only the index. */
export async function countActivity(log: Log, bounds: readonly number[], size: number): Promise<Activity[]> {
  const counts = bounds.slice(1).map(() => ({ allow: 0, ask: 0, deny: 0, other: 0 }));
  const whole = { since: bounds[0], until: bounds.at(-1) };
  for (let from = 0; from < size; from += WINDOW) {
    const blocks = await log.search.timesOf(
      log.indexes,
      whole,
      DECISIONS,
      from,
      Math.min(from + WINDOW, size),
    );
    for (const { times, decided } of blocks) {
      const kinds = new Array<keyof Activity>(times.length).fill("other");
      for (const [i, decision] of DECISIONS.entries())
        for (const offset of decided[i] ?? []) kinds[offset] = decision;
      for (let offset = 0; offset < times.length; offset++) {
        const period = counts[periodOf(times[offset] ?? NaN, bounds)];
        if (period) period[kinds[offset] ?? "other"]++;
      }
    }
  }
  return counts;
}

/** The place of the last bound at or before `time`. It is -1 if there is none, as for NaN. */
function periodOf(time: number, bounds: readonly number[]): number {
  let [low, high] = [0, bounds.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if ((bounds[middle] ?? NaN) <= time) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}
