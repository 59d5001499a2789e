import { quote } from "../errors.js";
import { matchesAgent } from "../rules/agents.js";
import { matchesDomain } from "./domains.js";
import { matchesPath, outlinesOf } from "./path-pattern.js";
import { PatternIndex } from "./pattern-index.js";
import type { Rule } from "./rule.js";
import { exempts } from "./rule-set.js";
import { FILE_TOOLS, namesOf } from "./tools.js";

const STRENGTH = { allow: 0, ask: 1, deny: 2 };
const SYSTEM_FOLDER = /^\/(Users|home|root|etc|var|tmp|usr|opt|private|mnt|srv|proc|dev|Volumes)(\/|$)/;
const BUILT_IN = ["Bash", "WebFetch", "WebSearch", ...FILE_TOOLS.keys()];
const QUOTED = /^("[^"]*"|'[^']*')$/;
const UNQUOTE = "matches only text that has the quotation marks too; remove them";
/** Stands for whichever folder a call is made in. */
const SOME_CWD = "/\0";

/** The rules that cannot mean what they seem to, in the order given. Each message reads on from its rule. */
export function warningsOn(rules: readonly Rule[]): { rule: Rule; message: string }[] {
  const exemptions = rules.filter(({ scope }) => scope.kind === "path" && scope.isExemption);
  // A rule with exemptions may leave room for a weaker one.
  const firm = rules.filter(
    (rule) => rule.list !== "allow" && !exemptions.some((each) => exempts(each, rule)),
  );
  const index = new PatternIndex(firm.flatMap((rule) => outlines(rule).map((each) => [each, rule] as const)));

  return rules.flatMap((rule, at) => {
    const stronger = index
      .candidates([...namesOf(rule.tool), ...outlines(rule)].join(" "))
      .find((other) => STRENGTH[other.list] > STRENGTH[rule.list] && covers(other, rule));
    const isIdle =
      exemptions.includes(rule) &&
      !rules.slice(0, at).some((each) => exempts(rule, each) && !exempts(each, rule));
    const messages = [
      misreading(rule),
      isIdle && "has no effect: ! exempts only from earlier relative rules of the same list and file",
      stronger &&
        `never decides: the ${stronger.list} rule ${quote(stronger.text)} covers it, and comes first`,
    ];
    return messages.flatMap((message) =>
      message ? { rule, message: `${quote(rule.text)} ${message}` } : [],
    );
  });
}

function misreading({ text, tool, specifier, scope, list, origin }: Rule): string | undefined {
  const meant = BUILT_IN.find((name) => name !== tool && name.toLowerCase() === tool.toLowerCase());
  if (meant && (specifier !== "" || list !== "allow"))
    return `does not apply to ${meant}: the case of a tool's name counts`;
  if (/^[^(]*[,;|]/.test(text)) return "is taken as the name of one tool; write a rule for each";
  if (/^mcp__(.*__)?$/.test(tool)) return "names no tool; write mcp__server or mcp__server__tool";
  switch (scope.kind) {
    case "inert":
      return `has no effect: ${scope.why}`;
    case "opaque": {
      const effect = list === "allow" ? "it allows nothing" : `every call of ${tool} needs approval`;
      const mend = tool === "WebFetch" ? "WebFetch(domain:example.com)" : `${tool} alone`;
      return `has a specifier that cannot be interpreted, so ${effect}; write ${mend}`;
    }
    case "domain":
      return /^\.|\.\.|[,;"']/.test(scope.pattern)
        ? "matches no host; write domain:example.com, or domain:*.example.com for its subdomains"
        : undefined;
    case "fields":
      if (scope.tests.some(({ pattern }) => /^([<>]=?|==?) *-?\d|^!=/.test(pattern)))
        return "is compared as text, where only * is special; to compare values, write a condition";
      return scope.tests.some(({ pattern }) => QUOTED.test(pattern)) ? UNQUOTE : undefined;
    case "path":
      if (QUOTED.test(specifier)) return UNQUOTE;
      if (SYSTEM_FOLDER.test(specifier))
        return `is relative to ${origin.base}; for an absolute path write ${tool}(/${specifier})`;
      if (/\$\{?\w|\{.*,.*\}/.test(specifier))
        return "is taken literally: variables and braces are not expanded; use ~/ or one rule for each path";
      return undefined;
    case "command":
      if (/:\*./.test(specifier)) return "matches a literal colon: only a final :* stands for any arguments";
      if (QUOTED.test(specifier) && specifier.includes("*")) return UNQUOTE;
      if (list !== "allow") return undefined;
      if (/\s(\|\|?|&&)\s|;\s/.test(specifier.replace(/\\.|'[^']*'|"[^"]*"/g, "")) && specifier.includes("*"))
        return "spans several commands, which are judged one by one; write a rule for each";
      if (specifier.startsWith("*")) return "allows any program; start it with a program's name";
      return undefined;
    default:
      return undefined;
  }
}

function outlines({ tool, scope }: Rule): string[] {
  if (scope.kind === "command") return scope.patterns;
  if (scope.kind === "domain") return [scope.pattern];
  if (scope.kind === "fields") return scope.tests.map(({ pattern }) => `${tool} ${pattern}`);
  return scope.kind === "path" ? outlinesOf(scope.pattern) : [tool];
}

/** One pattern covers another if it matches the other's text, where only a star can take in a star. */
function covers({ tool, scope: wide, list }: Rule, rule: Rule): boolean {
  const { scope } = rule;
  if (scope.kind === "inert") return false;
  if (wide.kind === "path" && scope.kind === "path") {
    if (scope.isExemption || (wide.access !== scope.access && (list !== "deny" || wide.access === "Edit")))
      return false;
    // `?` and `[!a]` would take a star for one character.
    const [wider, narrower] = [wide.pattern.glob, scope.pattern.glob];
    if (/[?[\\]/.test(wider) && /[*?[]/.test(narrower) && wider !== narrower) return false;
    const [root = ""] = scope.pattern.roots;
    const sample = (root === "." ? SOME_CWD : root) + scope.pattern.glob.replaceAll("**", "*/*/*");
    return matchesPath(wide.pattern, sample, [SOME_CWD]);
  }
  if (!namesOf(rule.tool).some((name) => matchesAgent(tool, name))) return false;
  if (wide.kind === "command" && scope.kind === "command")
    return scope.patterns.every((text) => wide.patterns.some((pattern) => matchesAgent(pattern, text)));
  if (wide.kind === "domain" && scope.kind === "domain") return matchesDomain(wide.pattern, scope.pattern);
  if (wide.kind === "fields" && scope.kind === "fields")
    return scope.tests.every(({ field, pattern }) =>
      wide.tests.some((test) => test.field === field && matchesAgent(test.pattern, pattern)),
    );
  return wide.kind === "all";
}
