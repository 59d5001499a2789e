import type { Authorization, Call, Outcome, Release } from "../client/gateway-api.js";
import { CounterfoilError, failureOf, messageOf } from "../errors.js";
import { callOf, recordable } from "./bounded.js";

export interface WaitOptions {
  /** How long to wait for an approver's answer. The default is not at all. */
  waitMs?: number | undefined;
  signal?: AbortSignal | undefined;
}

export interface RunOptions
  extends WaitOptions, Pick<Call, "conversation" | "subject" | "context" | "cwd" | "request"> {}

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

export type Tool<Args, Result> = (
  args: Args,
  call: { signal: AbortSignal | undefined; cwd: string },
) => Result | Promise<Result>;

/** The two steps, which `Gate` has. */
export interface Steps {
  authorize(call: Call, options?: WaitOptions): Promise<Authorization>;
  report(call: string, outcome: Outcome): Promise<Release>;
}

export function guard<Args extends object, Result>(
  gate: Steps,
  tool: string,
  run: Tool<Args, Result>,
  settings: GuardOptions<Args, Result>,
): Guarded<Args, Result> {
  async function attempt(given: Call, options: RunOptions): Promise<Result> {
    const {
      conversation,
      subject,
      context,
      request,
      cwd = process.cwd(),
      signal,
      waitMs = settings.waitMs,
    } = options;
    const tripped =
      given.tripped ?? (given.args && (await firstTripped(settings.guardrails, given.args as Args)));
    const call = {
      tool,
      ...given,
      tripped,
      conversation,
      subject,
      context,
      request,
      cwd: given.args ? cwd : options.cwd,
    };
    const answer = await gate.authorize(call, { waitMs, signal });
    if (answer.decision !== "allow")
      throw new CallRefused({ ...answer, decision: answer.decision === "ask" ? "ask" : "deny" });

    const { call: id, resumed } = answer;
    const args = (resumed?.args ?? given.args) as Args;
    // Stored arguments can be seen only now, and things change while an approver thinks.
    const stopped = answer.request !== undefined ? await firstTripped(settings.guardrails, args) : undefined;
    if (stopped) await release(id, { outcome: "cancelled", tripped: stopped }, "deny");
    let result;
    try {
      signal?.throwIfAborted();
      result = await run(args, { signal, cwd: resumed?.cwd ?? cwd });
    } catch (error) {
      const outcome = signal?.aborted ? "cancelled" : "error";
      await release(id, { outcome, ...recordable({ error: messageOf(error).toWellFormed() }) });
      throw error;
    }
    await release(id, {
      outcome: "success",
      ...recordable(result ?? null),
      tripped: await firstTripped(settings.resultGuardrails, result),
    });
    return result;
  }

  async function release(
    call: string,
    outcome: Outcome,
    decision: "withheld" | "deny" = "withheld",
  ): Promise<void> {
    const { receipt, withheld } = await gate.report(call, outcome).catch((cause: unknown) => {
      const { code, message } = failureOf(cause);
      throw new CounterfoilError(
        code,
        `the tool ran, but its outcome may not be recorded, so its result is withheld: ${message}`,
        { cause },
      );
    });
    if (withheld) throw new CallRefused({ decision, receipt, ...withheld });
  }

  const guarded = (args: Args = {} as Args, options: RunOptions = {}) => attempt(callOf(tool, args), options);
  const resume: Guarded<Args, Result>["resume"] = (request, options) => attempt({}, { ...options, request });
  return Object.assign(guarded, { resume });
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
