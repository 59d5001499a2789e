import { LRUCache } from "lru-cache";
import type { Authorization, Call, Outcome, Release } from "../../client/gateway-api.js";
import type { Gate, WaitOptions } from "../../gateway/gate.js";
import { digest } from "../../receipt/json.js";
import type { Steps } from "./events.js";
import { recordableCall, recordableOutcome } from "./recordable.js";

/** A call that the host drops gets no further event. To forget one costs at worst a second approval. */
export const REMEMBERED = { max: 10_000 };

interface Started extends Pick<Call, "conversation" | "cwd"> {
  /** The call's identity, if it runs under a signed approval. */
  approved: string | undefined;
}

/** What `canUseTool` must know of PreToolUse: the host tells it neither the session, the folder, nor what was decided. */
export class Calls {
  readonly #gate: Gate;
  readonly #onAsk: ((request: string) => void) | undefined;
  readonly #started = new LRUCache<string, Started>(REMEMBERED);

  constructor(gate: Gate, onAsk?: (request: string) => void) {
    this.#gate = gate;
    this.#onAsk = onAsk;
  }

  /** After `signal`, nothing is allowed. An outcome is recorded all the same. */
  until(signal: AbortSignal): Steps {
    return {
      authorize: (call, options) => this.#authorize(call, { ...options, signal }),
      report: (id, outcome) => this.#report(id, outcome),
    };
  }

  /** Resolves to the refusal, or to nothing once this very call has a signed approval. */
  async escalate(asked: Call & { id: string }, options: WaitOptions): Promise<Authorization | undefined> {
    const started = this.#started.get(asked.id);
    const call = recordableCall({
      ...asked,
      conversation: started?.conversation,
      cwd: started?.cwd,
      mode: "escalate",
    });
    if (started?.approved === identityOf(call)) return undefined;
    if (started) await this.#report(asked.id, { outcome: "cancelled" });
    const decided = await this.#authorize(call, options);
    return decided.decision === "allow" ? undefined : decided;
  }

  async #authorize(given: Call, options: WaitOptions): Promise<Authorization> {
    const call = recordableCall(given);
    const decided = await this.#gate.authorize(call, {
      ...options,
      onAsk: ({ request }) => this.#onAsk?.(request),
    });
    if (decided.decision !== "allow") return decided;
    const { conversation, cwd } = call;
    this.#started.set(decided.call, { conversation, cwd, approved: decided.request && identityOf(call) });
    return decided;
  }

  #report(id: string, outcome: Outcome): Promise<Release> {
    this.#started.delete(id);
    return this.#gate.report(id, recordableOutcome(outcome));
  }
}

function identityOf({ tool, args, conversation, cwd }: Call): string {
  return digest({ tool, args, conversation, cwd });
}
