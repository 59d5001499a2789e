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
    const requestState = randomUUID();
    this.#paused.set(requestState, { call, tool, judged, asked, state: result.requestState });
    return { ...result, requestState };
  }

  /** If `permit` throws, the call stays paused. */
  take(state: Json, asked: string, permit: (tool: string) => void): Run | undefined {
    if (typeof state !== "string") return undefined;
    const paused = this.#paused.get(state);
    if (paused?.asked !== asked) return undefined;
    permit(paused.tool);
    paused.isEnded = true;
    this.#paused.delete(state);
    return paused;
  }

  close(): void {
    this.#paused.clear();
  }
}
