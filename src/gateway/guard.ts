import { inspect } from "node:util";
import * as v from "valibot";
import type { Authorization, Call, Outcome, Release, RequestStatus } from "../client/gateway-api.js";
import { CounterfoilError, failureOf, messageOf } from "../errors.js";
import { Label } from "../receipt/control.js";
import { isObject, type Json } from "../receipt/json.js";
import { boundedJson } from "./bounded.js";

/** Enough to recognise a value by. */
const DESCRIPTION_CHARACTERS = 65_536;

export interface WaitOptions {
  /** How long to wait for an approver's answer. The default is not at all. */
  waitMs?: number | undefined;
  signal?: AbortSignal | undefined;
}

export interface RunOptions extends WaitOptions, Pick<Call, "conversation" | "context" | "cwd" | "request"> {}

/** Returns its reason to refuse, or nothing. One that throws refuses too. */
export type Guardrail<T> = (value: T) => string | undefined | Promise<string | undefined>;

/** Guardrails are by name, and receipts show the name of one that trips. */
export interface GuardOptions<Args, Result> extends Pick<WaitOptions, "waitMs"> {
  guardrails?: Readonly<Record<string, Guardrail<Args>>>;
  resultGuardrails?: Readonly<Record<string, Guardrail<Result>>>;
}

export interface Guarded<Args, Result> {
  (args: Args, options?: RunOptions): Promise<Result>;
  /** Runs an approved request with its stored arguments. */
  resume(request: string, options?: Omit<RunOptions, "request">): Promise<Result>;
}

/** A guarded call did not run, or its result is withheld. The message is fit to show to the model. */
export class CallRefused extends Error {
  override readonly name = "CallRefused";
  /** With "ask", a person has yet to answer `request`. With "withheld", the tool did run. */
  readonly decision: "deny" | "ask" | "withheld";
  readonly code: string;
  readonly rule: string | null;
  readonly reason: string;
  readonly receipt: string;
  readonly request: string | undefined;

  constructor(refusal: Omit<CallRefused, keyof Error | "request"> & { request?: string }) {
    const { decision, reason, request } = refusal;
    const lead = {
      deny: "denied",
      ask: `waiting for approval of request ${request}`,
      withheld: "it ran, and its result is withheld",
    };
    super(`${lead[decision]}: ${reason}`);
    this.decision = decision;
    this.code = refusal.code;
    this.rule = refusal.rule;
    this.reason = reason;
    this.receipt = refusal.receipt;
    this.request = request;
  }
}

/** What an agent can ask of a gateway, in its own process or another. */
export abstract class Gate {
  /** Decides a call, and records the decision. Run the tool only on "allow", and then report. If this throws, do not. */
  abstract authorize(call: Call): Promise<Authorization>;
  /** Records how an allowed call ended. Show the result only if this returns and does not withhold it. */
  abstract report(call: string, outcome: Outcome): Promise<Release>;
  /** Of a request for approval. With `waitMs`, it waits that long for a pending one to change. */
  abstract status(request: string, options?: WaitOptions): Promise<RequestStatus>;

  /** Wraps a tool in both steps. It is given a JSON copy of the arguments: the very value that was judged. */
  guard<Args extends object, Result>(
    tool: string,
    run: (args: Args, call: { signal: AbortSignal | undefined; cwd: string }) => Result | Promise<Result>,
    settings: GuardOptions<Args, Result> = {},
  ): Guarded<Args, Result> {
    const attempt = async (given: Call, options: RunOptions): Promise<Result> => {
      const { conversation, context, cwd = process.cwd(), signal, waitMs = settings.waitMs } = options;
      const authorize = async (request: string | undefined) => {
        signal?.throwIfAborted();
        const tripped =
          given.tripped ?? (given.args && (await firstTripped(settings.guardrails, given.args as Args)));
        return this.authorize({
          tool,
          ...given,
          tripped,
          conversation,
          context,
          request,
          cwd: given.args ? cwd : options.cwd,
        });
      };
      let answer = await authorize(options.request);
      if (answer.decision === "ask" && waitMs) {
        const { status } = await this.status(answer.request, { waitMs, signal });
        if (status !== "pending") answer = await authorize(answer.request);
      }
      if (answer.decision !== "allow") throw new CallRefused(answer);

      const { call: id, resumed } = answer;
      const args = (resumed?.args ?? given.args) as Args;
      // Stored arguments can be seen only now.
      const stopped = resumed && (await firstTripped(settings.guardrails, args));
      if (stopped) await this.#release(id, { outcome: "cancelled", tripped: stopped }, "deny");
      let result;
      try {
        signal?.throwIfAborted();
        result = await run(args, { signal, cwd: resumed?.cwd ?? cwd });
      } catch (error) {
        const outcome = signal?.aborted ? "cancelled" : "error";
        await this.#release(id, { outcome, ...recordable({ error: messageOf(error).toWellFormed() }) });
        throw error;
      }
      const tripped = await firstTripped(settings.resultGuardrails, result);
      await this.#release(id, { outcome: "success", ...recordable(result ?? null), tripped });
      return result;
    };

    async function guarded(args: Args = {} as Args, options: RunOptions = {}): Promise<Result> {
      const { result: copy, opaque } = recordable(args);
      if (!opaque && isObject(copy) && v.is(Label, tool) && tool.isWellFormed())
        return attempt({ args: copy }, options);
      // The model chose both, so this is an attempt like any other, and is recorded.
      const name = v.is(Label, tool) ? tool.toWellFormed() : "unreadable";
      const reason =
        "a call needs a tool's name of 1 to 256 printable characters, and one JSON object of at most 15 MiB";
      return attempt(
        {
          tool: name,
          args: { tool: inspect(tool), args: copy },
          tripped: { guardrail: "well-formed", reason },
        },
        options,
      );
    }
    const resume: Guarded<Args, Result>["resume"] = (request, options) =>
      attempt({}, { ...options, request });
    return Object.assign(guarded, { resume });
  }

  async #release(call: string, outcome: Outcome, decision: "withheld" | "deny" = "withheld"): Promise<void> {
    const { receipt, withheld } = await this.report(call, outcome).catch((cause: unknown) => {
      const { code, message } = failureOf(cause);
      throw new CounterfoilError(
        code,
        `the tool ran, but its outcome may not be recorded, so its result is withheld: ${message}`,
        { cause },
      );
    });
    if (withheld) throw new CallRefused({ decision, receipt, ...withheld });
  }
}

async function firstTripped<T>(
  guardrails: Readonly<Record<string, Guardrail<T>>> = {},
  value: T,
): Promise<Call["tripped"]> {
  for (const [guardrail, check] of Object.entries(guardrails)) {
    const verdict: unknown = await Promise.resolve(value)
      .then(check)
      .catch((error: unknown) => `it failed: ${messageOf(error)}`);
    // Plain JavaScript may well answer true.
    if (verdict)
      return {
        guardrail,
        reason: (typeof verdict === "string" ? verdict : "it tripped").slice(0, 4096).toWellFormed(),
      };
  }
  return undefined;
}

/** A call is recorded whatever it holds: if not as JSON, then in words. */
function recordable(value: unknown): { result: Json; opaque?: true } {
  try {
    return { result: boundedJson(value, "it", true) };
  } catch (error) {
    const words = `${failureOf(error).message}: ${inspect(value, { depth: 8 })}`;
    return { result: words.slice(0, DESCRIPTION_CHARACTERS).toWellFormed(), opaque: true };
  }
}
