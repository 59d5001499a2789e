import { setTimeout as sleep } from "node:timers/promises";
import { CounterfoilError } from "../errors.js";
import { TILE_WIDTH } from "../merkle/tile.js";
import { hashOf } from "../receipt/json.js";
import { indexesOf } from "./facts.js";
import type { Log } from "./log.js";

/** Each walk rests this many times as long as it has worked. */
const REST = 100;
/** A step that waited behind a flood of requests says little about its own cost. */
const LONGEST_REST_MS = 2000;

export interface ScrubParts {
  /** Between passes, and before the first. */
  pauseMs: number;
  signal: AbortSignal;
  onError: (error: unknown) => void;
}

/** One walk over the stored log, again and again at low priority, to find damage before anyone needs what it hit. */
export class Scrub {
  /** When the last whole pass ended, in Unix seconds. 0 before the first. */
  passedAt = 0;
  /** Resolves after the signal. */
  readonly ended: Promise<void>;

  constructor(steps: () => AsyncIterable<void>, parts: ScrubParts) {
    this.ended = this.#run(steps, parts);
  }

  async #run(steps: () => AsyncIterable<void>, { pauseMs, signal, onError }: ScrubParts): Promise<void> {
    const rest = (milliseconds: number) => sleep(milliseconds, undefined, { signal, ref: false });
    for (;;) {
      try {
        await rest(pauseMs);
        const walk = steps()[Symbol.asyncIterator]();
        for (let start = performance.now(); !(await walk.next()).done; start = performance.now())
          await rest(Math.min((performance.now() - start) * REST, LONGEST_REST_MS, pauseMs));
        this.passedAt = Math.floor(Date.now() / 1000);
      } catch (error) {
        if (signal.aborted) return;
        onError(error);
      }
    }
  }
}

/** Checks each entry, and the tiles above it, against the signed tree, and that the hash index finds each entry. */
export async function* walkEntries(log: Log): AsyncGenerator<void> {
  const { size } = log.head;
  for (let from = 0; from < size; from += TILE_WIDTH) {
    const entries = await log.entries(from, Math.min(from + TILE_WIDTH, size));
    const found = await indexesOf(
      log.indexes,
      entries.map(({ leaf }) => hashOf(leaf)),
    );
    const lost = entries.find((_, i) => found[i] === undefined);
    if (lost) throw new CounterfoilError("damaged", `the hash index has lost entry ${lost.index}`);
    yield;
  }
}
