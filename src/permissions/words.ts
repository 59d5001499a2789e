// What a shell word comes to. Unicode's noncharacters mark the parts that only running it would settle.

import { readdirSync } from "node:fs";
import type { CommandArgument, ParsedScript, WordPart } from "unbash";
import { matchesAgent } from "../rules/agents.js";
import { expandHome } from "./paths.js";

/** Any text, within one word. */
export const UNKNOWN = "\ufdd0";
/** Any text, which the shell may split into more words. */
export const UNKNOWN_WORDS = "\ufdd1";
const [ANY_NAME, ANY_CHAR, OPEN, COMMA, CLOSE] = ["\ufdd2", "\ufdd3", "\ufdd4", "\ufdd5", "\ufdd6"];
const INNERMOST_BRACES = /\ufdd4([^\ufdd4\ufdd6]*)\ufdd6/;
/** What a process substitution is replaced by. */
export const PIPE = "/dev/fd/63";

export const hasMarks = (text: string) => /[\ufdd0-\ufdd6]/.test(text);
export const unknownAt = (text: string) => text.search(/[\ufdd0\ufdd1]/);
export const isGlob = (text: string) => /[\ufdd2\ufdd3]/.test(text);
/** The text as a pattern, with `*` for each unsettled part. */
export const starred = (text: string) => text.replace(/[\ufdd0-\ufdd3]/g, "*");

/** Thrown when a command needs more work than any ordinary one does. */
export class TooComplex extends Error {}

/** Bounds the work on one command, however its braces, globs and nested shells multiply. */
export class Budget {
  #left = 400_000;

  spend(units: number): void {
    this.#left -= units;
    if (this.#left < 0) throw new TooComplex();
  }
}

export interface Known {
  home: string;
  pwd: string;
  budget: Budget;
}

/** The words left after quotes are removed and braces, `~`, `$HOME` and `$PWD` expanded. */
export function expand(word: CommandArgument, known: Known): string[] {
  if (word.type === "Assignment") {
    const values = word.value.type === "Word" ? [word.value] : word.value.elements;
    return [`${word.name}=${values.flatMap((value) => expand(value, known)).join(" ")}`];
  }
  const words = expandBraces(word.parts ? flatten(word.parts, known) : word.value, known.budget);
  if (!/^[~{]/.test(word.text)) return words;
  return words.map((each) => expandHome(each, known.home).replace(/^~[-+\d]+/, UNKNOWN));
}

export function flatten(parts: readonly WordPart[], known: Known, isQuoted = false): string {
  return parts.map((part) => valueOf(part, known, isQuoted)).join("");
}

function valueOf(part: WordPart, known: Known, isQuoted: boolean): string {
  const unknown = isQuoted && !part.text.includes("@") ? UNKNOWN : UNKNOWN_WORDS;
  switch (part.type) {
    case "Literal":
    case "SingleQuoted":
    case "AnsiCQuoted":
      return part.value;
    case "DoubleQuoted":
    case "LocaleString":
      return flatten(part.parts, known, true);
    case "Glob":
      return part.kind === "star" ? ANY_NAME : ANY_CHAR;
    case "ExtendedGlob":
      return ANY_NAME;
    case "ProcessSubstitution":
      return PIPE;
    case "BraceExpansion": {
      const inner = part.parts?.map((each) =>
        each.type === "Literal" ? markBraces(each.text) : valueOf(each, known, false),
      );
      return inner ? OPEN + inner.join("") + CLOSE : markBraces(part.text);
    }
    case "CommandExpansion":
      return (isQuoted ? hereText(part.script) : undefined) ?? unknown;
    case "ArithmeticExpansion":
      return UNKNOWN;
    default:
      if (part.text === "$HOME" || part.text === "${HOME}") return known.home;
      return part.text === "$PWD" || part.text === "${PWD}" ? known.pwd : unknown;
  }
}

/** The output of `cat <<'EOF'`, which is how agents write a message of several lines. */
function hereText(script: ParsedScript | undefined): string | undefined {
  const command = script?.commands.length === 1 ? script.commands[0]?.command : undefined;
  if (command?.type !== "Command" || command.name?.text !== "cat" || command.prefix.length > 0)
    return undefined;
  const [input, ...others] = command.suffix;
  if (input?.type !== "HereDoc" || input.operator !== "<<" || others.length > 0) return undefined;
  return input.delimiter?.quoted && !input.descriptor ? input.body.text.trimEnd() : undefined;
}

function markBraces(raw: string): string {
  const marks: Record<string, string> = { "{": OPEN, ",": COMMA, "}": CLOSE };
  return raw.replace(/\\\n|\\(.)|[{,}]/g, (char, escaped?: string) => escaped ?? marks[char] ?? "");
}

function expandBraces(word: string, budget: Budget): string[] {
  budget.spend(word.length + 1);
  const found = INNERMOST_BRACES.exec(word);
  if (!found) return [word];
  const [whole, inner = ""] = found;

  const [before, after] = [word.slice(0, found.index), word.slice(found.index + whole.length)];
  const choices = inner.includes(COMMA) ? inner.split(COMMA) : sequence(inner, budget);
  return [...new Set(choices.flatMap((choice) => expandBraces(before + choice + after, budget)))].filter(
    Boolean,
  );
}

/** Counts out {1..9} and {01..10}. A sequence of letters, or with a step, is judged as a glob would be. */
function sequence(inner: string, budget: Budget): string[] {
  const ends = /^(\d+)\.\.(\d+)$/.exec(inner)?.slice(1);
  if (!ends) return [inner.includes("..") ? ANY_NAME : `{${inner}}`];
  const [low, high] = [Math.min(...ends.map(Number)), Math.max(...ends.map(Number))];
  const width = ends.some((end) => /^0\d/.test(end)) ? Math.max(...ends.map((end) => end.length)) : 0;
  budget.spend(Number.isSafeInteger(high) ? (high - low) * (width + 1) : Infinity);
  return Array.from({ length: high - low + 1 }, (_, i) => String(low + i).padStart(width, "0"));
}

/** What a word's globs match in `cwd` now. */
export function globbed(word: string, cwd: string, budget: Budget): string[] {
  if (!isGlob(word)) return [];
  let paths = [""];
  for (const segment of word.split("/")) {
    paths = paths.flatMap((path) => {
      const names = isGlob(segment) ? entriesOf(word.startsWith("/") ? path : `${cwd}/${path}`) : [segment];
      budget.spend(4 * names.length);
      return names.filter((name) => fits(segment, name)).map((name) => `${path}${name}/`);
    });
  }
  return paths.map((path) => path.slice(0, -1));
}

function fits(segment: string, name: string): boolean {
  if (name.startsWith(".") && !segment.startsWith(".")) return false;
  if (!segment.includes(ANY_NAME) && Array.from(name).length !== Array.from(segment).length) return false;
  return matchesAgent(starred(segment), name);
}

function entriesOf(folder: string): string[] {
  try {
    return readdirSync(folder);
  } catch {
    // The shell, too, passes over what it cannot list.
    return [];
  }
}
