import { LRUCache } from "lru-cache";
import type { Outcome } from "../../client/gateway-api.js";
import { messageOf } from "../../errors.js";
import { recordable } from "../../gateway/bounded.js";
import type { Gate } from "../../gateway/gate.js";
import type { Response } from "./messages.js";
import { failure, type Refusal } from "./refusals.js";

const MAX_UNFINISHED = 1000;
const MAX_UNFINISHED_BYTES = 64 << 20;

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

  unanswered(call: string, outcome: "cancelled" | "unknown"): void {
    void this.#report(call, { outcome });
  }

  /** For calls that wait on their client. One that is pushed out, expires or is cleared ends as unknown. */
  table<Entry extends { call: string; isEnded?: boolean }>(ttl: number): LRUCache<string, Entry> {
    return new LRUCache<string, Entry>({
      max: MAX_UNFINISHED,
      maxSize: MAX_UNFINISHED_BYTES,
      sizeCalculation: (entry, key) => key.length + JSON.stringify(entry).length,
      ttl,
      ttlAutopurge: true,
      dispose: ({ call, isEnded }) => {
        if (!isEnded) this.unanswered(call, "unknown");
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
