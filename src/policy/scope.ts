import type { Lookup } from "../client/gateway-api.js";
import { CounterfoilError, failureOf, messageOf, present, quote } from "../errors.js";
import { canonical, type Json, type JsonObject } from "../receipt/json.js";
import type { Clause } from "./clauses.js";
import { composed, type Expression, toValue, type Value, type Variables } from "./expression.js";
import { type Fact, LookupNeeded } from "./facts.js";
import { type Ground, groundOf } from "./ground.js";

export interface Subject {
  agent: string;
  tool: string;
  args: JsonObject;
  conversation?: string | undefined;
  subject?: string | undefined;
  lookups?: readonly Lookup[] | undefined;
  /** Unix milliseconds. */
  now: number;
}

export interface Returned {
  outcome: string;
  result: Json;
}

/** A clause that could not be evaluated. It denies. */
export class Unevaluated extends Error {
  readonly ground: Ground;

  constructor(name: string, detail: string, isPrivate: boolean) {
    super(`${name} could not be evaluated`);
    const privateReason = `${this.message}: ${detail}`;
    this.ground = {
      ...groundOf("policy_error", name, isPrivate ? this.message : privateReason),
      privateReason,
    };
  }
}

/** What the expressions about one call see. A fact is looked up only if one names it, and then once. */
export class Scope {
  readonly #sources: ReadonlyMap<string, Fact>;
  readonly #subject: Subject;
  readonly #returned: Returned | undefined;
  readonly #facts = new Map<string, Value>();
  #variables: Variables | undefined;
  #hasLookedUp = false;

  constructor(sources: ReadonlyMap<string, Fact>, subject: Subject, returned?: Returned) {
    this.#sources = sources;
    this.#subject = subject;
    this.#returned = returned;
  }

  /** What `step` gives, or undefined if the clause's `when` is false. It throws `Unevaluated`. */
  async under<T>({ name, when }: Clause, step: () => T | Promise<T>): Promise<T | undefined> {
    try {
      return !when || (await this.holds(when)) ? await step() : undefined;
    } catch (cause) {
      // An error may quote any value in sight. The agent knows only its own arguments.
      throw new Unevaluated(
        name,
        failureOf(cause).message,
        this.#hasLookedUp || this.#returned !== undefined,
      );
    }
  }

  async evaluate(expression: Expression): Promise<unknown> {
    const variables = (this.#variables ??= this.#gather());
    for (const name of expression.facts) {
      this.#hasLookedUp = true;
      try {
        if (!this.#facts.has(name))
          this.#facts.set(
            name,
            await present(this.#sources.get(name)).lookUp(variables, this.#subject.lookups),
          );
      } catch (cause) {
        if (cause instanceof LookupNeeded) throw cause;
        throw new CounterfoilError("usage", `the fact ${quote(name)} is not to be had: ${messageOf(cause)}`, {
          cause,
        });
      }
    }
    return expression.evaluate(variables);
  }

  async holds(expression: Expression): Promise<boolean> {
    const value = await this.evaluate(expression);
    if (typeof value === "boolean") return value;
    throw new CounterfoilError("usage", "it gives a value that is not true or false");
  }

  #gather(): Variables {
    const { agent, tool, args, conversation = null, subject = null, now } = this.#subject;
    const returned = this.#returned;
    return {
      agent,
      tool,
      args: toValue(args),
      conversation,
      subject,
      now: new Date(now),
      facts: this.#facts,
      ...(returned && {
        outcome: returned.outcome,
        result: toValue(returned.result),
        result_text: composed(textsIn(returned.result).join("\n")),
      }),
    };
  }
}

/** Every name and value, unescaped, so that a pattern finds what a reader would. */
function textsIn(value: Json, texts: string[] = []): string[] {
  if (typeof value !== "object" || value === null)
    texts.push(typeof value === "string" ? value : canonical(value));
  else for (const each of Array.isArray(value) ? value : Object.entries(value)) textsIn(each, texts);
  return texts;
}
