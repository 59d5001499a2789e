import { CounterfoilError, failureOf, present, quote } from "../errors.js";
import { type Decision, inspect, type Inspected, Permissions } from "../permissions/index.js";
import { digestOf, type JsonObject, toJson } from "../receipt/json.js";
import { type Clause, type Clauses, compileClauses, type Warn } from "./clauses.js";
import { at, type PolicyDocument, readDocument } from "./document.js";
import { fromValue } from "./expression.js";
import { compileFact, type Fact, type FactFunctions } from "./facts.js";
import { billionths, type Charge } from "./limit.js";
import { type MergedRules, mergeRules } from "./rules.js";
import { type Returned, Scope, type Subject } from "./scope.js";

const REQUEST_LIFETIME_MS = 24 * 3_600_000;

export interface PolicyOptions {
  file: string;
  /** The operator's policy. A local one adds to it, and can lift nothing. */
  managed?: string | undefined;
  functions?: FactFunctions | undefined;
  protectedFolders?: readonly string[];
}

/** Why a call is decided as it is. */
export interface Ground {
  /** These two are logged, so they hold nothing of the arguments. */
  code: string;
  name: string;
  /** As written in the policy, or null where no rule decided. */
  rule: string | null;
  reason: string;
}

export interface Ruling extends Ground {
  decision: Decision;
  /** What the call takes from limits if it runs. Whether they have room, only the gateway knows. */
  charges: Charge[];
  /** Of "ask": who may answer, where undefined is every registered approver, and for how long. */
  approval?: { by: string[] | undefined; lifetimeMs: number };
}

/** A clause that could not be evaluated. It denies. */
class Unevaluated extends Error {
  readonly ground: Ground;

  constructor({ name }: Clause, cause: unknown) {
    super(name);
    this.ground = groundOf(
      "policy_error",
      name,
      `${name} could not be evaluated: ${failureOf(cause).message}`,
    );
  }
}

export function groundOf(code: string, name: string, reason: string): Ground {
  return { code, name, rule: name, reason };
}

export function denial(ground: Ground): Ruling {
  return { ...ground, decision: "deny", charges: [] };
}

/** Judges calls. It keeps no state but its facts' files, so one can serve any number of calls at once. */
export class Policy {
  readonly name: string;
  /** All that decides, for the gateway to keep and to hash. */
  readonly content: JsonObject;
  readonly warnings: string[] = [];
  readonly facts = new Map<string, Fact>();
  readonly #rules: MergedRules;
  readonly #permissions: Permissions;
  readonly #clauses: Clauses;
  readonly #namesApprovers: boolean;

  static async load(options: PolicyOptions): Promise<Policy> {
    const local = await readDocument(options.file, false);
    const managed = options.managed === undefined ? undefined : await readDocument(options.managed, true);
    return new Policy(local, managed, options);
  }

  private constructor(
    local: PolicyDocument,
    managed: PolicyDocument | undefined,
    { functions = {}, protectedFolders = [] }: PolicyOptions,
  ) {
    const documents = managed ? [managed, local] : [local];
    const warn: Warn = (document, path, message) =>
      void this.warnings.push(`${document.placeOf(path)}: ${message}`);
    for (const document of documents) {
      for (const [name, source] of Object.entries(document.content.facts ?? {})) {
        at(document, ["facts", name], () => {
          if (this.facts.has(name))
            throw new CounterfoilError("usage", "the managed policy has a fact of this name");
        });
        this.facts.set(name, compileFact(document, name, source, functions));
      }
    }
    this.name = local.content.name ?? "policy";
    this.content = toJson({ policy: local.content, managed: managed?.content }) as JsonObject;
    this.#rules = mergeRules(documents, warn);
    this.#clauses = compileClauses(documents, warn);
    this.#namesApprovers = Boolean(local.content.approvals);
    this.#permissions = new Permissions({
      ...this.#rules,
      rules: [...this.#rules.names.keys()],
      protectedFolders,
      // An agent that could edit these could allow itself anything.
      readOnlyFiles: [...documents, ...this.facts.values()].flatMap(({ file }) => file ?? []),
    });
  }

  get mode(): MergedRules["mode"] {
    return this.#rules.mode;
  }

  /** Permission rules, then conditions, which can only narrow what those allow, then limits and approvers. */
  async judge(subject: Subject): Promise<Ruling> {
    const call = inspect(subject);
    const { decision: permitted, rule, ground: code, reason } = this.#permissions.decide(call);
    const name = rule ? present(this.#rules.names.get(rule)) : code;
    let [decision, ground]: [Decision, Ground] = [
      permitted,
      { code, name, rule: rule?.text ?? null, reason },
    ];
    if (decision === "deny") return denial(ground);

    const scope = new Scope(this.facts, subject);
    try {
      for (const condition of this.#clauses.conditions.for(call)) {
        const { require, otherwise, message = `${quote(require.text)} does not hold` } = condition;
        if ((await applying(condition, scope, () => scope.holds(require))) !== false) continue;
        const failed = groundOf("condition", condition.name, message);
        if (otherwise === "deny" || this.mode === "dontAsk") return denial(failed);
        if (decision === "allow") [decision, ground] = ["ask", failed];
      }

      const charges = await this.#charges(call, scope);
      const impossible = charges.find(({ amount, max }) => amount > max);
      if (impossible) return denial(groundOf("limit", impossible.name, impossible.reason));
      if (decision === "allow") return { ...ground, decision, charges };

      const approval = await this.#approval(call, scope);
      if (approval.by?.length !== 0) return { ...ground, decision, charges, approval };
      return denial(
        groundOf(
          "no_approver",
          "approvals",
          `the policy names nobody who may approve this, and ${ground.reason}`,
        ),
      );
    } catch (error) {
      if (error instanceof Unevaluated) return denial(error.ground);
      throw error;
    }
  }

  /** Why the agent may not see a result, if it may not. One that has no JSON form passes no check. */
  async withholding(subject: Subject, returned: Returned, isOpaque: boolean): Promise<Ground | undefined> {
    const scope = new Scope(this.facts, subject, returned);
    try {
      for (const check of this.#clauses.results.for(inspect(subject))) {
        const { name, require, message = `the result does not pass ${name}` } = check;
        if ((await applying(check, scope, async () => !isOpaque && scope.holds(require))) === false)
          return groundOf(
            "result",
            name,
            isOpaque ? `${name} cannot check a result that has no JSON form` : message,
          );
      }
      return undefined;
    } catch (error) {
      // The message of an error may quote the result.
      if (error instanceof Unevaluated)
        return { ...error.ground, reason: `${error.message} could not be evaluated` };
      throw error;
    }
  }

  async #charges(call: Inspected, scope: Scope): Promise<Charge[]> {
    const charges = [];
    for (const limit of this.#clauses.limits.for(call)) {
      const { name, key, sum, max, until, reason } = limit;
      const charge = await applying(limit, scope, async () => {
        const value = key ? fromValue(await scope.evaluate(key)) : null;
        // 7 and "7" are one contact to most tools.
        const counter = digestOf([
          name,
          sum !== undefined,
          typeof value === "number" ? String(value) : value,
        ]);
        return {
          counter,
          amount: billionths(sum ? await scope.evaluate(sum) : 1n),
          max,
          until,
          name,
          reason,
        };
      });
      if (charge) charges.push(charge);
    }
    return charges;
  }

  /** The first clause that applies in each document. An approver must be named by both. */
  async #approval(call: Inspected, scope: Scope): Promise<NonNullable<Ruling["approval"]>> {
    const firsts = new Map<boolean, { by: string[]; lifetimeMs: number | undefined }>();
    for (const clause of this.#clauses.approvals.for(call)) {
      if (!firsts.has(clause.isManaged))
        await applying(clause, scope, () => firsts.set(clause.isManaged, clause));
    }
    const [managed, local] = [firsts.get(true), firsts.get(false)];
    const by =
      local?.by.filter((name) => managed?.by.includes(name) ?? true) ??
      (this.#namesApprovers ? [] : managed?.by);
    const lifetimes = [...firsts.values()].flatMap(({ lifetimeMs }) => lifetimeMs ?? []);
    return { by, lifetimeMs: lifetimes.length > 0 ? Math.min(...lifetimes) : REQUEST_LIFETIME_MS };
  }
}

/** What `step` gives, or undefined if the clause's `when` is false. */
async function applying<T>(clause: Clause, scope: Scope, step: () => T | Promise<T>): Promise<T | undefined> {
  try {
    return !clause.when || (await scope.holds(clause.when)) ? await step() : undefined;
  } catch (cause) {
    throw new Unevaluated(clause, cause);
  }
}
