import canonicalize from "canonicalize";
import { type ParseErrorCode, printParseErrorCode, visit } from "jsonc-parser";
import { hex, textOf, utf8 } from "../crypto/bytes.js";
import { sha256 } from "../crypto/index.js";
import { CounterfoilError, type ErrorCode, messageOf, present, quote } from "../errors.js";

export type Json = null | boolean | number | string | Json[] | JsonObject;
export interface JsonObject {
  [name: string]: Json;
}

export const MAX_DEPTH = 64;
/** One value as written, with room for the spacing and \u escapes of the largest entry. */
export const MAX_TEXT_BYTES = 1 << 20;

export function isObject(value: Json | undefined): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function without(fields: JsonObject, ...names: string[]): JsonObject {
  return Object.fromEntries(Object.entries(fields).filter(([name]) => !names.includes(name)));
}

/** RFC 8785, for a value that came from `parseJson` or `toJson`. */
export function canonical(value: Json): string {
  // RFC 8785 is JSON.stringify with names sorted, and most receipts arrive sorted: that is three times as quick.
  return isSorted(value) ? JSON.stringify(value) : present(canonicalize(value));
}

function isSorted(value: Json | undefined): boolean {
  if (Array.isArray(value)) return value.every(isSorted);
  if (!isObject(value)) return true;
  let previous: string | undefined;
  for (const name of Object.keys(value)) {
    if ((previous !== undefined && previous > name) || !isSorted(value[name])) return false;
    previous = name;
  }
  return true;
}

export function hashOf(bytes: Uint8Array): string {
  return `sha256:${hex.encode(sha256(bytes))}`;
}

/** `sha256:` and the hex SHA-256 of a value's RFC 8785 form. Of a whole receipt, this is its `receipt_hash`. */
export function digest(value: unknown): string {
  return digestOf(toJson(value));
}

/** The same, for a value that came from `parseJson` or `toJson`. */
export function digestOf(value: Json): string {
  return hashOf(utf8(canonical(value)));
}

/** Reads JSON that every other parser reads the same way, and refuses the rest by name. */
export function parseJson(bytes: Uint8Array, maxDepth = MAX_DEPTH, maxBytes = MAX_TEXT_BYTES): Json {
  if (bytes.length > maxBytes) {
    throw new CounterfoilError("entry_too_large", `the JSON text of one entry is over ${maxBytes >> 20} MiB`);
  }
  let text;
  try {
    text = textOf(bytes);
  } catch (error) {
    const shown = new TextDecoder().decode(bytes);
    throw new CounterfoilError(
      "invalid_utf8",
      `${messageOf(error)}; see ${positionIn(shown, shown.indexOf("\ufffd"))}`,
    );
  }
  return parseJsonText(text, maxDepth);
}

export function parseJsonText(text: string, maxDepth = MAX_DEPTH): Json {
  let value;
  try {
    value = JSON.parse(text) as Json;
  } catch {
    refuseSyntax(text, maxDepth);
  }
  // Every name in the text ends as NAME_END does. So if the value has that many, none was lost to a duplicate.
  let ends = 0;
  while (NAME_END.test(text)) ends++;
  if (namesIn(value, maxDepth) !== ends) refuseAmbiguity(text, maxDepth);
  return value;
}

const NAME_END = /"\s*:/g;

/**
 * How many names a value has at all its levels. It is NaN if anything in it needs a closer look: most values need
 * none, and that look costs more than parsing.
 */
function namesIn(value: unknown, maxDepth: number): number {
  if (typeof value === "string") return value.isWellFormed() ? 0 : NaN;
  if (typeof value === "number") return Math.abs(value) <= Number.MAX_SAFE_INTEGER ? 0 : NaN;
  if (typeof value === "boolean" || value === null) return 0;
  if (typeof value !== "object" || maxDepth === 0 || "toJSON" in value) return NaN;
  let names = 0;
  if (Array.isArray(value)) {
    for (let i = 0; i < value.length && names >= 0; i++) names += namesIn(value[i], maxDepth - 1);
    return names;
  }
  if (Object.prototype.toString.call(value) !== "[object Object]") return NaN;
  for (const name of Object.keys(value)) {
    const member = (value as Record<string, unknown>)[name];
    if (member !== undefined) names += 1 + namesIn(name, 0) + namesIn(member, maxDepth - 1);
    if (Number.isNaN(names)) break;
  }
  return names;
}

/** JSON.parse does not always say where the fault is, and quotes text that may be secret. */
function refuseSyntax(text: string, maxDepth: number): never {
  let depth = 0;
  const enter = (at: number) => {
    if (++depth > maxDepth) throw tooDeep(text, at);
  };
  const leave = () => {
    depth--;
  };
  function onError(code: ParseErrorCode, at: number): never {
    const fault = printParseErrorCode(code)
      .replace(/\B[A-Z]/g, " $&")
      .toLowerCase();
    throw refusal("invalid_json", `invalid JSON: ${fault}`, text, at);
  }
  const visitor = {
    onObjectBegin: enter,
    onArrayBegin: enter,
    onObjectEnd: leave,
    onArrayEnd: leave,
    onError,
  };
  visit(text, visitor, { disallowComments: true });
  throw new CounterfoilError("invalid_json", "invalid JSON");
}

/** A copy of a program's value, under the same rules as text. `toJSON` applies; undefined members are left out. */
export function toJson(value: unknown): Json {
  return parseJsonText(jsonTextOf(value));
}

/** The same without a copy, for what JSON.parse returned. */
export function asJson(parsed: unknown): Json {
  return namesIn(parsed, MAX_DEPTH) >= 0 ? (parsed as Json) : toJson(parsed);
}

/** The first half of `toJson`: it refuses what JSON cannot hold, and leaves what is ambiguous to the parser. */
export function jsonTextOf(value: unknown): string {
  let text;
  try {
    text = JSON.stringify(value, namesIn(value, MAX_DEPTH) >= 0 ? undefined : refuseLossy) as
      string | undefined;
  } catch (error) {
    throw new CounterfoilError("malformed", `the value has no JSON form: ${messageOf(error)}`);
  }
  if (text === undefined) throw new CounterfoilError("malformed", "undefined has no JSON form; use null");
  return text;
}

/** JSON.stringify writes NaN as null and a Map as {}, so different values would share a digest. */
function refuseLossy(this: Record<string, unknown>, name: string, value: unknown): unknown {
  // `value` is what any toJSON made of it.
  const given = this[name];
  const tag = Object.prototype.toString
    .call(ArrayBuffer.isView(given) || value === null ? given : value)
    .slice(8, -1);
  const isKept =
    tag === "Number"
      ? Number.isFinite(value)
      : tag === "Undefined"
        ? !Array.isArray(this)
        : JSON_TAGS.includes(tag);
  if (!isKept) throw new Error(`${quote(name)} is ${tag === "Number" ? String(value) : `of type ${tag}`}`);
  return value;
}

const JSON_TAGS = ["String", "Object", "Array", "Boolean", "Null"];

const NUMBER = /[-+.\deE]+/y;

/** Looks for what JSON.parse lets through in silence (RFC 8785 §3.1). `text` is valid JSON. */
function refuseAmbiguity(text: string, maxDepth: number): void {
  const refuse = (code: ErrorCode, what: string, at: number) => refusal(code, what, text, at);
  /** The names so far in each open object or array. */
  const open: Set<string>[] = [];
  const hasEscapes = text.includes("\\");
  let [opening, closing] = [0, 0];
  const lastString = () =>
    hasEscapes ? (JSON.parse(text.slice(opening, closing + 1)) as string) : text.slice(opening + 1, closing);
  const mayHaveSurrogates = !text.isWellFormed() || (hasEscapes && /\\ud/i.test(text));

  for (let at = 0; at < text.length; at++) {
    const char = text.charAt(at);
    if (char === '"') {
      opening = at;
      at = closing = closingQuote(text, at);
      if (mayHaveSurrogates && !lastString().isWellFormed())
        throw refuse("lone_surrogate", "a string has a lone surrogate", opening);
    } else if (char === ":") {
      const name = lastString();
      const names = present(open.at(-1));
      if (names.size === names.add(name).size)
        throw refuse("duplicate_name", `duplicate name ${quote(name)}`, opening);
    } else if (char === "{" || char === "[") {
      if (open.push(new Set()) > maxDepth) throw tooDeep(text, at);
    } else if (char === "}" || char === "]") {
      open.pop();
    } else if (char === "-" || (char >= "0" && char <= "9")) {
      NUMBER.lastIndex = at;
      const literal = present(NUMBER.exec(text)?.[0]);
      const fault = numberFault(literal);
      if (fault) throw refuse("unsafe_number", `${quote(literal)} ${fault}; write it as a string`, at);
      at += literal.length - 1;
    }
  }
}

/**
 * Neighbouring integers beyond 2^53 - 1 share one canonical form, so one signature would cover them all.
 * RFC 8785 prints any number below 1e21 in plain digits; what is refused in that form is refused in every form.
 */
function numberFault(literal: string): string | undefined {
  const size = Math.abs(Number(literal));
  if (size <= Number.MAX_SAFE_INTEGER) return undefined;
  if (size < 1e21 || !/[.eE]/.test(literal)) return "is an unsafe integer, beyond ±(2^53 - 1)";
  return size === Infinity ? "overflows a double" : undefined;
}

function closingQuote(text: string, opening: number): number {
  for (let at = text.indexOf('"', opening + 1); ; at = text.indexOf('"', at + 1)) {
    let backslashes = 0;
    while (text[at - 1 - backslashes] === "\\") backslashes++;
    if (backslashes % 2 === 0) return at;
  }
}

function tooDeep(text: string, at: number): CounterfoilError {
  return refusal("too_deep", `nesting is deeper than ${MAX_DEPTH}`, text, at);
}

function refusal(code: ErrorCode, what: string, text: string, at: number): CounterfoilError {
  return new CounterfoilError(code, `${what}, at ${positionIn(text, at)}`);
}

function positionIn(text: string, at: number): string {
  const lines = text.slice(0, at).split("\n");
  const column = `column ${present(lines.at(-1)).length + 1}`;
  return lines.length === 1 ? column : `line ${lines.length}, ${column} of the value`;
}
