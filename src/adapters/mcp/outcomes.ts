import { LRUCache } from "lru-cache";
import type { Outcome } from "../../client/gateway-api.js";
import { messageOf } from "../../errors.js";
import { recordable } from "../../gateway/bounded.js";
import type { Gate } from "../../gateway/gate.js";
import type { Response } from "./messages.js";
import { failure, type Refusal } from "./refusals.js";

const MAX_UNFINISHED = 1000;
const MAX_UNFINISHED_BYTES = 64 << 20;

type Unanswered = "cancelled" | "error" | "unknown";

/** A call that waits on its client. */
export interface Unfinished {
  call: string;
  isEnded?: boolean;
  /** The server said so, and its error may still be fetched. */
  hasFailed?: boolean;
}

export type Ending = Pick<Response, "result" | "error">;

/** Tells the gateway how allowed calls end. */
export class Outcomes {
  readonly #gate: Gate;
  readonly #onError: (error: unknown) => void;
  readonly #sending = new Set<Promise<unknown>>();

  constructor(gate: Gate, onError: (error: unknown) => void) {
    this.#gate = gate;
    this.#onError = onError;
  }

  /** Resolves with nothing if the client may see the ending. It never rejects. */
  answered(call: string, { result, error }: Ending): Promise<Refusal | undefined> {
    const outcome = result && !result.isError ? "success" : "error";
    return this.#report(call, { outcome, ...recordable(result ?? { error }) });
  }

  unanswered(call: string, outcome: Unanswered): void {
    void this.#report(call, { outcome });
  }

  /** An entry that is pushed out, expires or is cleared ends with what is known of it. */
  table<Entry extends Unfinished>(ttl: number): LRUCache<string, Entry> {
    return new LRUCache<string, Entry>({
      max: MAX_UNFINISHED,
      maxSize: MAX_UNFINISHED_BYTES,
      sizeCalculation: (entry, key) => key.length + JSON.stringify(entry).length,
      ttl,
      ttlAutopurge: true,
      dispose: ({ call, isEnded, hasFailed }) => {
        if (!isEnded) this.unanswered(call, hasFailed ? "error" : "unknown");
      },
    });
  }

  async flush(): Promise<void> {
    await Promise.all(this.#sending);
  }

  async #report(call: string, outcome: Outcome): Promise<Refusal | undefined> {
    const sending = this.#gate.report(call, outcome).then(
      ({ withheld, receipt }) =>
        withheld && {
          text: `it ran, and its result is withheld: ${withheld.reason}`,
          details: { decision: "withheld", code: withheld.code, receipt },
        },
      (error: unknown) => {
        this.#onError(error);
        return failure(
          `it ran, but its outcome may not be recorded, so its result is withheld: ${messageOf(error)}`,
        );
      },
    );
    this.#sending.add(sending);
    return sending.finally(() => this.#sending.delete(sending));
  }
}
