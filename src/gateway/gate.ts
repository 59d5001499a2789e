import type {
  Answer,
  Authorization,
  Call,
  Lookup,
  Outcome,
  Release,
  RequestStatus,
} from "../client/gateway-api.js";
import { CounterfoilError, messageOf } from "../errors.js";
import type { JsonObject } from "../receipt/json.js";
import { boundedJson } from "./bounded.js";
import { guard, type Guarded, type GuardOptions, type Tool, type WaitOptions } from "./guard.js";

export type { WaitOptions };
export type Asked = Extract<Authorization, { decision: "ask" }>;

/** A fact whose `with` reads the time would ask for ever. */
const MAX_LOOKUPS = 16;

export interface AuthorizeOptions extends WaitOptions {
  /** Told when a wait for an approver begins. */
  onAsk?: ((asked: Asked) => void) | undefined;
  /** Calls a tool that the policy takes a fact from, and returns that fact. */
  lookUp?: ((tool: string, args: JsonObject) => Promise<unknown>) | undefined;
}

/** What an agent can ask of a gateway, in its own process or another. */
export abstract class Gate {
  /** One exchange, as `POST /v1/calls`. Use `authorize`. */
  abstract consult(call: Call): Promise<Answer>;
  /** Records how an allowed call ended. Show the result only if this returns and does not withhold it. */
  abstract report(call: string, outcome: Outcome): Promise<Release>;
  /** Of a request for approval. With `waitMs`, it waits that long for a pending one to change. */
  abstract status(request: string, options?: WaitOptions): Promise<RequestStatus>;
  /** Those of an MCP server's tools that the permission rules deny, whatever the arguments. */
  abstract deniedTools(tools: readonly string[]): Promise<string[]>;

  /** Decides a call, and records the decision. Run the tool only on "allow", and then report. If this throws, do not. */
  async authorize(call: Call, options: AuthorizeOptions = {}): Promise<Authorization> {
    const answer = await this.#decide(call, options);
    if (answer.decision !== "ask" || !options.waitMs) return answer;
    options.onAsk?.(answer);
    const { request } = answer;
    const ended = await this.status(request, options).catch((error: unknown) => {
      if (error instanceof CounterfoilError && error.code === "not_found") return undefined;
      throw error;
    });
    // It was erased. The denial that says so must not store the arguments again.
    if (!ended) return this.#decide({ tool: call.tool, conversation: call.conversation, request }, options);
    return ended.status === "pending" ? answer : this.#decide({ ...call, request }, options);
  }

  /**
   * For a host that pauses before it runs a call: opens the request that the call needs, if it needs one that is not
   * answered yet. It allows nothing. `call.request` is the id to give a new request.
   */
  async prepare(call: Call): Promise<Asked | undefined> {
    const answer = await this.consult({ ...call, mode: "prepare" });
    return answer.decision === "ask" ? answer : undefined;
  }

  /** Wraps a tool in both steps. It is given a JSON copy of the arguments: the very value that was judged. */
  guard<Args extends object, Result>(
    tool: string,
    run: Tool<Args, Result>,
    settings: GuardOptions<Args, Result> = {},
  ): Guarded<Args, Result> {
    return guard(this, tool, run, settings);
  }

  async #decide(call: Call, { signal, lookUp }: AuthorizeOptions): Promise<Authorization> {
    const lookups: Lookup[] = [];
    for (;;) {
      signal?.throwIfAborted();
      const answer = await this.#consultUntil(signal, lookUp ? { ...call, lookups } : call);
      if ("receipt" in answer) return answer;
      if (answer.decision !== "lookup" || !lookUp || lookups.length === MAX_LOOKUPS)
        throw new CounterfoilError("bad_reply", "the gateway did not decide the call");
      const { tool, args } = answer;
      try {
        lookups.push({ tool, args, result: boundedJson(await lookUp(tool, args), "its answer", true) });
      } catch (error) {
        lookups.push({ tool, args, error: messageOf(error).slice(0, 4096).toWellFormed() });
      }
    }
  }

  /** It ends with the signal. A call that is allowed after that never runs, and is recorded as cancelled. */
  #consultUntil(signal: AbortSignal | undefined, call: Call): Promise<Answer> {
    return new Promise((resolve, reject) => {
      const giveUp = () => reject(signal?.reason as Error);
      signal?.addEventListener("abort", giveUp);
      this.consult(call)
        .finally(() => signal?.removeEventListener("abort", giveUp))
        .then(async (answer) => {
          (signal?.aborted ? giveUp : resolve)(answer);
          if (signal?.aborted && "call" in answer) await this.report(answer.call, { outcome: "cancelled" });
        })
        .catch(reject);
    });
  }
}
