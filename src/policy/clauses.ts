import { present, quote } from "../errors.js";
import {
  type Inspected,
  parseRule,
  Permissions,
  type Rule,
  RuleSet,
  warningsOn,
} from "../permissions/index.js";
import { parseDuration } from "../receipt/time.js";
import { at, invalid, pathText, type PolicyDocument } from "./document.js";
import { compile, type Expression } from "./expression.js";
import { billionths, windowOf } from "./limit.js";
import type { FactSource, PolicyFile, Selection } from "./schema.js";
import type { Path } from "./yaml.js";

// The sections that a policy adds to its permission rules, compiled. Whatever can be wrong is found here, with its line.

/** Among approvers' names, the host's own prompt. No registered name has a star. */
export const HOST = "*host";

export interface Clause {
  /** Safe to log. */
  name: string;
  when: Expression | undefined;
  isManaged: boolean;
}

/** The clauses of one section, indexed by the calls that they are for. */
export class Section<T> {
  readonly byName: ReadonlyMap<string, Clause & T>;
  readonly #owners: ReadonlyMap<Rule, Clause & T>;
  readonly #rules: RuleSet;

  constructor(owners: ReadonlyMap<Rule, Clause & T>) {
    this.byName = new Map([...owners.values()].map((clause) => [clause.name, clause]));
    this.#owners = owners;
    this.#rules = new RuleSet([...owners.keys()]);
  }

  /** In the order written, the managed first. */
  for(call: Inspected): Set<Clause & T> {
    return new Set(this.#rules.matching(call).map((rule) => present(this.#owners.get(rule))));
  }
}

export type Warn = (document: PolicyDocument, path: Path, message: string) => void;
export type Clauses = ReturnType<typeof compileClauses>;

type SectionName = "conditions" | "limits" | "results" | "approvals";
type Item<Name extends SectionName> = NonNullable<PolicyFile[Name]>[number];

interface Tools {
  /** Compiles a member of the clause. */
  cel: (member: string, text: string, ...types: string[]) => Expression;
  here: <T>(member: string, step: () => T) => T;
  /** Its `for`, read as rules of this list. */
  rulesAs: (list: Rule["list"]) => Rule[];
}

/** The managed document comes first, and sees no fact of the local one. */
export function compileClauses(documents: readonly PolicyDocument[], warn: Warn) {
  function section<Name extends SectionName, T>(section: Name, build: (item: Item<Name>, tools: Tools) => T) {
    const owners = new Map<Rule, Clause & T>();
    const [names, facts] = [new Set<string>(), new Map<string, FactSource>()];
    for (const document of documents) {
      const { content, base, isManaged } = document;
      for (const [fact, source] of Object.entries(content.facts ?? {})) facts.set(fact, source);
      const items: readonly (Selection & { name?: string })[] = content[section] ?? [];

      for (const [i, item] of items.entries()) {
        const path = [section, i];
        const name = pathText([...(isManaged ? ["managed"] : []), section, item.name ?? i]);
        const here: Tools["here"] = (member, step) => at(document, [...path, member], step);
        const cel: Tools["cel"] = (member, text, ...types) =>
          here(member, () => {
            const expression = compile(text, section === "results" ? "result" : "call", ...types);
            const unknown = expression.facts.find((fact) => !facts.has(fact));
            if (unknown !== undefined) throw invalid(`there is no fact ${quote(unknown)}`);
            if (section === "results" && expression.facts.some((fact) => facts.get(fact)?.tool !== undefined))
              throw invalid("a fact from a tool is to be had only before the call");
            return expression;
          });
        here("name", () => {
          if (names.size === names.add(name).size) throw invalid("it is taken");
        });

        const when = item.when === undefined ? undefined : cel("when", item.when, "bool");
        const rulesAs: Tools["rulesAs"] = (list) =>
          [item.for]
            .flat()
            .map((text, k) =>
              at(document, [...path, "for", ...(text === item.for ? [] : [k])], () =>
                parseRule(text, { list, base, source: name }),
              ),
            );
        const rules = rulesAs("deny");
        const clause = { ...build(item as Item<Name>, { cel, here, rulesAs }), name, when, isManaged };
        if ("by" in item && Array.isArray(item.by) && item.by.includes("host"))
          warn(
            document,
            [...path, "by"],
            "in a list, \"host\" is an approver's name; for the host's prompt, write by: host",
          );
        for (const { message } of warningsOn(rules)) warn(document, [...path, "for"], message);
        for (const rule of rules) owners.set(rule, clause);
      }
    }
    return new Section<T>(owners);
  }

  return {
    conditions: section("conditions", ({ require, otherwise = "deny", message }, { cel }) => ({
      require: cel("require", require, "bool"),
      otherwise,
      message,
    })),
    limits: section("limits", (limit, { cel, here }) => ({
      key: limit.key === undefined ? undefined : cel("key", limit.key),
      sum: limit.sum === undefined ? undefined : cel("sum", limit.sum, "double", "int"),
      max: billionths(limit.max),
      until: here(limit.timezone === undefined ? "window" : "timezone", () => windowOf(limit)),
      reason:
        limit.message ??
        `the limit ${quote(limit.name)} allows ${limit.max} in ${limit.window === "day" ? "a day" : limit.window}`,
    })),
    results: section("results", ({ require, message }, { cel }) => ({
      require: cel("require", require, "bool"),
      message,
    })),
    approvals: section("approvals", ({ by, expires }, { rulesAs }) => ({
      by: by === "host" ? [HOST] : by,
      covers: coverOf(rulesAs),
      lifetimeMs: expires === undefined ? undefined : parseDuration(expires),
    })),
  };
}

/** Whether rules are for all of a call: by its tool, or as allow rules would be. */
function coverOf(rulesAs: Tools["rulesAs"]): (call: Inspected) => boolean {
  const named = new RuleSet(rulesAs("deny"));
  const allowing = new Permissions({
    rules: rulesAs("allow"),
    mode: "default",
    directories: [],
    protectedFolders: [],
    readOnlyFiles: [],
  });
  return (call) => named.forTool(call).length > 0 || allowing.decide(call).decision === "allow";
}
