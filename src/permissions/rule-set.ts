import { matchesAgent } from "../rules/agents.js";
import type { FileUse, Inspected } from "./call.js";
import { matchesDomain } from "./domains.js";
import { folderKeys, foldersHolding, matchesPath, outlinesOf } from "./path-pattern.js";
import { append, overlap, PatternIndex, StartIndex } from "./pattern-index.js";
import { LOOKERS } from "./programs.js";
import type { Rule, RuleScope } from "./rule.js";
import { nfc } from "./unicode.js";
import { hasMarks, isGlob, starred, unknownAt } from "./words.js";

type Scoped<Kind> = Rule & { scope: Extract<RuleScope, { kind: Kind }> };
interface Filed {
  rule: Rule;
  pattern: string;
}

/** The rules that share a tool's name or name pattern, and need only the call's arguments. */
interface ToolRules {
  tool: string;
  /** Those that can match some call. */
  live: Rule[];
  all: Rule[];
  opaque: Rule[];
  fields: [field: string, PatternIndex<Filed>][];
}

/** An index of rules. A lookup costs about the same however many there are. */
export class RuleSet {
  readonly #order: Map<Rule, number>;
  readonly #named = new Map<string, ToolRules>();
  readonly #globbed: PatternIndex<ToolRules>;
  readonly #commands: PatternIndex<Filed>;
  readonly #compounds: PatternIndex<Filed>;
  readonly #commandStarts = new StartIndex<Filed>();
  readonly #domains: PatternIndex<Filed>;
  readonly #paths: PatternIndex<Scoped<"path">>;
  readonly #pathRules = new Map<string, Scoped<"path">[]>();
  /** By use and folder: the rules for something that the folder would take along. */
  readonly #held = new Map<string, Rule[]>();

  constructor(rules: readonly Rule[]) {
    this.#order = new Map(rules.map((rule, i) => [rule, i]));
    const byTool = new Map<string, Rule[]>();
    for (const rule of rules) append(byTool, rule.tool, rule);
    for (const [tool, its] of byTool) this.#named.set(tool, toolRules(tool, its));
    this.#globbed = new PatternIndex([...this.#named].filter(([tool]) => tool.includes("*")));

    const filed = (rule: Scoped<"command">) => rule.scope.patterns.map((pattern) => ({ rule, pattern }));
    const commands = ofKind(rules, "command");
    this.#commands = indexOf(commands.flatMap(filed));
    this.#compounds = indexOf(commands.filter(({ scope }) => scope.isCompound).flatMap(filed));
    for (const each of commands.filter(({ scope }) => !scope.isCompound).flatMap(filed))
      this.#commandStarts.add(`${each.pattern} `, each);
    this.#domains = indexOf(ofKind(rules, "domain").map((rule) => ({ rule, pattern: rule.scope.pattern })));

    const paths = ofKind(rules, "path");
    this.#paths = new PatternIndex(
      paths.flatMap((rule) => outlinesOf(rule.scope.pattern).map((outline) => [outline, rule] as const)),
    );
    for (const rule of paths) {
      for (const use of ["Read", "Edit"]) {
        if (rule.scope.isExemption || !governs(rule, use)) continue;
        append(this.#pathRules, use, rule);
        for (const folder of foldersHolding(rule.scope.pattern)) append(this.#held, `${use} ${folder}`, rule);
      }
    }
  }

  /** Every rule that matches as broadly as a deny rule does, or might once the call runs, in the order given. */
  matching(call: Inspected): Rule[] {
    if (call.doubt === undefined) return this.#inOrder([...this.certain(call), ...this.possible(call)]);
    // The part that is in doubt could be anything, and in a shell it could read or change any file.
    const uses = call.shell ? ["Read", "Edit"] : call.names;
    return this.#inOrder([
      ...this.#toolRules(call).flatMap(({ live }) => live),
      ...uses.flatMap((use) => [...(this.#named.get(use)?.all ?? []), ...(this.#pathRules.get(use) ?? [])]),
    ]);
  }

  /** The rules that match any part of a call, under any spelling, in the order given. */
  certain(call: Inspected): Rule[] {
    const found = this.forTool(call);
    for (const text of new Set(call.shell?.spellings.map((words) => words.join(" "))))
      found.push(...this.forCommand(nfc(text)));
    for (const script of call.shell?.scripts ?? []) found.push(...matches(this.#compounds, nfc(script)));
    for (const file of call.files) {
      found.push(...this.forAnyFile(file));
      for (const form of file.forms) found.push(...this.forPath(file, form, call));
    }
    const folders = call.files
      .filter(({ use, isDeep, isSearch }) => isDeep && !isSearch && this.#pathRules.has(use))
      .flatMap(({ use, forms }) =>
        forms.flatMap((form) => folderKeys(form, call.cwds)).map((key) => `${use} ${key}`),
      );
    for (const folder of new Set(folders)) found.push(...(this.#held.get(folder) ?? []));
    return this.#inOrder(found);
  }

  /** The rules that may match, depending on what is not known before the call runs. */
  *possible(call: Inspected): Generator<Rule> {
    for (const { opaque } of this.#toolRules(call)) yield* opaque;
    for (const spelling of call.shell?.spellings ?? []) {
      if (!spelling.some(hasMarks)) continue;
      const words = spelling.map(nfc);
      // An unknown word may come to nothing, and then takes its space with it.
      const text = words
        .map((word) => (hasMarks(word) && /^\*+$/.test(starred(word)) ? "*" : `${starred(word)} `))
        .join("");
      const globs = words.some((word) => unknownAt(word) >= 0)
        ? undefined
        : words.filter(isGlob).map(starred);
      for (const { rule, pattern } of this.#commandStarts.candidates(text)) {
        // Any unknown word could hold the text of such a rule, but these programs would not act on it.
        if (pattern.startsWith("*") && LOOKERS.has(words[0] ?? "")) continue;
        // What a glob matches now is a spelling already. Beyond that, it matters if it could give a word of the rule.
        const gives = (word: string) => word !== "" && globs?.some((glob) => overlap(glob, word));
        if (overlap(`${pattern} `, text) && (!globs || pattern.split(/[ *]/).some(gives))) yield rule;
      }
    }
  }

  /** The rules that match by the tool's name, its parameters or its domain. */
  forTool(call: Inspected): Rule[] {
    const found = call.host === undefined ? [] : matches(this.#domains, call.host, matchesDomain);
    for (const { all, fields } of this.#toolRules(call)) {
      found.push(...all);
      for (const [field, index] of fields) {
        const value = Object.hasOwn(call.args, field) ? call.args[field] : undefined;
        if (value !== undefined && typeof value !== "object")
          found.push(...matches(index, nfc(String(value))));
      }
    }
    return found;
  }

  forCommand(text: string): Rule[] {
    return matches(this.#commands, text);
  }

  /** A bare `Read` or `Edit`, which also governs the files of a shell command. */
  forAnyFile({ use }: FileUse): Rule[] {
    return use === "Read" || use === "Edit" ? (this.#named.get(use)?.all ?? []) : [];
  }

  forPath({ use }: FileUse, form: string, { cwds }: Inspected): Rule[] {
    if (!this.#pathRules.has(use)) return [];
    const candidates = this.#paths.candidates(nfc(form));
    return candidates.filter((rule) => {
      if (rule.scope.isExemption || !governs(rule, use)) return false;
      const exemptions = candidates.filter((other) => exempts(other, rule) && this.#compare(rule, other) < 0);
      const patterns = exemptions.map(({ scope }) => scope.pattern);
      return matchesPath(rule.scope.pattern, form, cwds, patterns);
    });
  }

  #toolRules({ names }: Inspected): ToolRules[] {
    const found = [];
    for (const name of names) {
      const named = this.#named.get(name);
      if (named) found.push(named);
      for (const each of this.#globbed.candidates(name)) if (matchesAgent(each.tool, name)) found.push(each);
    }
    return found;
  }

  #inOrder(rules: Rule[]): Rule[] {
    return rules.length < 2 ? rules : [...new Set(rules)].sort((a, b) => this.#compare(a, b));
  }

  #compare(a: Rule, b: Rule): number {
    return (this.#order.get(a) ?? 0) - (this.#order.get(b) ?? 0);
  }
}

/** What may not be read may not be changed either. */
function governs({ scope, list }: Scoped<"path">, use: string): boolean {
  return scope.access === use || (use === "Edit" && list === "deny");
}

/** Whether `other` is a `!` rule that would apply to `rule` if it came after it. */
export function exempts(other: Rule, rule: Rule): boolean {
  if (other.scope.kind !== "path" || rule.scope.kind !== "path" || !other.scope.isExemption) return false;
  const isSameList = other.tool === rule.tool && other.list === rule.list;
  return isSameList && other.origin.source === rule.origin.source && rule.scope.pattern.roots[0] === ".";
}

function toolRules(tool: string, rules: Rule[]): ToolRules {
  const byField = new Map<string, Filed[]>();
  for (const rule of ofKind(rules, "fields"))
    for (const { field, pattern } of rule.scope.tests) append(byField, field, { rule, pattern });
  const fields = [...byField].map(([field, filed]): ToolRules["fields"][0] => [field, indexOf(filed)]);
  const live = rules.filter(
    ({ scope }) => scope.kind !== "inert" && !(scope.kind === "path" && scope.isExemption),
  );
  return { tool, live, all: ofKind(rules, "all"), opaque: ofKind(rules, "opaque"), fields };
}

function ofKind<Kind extends RuleScope["kind"]>(rules: readonly Rule[], kind: Kind): Scoped<Kind>[] {
  return rules.filter((rule): rule is Scoped<Kind> => rule.scope.kind === kind);
}

function indexOf(filed: Filed[]): PatternIndex<Filed> {
  return new PatternIndex(filed.map((each) => [each.pattern, each]));
}

function matches(index: PatternIndex<Filed>, text: string, fits = matchesAgent): Rule[] {
  return index
    .candidates(text)
    .filter(({ pattern }) => fits(pattern, text))
    .map(({ rule }) => rule);
}
