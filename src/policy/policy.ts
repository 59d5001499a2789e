import { existsSync } from "node:fs";
import { present, quote } from "../errors.js";
import { type Decision, inspect, type Inspected, Permissions } from "../permissions/index.js";
import { digestOf, type Json, type JsonObject, toJson } from "../receipt/json.js";
import { type Approval, approvalOf } from "./approvers.js";
import { type Clauses, compileClauses, type Warn } from "./clauses.js";
import { at, invalid, type PolicyDocument, readDocument } from "./document.js";
import { fromValue } from "./expression.js";
import { compileFact, type Fact, type FactFunctions } from "./facts.js";
import { type Ground, groundOf } from "./ground.js";
import { billionths, type Charge } from "./limit.js";
import { type MergedRules, mergeRules } from "./rules.js";
import { type Returned, Scope, type Subject, Unevaluated } from "./scope.js";

export interface PolicyOptions {
  file: string;
  /** The operator's policy. A local one adds to it, and can lift nothing. */
  managed?: string | undefined;
  functions?: FactFunctions | undefined;
  protectedFolders?: readonly string[];
}

export interface Ruling extends Ground {
  decision: Decision;
  /** What the call takes from limits if it runs. Whether they have room, only the gateway knows. */
  charges: Charge[];
  /** The names of the checks on its result. The call may change what its paths lead to, so they are chosen before it. */
  checks: string[];
  /** Of "ask". */
  approval?: Approval;
}

export function denial(ground: Ground): Ruling {
  return { ...ground, decision: "deny", charges: [], checks: [] };
}

/** Judges calls. It keeps no state but its facts' files, so one can serve any number of calls at once. */
export class Policy {
  readonly name: string;
  /** All that decides, for the gateway to keep and to hash. */
  readonly content: JsonObject;
  readonly warnings: string[] = [];
  readonly facts = new Map<string, Fact>();
  /** What no tool may touch, and what none may change. */
  readonly offLimits: { protected_folders: readonly string[]; policy_files: readonly string[] };
  readonly #rules: MergedRules;
  readonly #permissions: Permissions;
  readonly #clauses: Clauses;
  readonly #namingApprovers: PolicyDocument | undefined;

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
          if (this.facts.has(name)) throw invalid("the managed policy has a fact of this name");
        });
        const fact = compileFact(document, name, source, functions);
        if (fact.file !== undefined && !existsSync(fact.file))
          warn(document, ["facts", name], `there is no ${fact.file}, so whatever needs it is denied`);
        this.facts.set(name, fact);
      }
    }
    this.name = local.content.name ?? "policy";
    this.content = toJson({ policy: local.content, managed: managed?.content }) as JsonObject;
    this.#rules = mergeRules(documents, warn);
    this.#clauses = compileClauses(documents, warn);
    this.#namingApprovers = documents.findLast(({ content }) => content.approvals !== undefined);
    // An agent that could edit these could allow itself anything.
    const readOnlyFiles = [...documents, ...this.facts.values()].flatMap(({ file }) => file ?? []);
    this.offLimits = { protected_folders: protectedFolders, policy_files: readOnlyFiles };
    this.#permissions = new Permissions({
      ...this.#rules,
      rules: [...this.#rules.names.keys()],
      protectedFolders,
      readOnlyFiles,
    });
  }

  get mode(): MergedRules["mode"] {
    return this.#rules.mode;
  }

  /** Permission rules, then conditions, which can only narrow what those allow, then limits and approvers. It may throw `LookupNeeded`. */
  async judge(subject: Subject & { cwd: string }, isEscalated = false): Promise<Ruling> {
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
        if ((await scope.under(condition, () => scope.holds(require))) !== false) continue;
        const failed = groundOf("condition", condition.name, message);
        if (otherwise === "deny" || this.mode === "dontAsk") return denial(failed);
        if (decision === "allow") [decision, ground] = ["ask", failed];
      }

      if (isEscalated && decision === "allow") {
        ground = {
          code: "escalated",
          name: "escalated",
          rule: null,
          reason: "The agent's host asks for approval.",
        };
        if (this.mode === "dontAsk") return denial(ground);
        decision = "ask";
      }

      const charges = await this.#charges(call, scope);
      const impossible = charges.find(({ amount, max }) => amount > max);
      if (impossible) return denial(groundOf("limit", impossible.name, impossible.reason));
      const checks = this.checksFor(call);
      if (decision === "allow") return { ...ground, decision, charges, checks };

      const approval = await approvalOf(call, scope, this.#clauses.approvals, this.#namingApprovers);
      if (approval.by?.length !== 0) return { ...ground, decision, charges, checks, approval };
      return denial(
        groundOf(
          "no_approver",
          "approvals",
          `${ground.reason.replace(/\.?$/, ".")} The policy names nobody who may approve it.`,
        ),
      );
    } catch (error) {
      if (error instanceof Unevaluated) return denial(error.ground);
      throw error;
    }
  }

  /**
   * Why the agent may not see a result, if it may not. One that has no JSON form passes no check.
   * Of the `checks` that were chosen for its call, those count that this policy still has.
   */
  async withholding(
    checks: readonly string[],
    subject: Subject,
    returned: Returned,
    isOpaque: boolean,
  ): Promise<Ground | undefined> {
    const scope = new Scope(this.facts, subject, returned);
    try {
      for (const check of checks.flatMap((name) => this.#clauses.results.byName.get(name) ?? [])) {
        const { name, require, message = `the result does not pass ${name}` } = check;
        if ((await scope.under(check, async () => !isOpaque && scope.holds(require))) === false)
          return groundOf(
            "result",
            name,
            isOpaque ? `${name} cannot check a result that has no JSON form` : message,
          );
      }
      return undefined;
    } catch (error) {
      if (error instanceof Unevaluated) return error.ground;
      throw error;
    }
  }

  checksFor(call: Inspected): string[] {
    return Array.from(this.#clauses.results.for(call), ({ name }) => name);
  }

  /** Whether the permission rules deny a tool of MCP's kind, whatever its arguments. */
  denies(tool: string): boolean {
    return this.#permissions.decide(inspect({ tool, args: {}, cwd: "/" })).decision === "deny";
  }

  /** When a charge made at `time` stops counting, if there is such a limit. */
  endOfCharge(limit: string, time: number): number | undefined {
    return this.#clauses.limits.byName.get(limit)?.until(time);
  }

  async #charges(call: Inspected, scope: Scope): Promise<Charge[]> {
    const charges = [];
    for (const limit of this.#clauses.limits.for(call)) {
      const { name, key, sum, max, until, reason } = limit;
      const charge = await scope.under(limit, async () => {
        const counter = digestOf([
          name,
          sum !== undefined,
          key ? asKey(fromValue(await scope.evaluate(key))) : null,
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
}

/** 7 and "7" are one contact to most tools. */
function asKey(value: Json): Json {
  return JSON.parse(JSON.stringify(value), (_, each: Json) =>
    typeof each === "number" ? String(each) : each,
  ) as Json;
}
