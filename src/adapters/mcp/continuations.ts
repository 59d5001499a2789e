import { randomUUID } from "node:crypto";
import type { LRUCache } from "lru-cache";
import type { Json, JsonObject } from "../../receipt/json.js";
import type { Outcomes } from "./outcomes.js";

const LIFETIME_MS = 3_600_000;

/** An allowed call, on its way to the server. */
export interface Run {
  call: string;
  /** The server's name for what was judged. */
  tool: string;
  /** The parameters that were judged, which replace the client's. */
  judged: JsonObject;
  /** The `requestState` that the server gave, if this is not the first round. */
  state?: Json | undefined;
}

interface Paused extends Run {
  key: string;
  /** The digest of what the client asked for, which it must ask for again. */
  asked: string;
  isEnded?: boolean;
}

/**
 * Calls that answered `input_required`. The client is given a random state that is good for one round of the same
 * call, and never the server's own. So a continuation is not a new call, and cannot become another one.
 */
export class Continuations {
  readonly #paused: LRUCache<string, Paused>;

  constructor(outcomes: Outcomes) {
    this.#paused = outcomes.table(LIFETIME_MS);
  }

  /** Returns the result to give the client. */
  pause({ call, tool, judged }: Run, asked: string, result: JsonObject): JsonObject {
    const key = randomUUID();
    this.#paused.set(key, { key, call, tool, judged, asked, state: result.requestState });
    return { ...result, requestState: key };
  }

  find(state: Json, asked: string): Paused | undefined {
    const paused = typeof state === "string" ? this.#paused.get(state) : undefined;
    return paused?.asked === asked ? paused : undefined;
  }

  /** Only one of those who found it gets it. */
  take(paused: Paused): boolean {
    paused.isEnded = true;
    return this.#paused.delete(paused.key);
  }

  close(): void {
    this.#paused.clear();
  }
}
