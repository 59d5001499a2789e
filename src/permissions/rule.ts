import { homedir } from "node:os";
import { CounterfoilError, quote } from "../errors.js";
import { domainPattern } from "./domains.js";
import { type PathPattern, pathPattern } from "./path-pattern.js";
import { type Access, FILE_TOOLS, mainField, plainName } from "./tools.js";
import { nfc } from "./unicode.js";

export type Decision = "allow" | "ask" | "deny";

export interface RuleOrigin {
  list: Decision;
  /** What a leading "/" in a path rule stands for. */
  base: string;
  /** Rules of one file share it; `!pat` exempts only within it. */
  source: string;
  /** By default, that of the current user. */
  home?: string;
}

/** Which calls of its tool a rule is about. In every pattern but a path's, only `*` is special. */
export type RuleScope =
  | { kind: "all" }
  | { kind: "command"; patterns: string[]; isCompound: boolean }
  | { kind: "path"; access: Access; pattern: PathPattern; isExemption: boolean }
  | { kind: "domain"; pattern: string }
  | { kind: "fields"; tests: { field: string; pattern: string }[] }
  /** Might be about any of them. */
  | { kind: "opaque" }
  /** About none. */
  | { kind: "inert"; why: string };

export interface Rule {
  readonly text: string;
  readonly list: Decision;
  readonly origin: RuleOrigin;
  /** A pattern for the tool's name. */
  readonly tool: string;
  /** What stood in the parentheses. */
  readonly specifier: string;
  readonly scope: RuleScope;
}

/** A command or a path may hold a colon too, so for these tools only the real parameters count. */
const PARAMETERS = new Map([
  ["Bash", /^(run_in_background|dangerouslyDisableSandbox|description) *:|^(timeout|command) *:(?!\*$)/],
  ["Read", /^(file_path|offset|limit|pages) *:/],
  ["Edit", /^(file_path|old_string|new_string|replace_all) *:/],
  ["PowerShell", /^run_in_background *:/],
  ["Skill", /^(skill|args) *:/],
]);

/** The argument that the specifier of `Agent(Explore)` and the like is compared with. */
const NAMING_FIELDS = new Map([
  ["Agent", "subagent_type"],
  ["Task", "subagent_type"],
  ["Skill", "skill"],
  ["SlashCommand", "command"],
]);

/** Throws a usage error for a malformed rule. One that is only beyond us loads, and `warningsOn` says so. */
export function parseRule(text: string, origin: RuleOrigin): Rule {
  const { name, specifier } = split(text);
  const isServer = /^mcp__(?!.*(__|\*))./.test(name);
  const tool = name.split("*").map(plainName).join("*") + (isServer ? "__*" : "");
  return { text, list: origin.list, origin, tool, specifier, scope: scopeOf(tool, specifier, origin) };
}

function split(text: string): { name: string; specifier: string } {
  const malformed = (fault: string) => new CounterfoilError("usage", `the rule ${quote(text)} ${fault}`);
  const rule = text.trim();
  const open = rule.indexOf("(");
  const name = open < 0 ? rule : rule.slice(0, open);
  const specifier = open < 0 ? "" : rule.slice(open + 1, -1).trim();
  if (name === "") throw malformed("names no tool; write Tool or Tool(specifier)");
  if (rule.includes("\0")) throw malformed("holds a NUL character; remove it");
  const unquoted = specifier.replace(/\\.|'[^']*'|"[^"]*"/g, "");
  if (name.includes(")") || (open >= 0 && !rule.endsWith(")")) || ![specifier, unquoted].some(isBalanced))
    throw malformed("has unbalanced parentheses or text after them; write Tool(specifier)");
  if (/\s/.test(name) && !/^mcp__.*\S$/.test(name))
    throw malformed("has a space in the tool's name; write Tool(specifier), one rule to a string");
  if (open >= 0 && /^(!|domain:)?$/.test(specifier))
    throw malformed(`has an empty specifier; fill it in, or write ${name} alone to mean every call`);
  return { name, specifier };
}

function isBalanced(text: string): boolean {
  let depth = 0;
  for (const char of text) {
    if (char === "(") depth++;
    else if (char === ")" && --depth < 0) return false;
  }
  return depth === 0;
}

function scopeOf(tool: string, specifier: string, origin: RuleOrigin): RuleScope {
  const isAllow = origin.list === "allow";
  if (isAllow && tool.includes("*") && !/^mcp__[^*]+__/.test(tool))
    return inert("an allow rule takes * in a name only after mcp__server__; name the tool or the server");
  if (specifier === "" || specifier === "*") return { kind: "all" };
  if (tool === "WebFetch" && specifier.startsWith("domain:")) {
    const pattern = domainPattern(specifier.slice("domain:".length).trim());
    return pattern === undefined ? { kind: "opaque" } : { kind: "domain", pattern };
  }

  const tests = [];
  const [, field, pattern = ""] = /^([a-z_][\w-]*) *: *(?!\/\/)(.*)$/is.exec(specifier) ?? [];
  if (field !== undefined && (PARAMETERS.get(tool)?.test(specifier) ?? true)) {
    if (field === mainField(tool))
      return inert(`${field} cannot be matched as a parameter; use a command, path or domain: rule`);
    if (!isAllow) tests.push({ field, pattern: nfc(pattern) });
    else if (!NAMING_FIELDS.has(tool)) return inert("only deny and ask rules can match a parameter");
  }
  const naming = NAMING_FIELDS.get(tool);
  if (naming)
    tests.push(...commandPatterns(nfc(specifier)).map((each) => ({ field: naming, pattern: each })));
  if (tests.length > 0) return { kind: "fields", tests };

  if (tool === "Bash") {
    // Claude Code escapes parentheses and backslashes in the rules that it saves.
    const written = [specifier, specifier.replace(/\\([()\\])/g, "$1")];
    // Allow rules meet the command as it is written, and the others meet it in NFC.
    const spellings = new Set([...(isAllow ? written : []), ...written.map(nfc)]);
    const patterns = [...spellings].flatMap(commandPatterns);
    return { kind: "command", patterns, isCompound: /[|;&<>]/.test(specifier) };
  }
  if (tool === "Read" || tool === "Edit") return pathScope(tool, specifier, origin);
  const access = FILE_TOOLS.get(tool)?.access;
  return access ? inert(`only Read and Edit take a path; write ${access}(${specifier})`) : { kind: "opaque" };
}

/** A final ` *` that is the only wildcard also accepts the bare command. */
function commandPatterns(specifier: string): string[] {
  const pattern = specifier.endsWith(":*") ? `${specifier.slice(0, -2).trimEnd()} *` : specifier;
  const bare = pattern.slice(0, -2);
  return pattern.endsWith(" *") && !bare.includes("*") ? [pattern, bare] : [pattern];
}

function pathScope(
  access: Access,
  specifier: string,
  { list, base, home = homedir() }: RuleOrigin,
): RuleScope {
  const pattern = pathPattern(specifier, base, home, list !== "allow");
  const isExemption = specifier.startsWith("!");
  if (isExemption && (list === "allow" || pattern.roots[0] !== "."))
    return inert("! exempts only in deny and ask, and only a path relative to the working folder");
  if (list === "allow" && pattern.roots[0]?.startsWith(".."))
    return inert("a relative allow rule cannot leave the working folder; start it with // or ~/");
  return { kind: "path", access, pattern, isExemption };
}

function inert(why: string): RuleScope {
  return { kind: "inert", why };
}
