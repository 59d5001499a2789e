import { type ASTNode, Environment, evaluate } from "@marcbachmann/cel-js";
import { LRUCache } from "lru-cache";
import { RE2JS } from "re2js";
import { CounterfoilError, messageOf, quote } from "../errors.js";
import { isNormalisable } from "../permissions/index.js";
import { isObject, type Json } from "../receipt/json.js";

// CEL, compiled once. All text is compared in NFC, so "disponível" is one word however it was typed.

export type Value = null | boolean | number | string | Value[] | Map<string, Value>;
export type Variables = Record<string, Value | Date>;

export interface Expression {
  readonly text: string;
  /** The names of the facts that it reads. */
  readonly facts: readonly string[];
  /** Throws `usage`. */
  evaluate(variables: Variables): unknown;
}

/**
 * The library's own `matches` and `duration` backtrack, so an agent's text could stall the gateway, and they cannot be
 * replaced. Calls of them are renamed to these, which are as long, so that positions hold. CEL specifies RE2 anyway.
 */
const RENAMED = { matches: "matche_", duration: "duratio_" };
const MAX_DURATION_CHARACTERS = 64;
const patterns = new LRUCache<string, RE2JS>({ max: 1000, memoMethod: (source) => RE2JS.compile(source) });

const BASE = new Environment({ enableOptionalTypes: true, homogeneousAggregateLiterals: false })
  .registerVariable("args", "map")
  .registerVariable("tool", "string")
  .registerVariable("agent", "string")
  .registerVariable("conversation", "dyn")
  .registerVariable("subject", "dyn")
  .registerVariable("now", "google.protobuf.Timestamp")
  .registerFunction(`string.${RENAMED.matches}(string): bool`, (text: string, source: string) =>
    patterns.memo(source).test(text),
  )
  .registerFunction(`${RENAMED.duration}(string): google.protobuf.Duration`, (text: string): unknown => {
    if (text.length > MAX_DURATION_CHARACTERS) throw new Error("the text is too long for a duration");
    return evaluate("duration(text)", { text });
  });
// Every JSON number is a double, and CEL alone would refuse `args.amount + 1`.
const ARITHMETIC: Record<string, (a: number, b: number) => number> = {
  "+": (a, b) => a + b,
  "-": (a, b) => a - b,
  "*": (a, b) => a * b,
  "/": (a, b) => a / b,
  "%": (a, b) => a % b,
};
for (const [sign, apply] of Object.entries(ARITHMETIC)) {
  for (const operation of [`double ${sign} int`, `int ${sign} double`])
    BASE.registerOperator(`${operation}: double`, (a: number | bigint, b: number | bigint) =>
      apply(Number(a), Number(b)),
    );
}
const CALL = BASE.clone().registerVariable("facts", "map");
const RESULT = CALL.clone()
  .registerVariable("result", "dyn")
  .registerVariable("result_text", "string")
  .registerVariable("outcome", "string");
const STAGES = { lookup: BASE, call: CALL, result: RESULT };

export type Stage = keyof typeof STAGES;

/** With `types`, one that can only have another type is refused now. */
export function compile(source: string, stage: Stage, ...types: string[]): Expression {
  const text = source.normalize();
  const facts = new Set<string>();
  let renamed = text;

  function rename(name: keyof typeof RENAMED, firstArgument: ASTNode): void {
    const at = text.lastIndexOf(name, firstArgument.start - 1);
    if (at >= 0) renamed = renamed.slice(0, at) + RENAMED[name] + renamed.slice(at + name.length);
  }

  function visit(node: unknown): void {
    if (Array.isArray(node)) {
      node.forEach(visit);
    } else if (isNode(node)) {
      const fact = factOf(node);
      if (fact !== undefined) return void facts.add(fact);
      if (node.op === "id" && node.args === "facts") throw new Error("name a fact as facts.NAME");
      if (node.op === "rcall" && node.args[0] === "matches") {
        const [pattern] = node.args[2];
        if (pattern?.op === "value" && typeof pattern.args === "string") patterns.memo(pattern.args);
        rename("matches", pattern ?? node);
      }
      if (node.op === "call" && node.args[0] === "duration") rename("duration", node.args[1][0] ?? node);
      visit(node.args);
    }
  }

  const run = explained(() => {
    visit(STAGES[stage].parse(text).ast);
    const parsed = STAGES[stage].parse(renamed);
    const { error, type = "dyn" } = parsed.check();
    if (error) throw error;
    if (types.length > 0 && type !== "dyn" && !types.includes(type))
      throw new Error(`it gives a ${type}, not a ${types.join(" or ")}`);
    return parsed;
  });
  return { text, facts: [...facts], evaluate: (variables) => explained((): unknown => run(variables)) };
}

function isNode(value: unknown): value is ASTNode {
  return typeof value === "object" && value !== null && "op" in value;
}

function factOf(node: ASTNode): string | undefined {
  if (node.op !== "." && node.op !== ".?") return undefined;
  const [object, name] = node.args;
  return object.op === "id" && object.args === "facts" ? name : undefined;
}

function explained<T>(step: () => T): T {
  try {
    return step();
  } catch (cause) {
    const summary = (cause as { summary?: string }).summary ?? messageOf(cause);
    throw new CounterfoilError(
      "usage",
      summary.replace(RENAMED.matches, "matches").replace(RENAMED.duration, "duration").slice(0, 200),
      {
        cause,
      },
    );
  }
}

export function composed(text: string): string {
  if (!isNormalisable(text))
    throw new CounterfoilError("usage", "a text has over 1,024 combining marks in a row");
  return text.normalize();
}

/** Objects become Maps, since the library cannot read one that has a member named "constructor". */
export function toValue(json: Json): Value {
  if (typeof json === "string") return composed(json);
  if (Array.isArray(json)) return json.map(toValue);
  if (!isObject(json)) return json;
  const members = new Map<string, Value>();
  for (const [name, value] of Object.entries(json)) {
    // The policy might judge the one, and the tool read the other.
    if (members.size === members.set(composed(name), toValue(value)).size)
      throw new CounterfoilError("usage", `the name ${quote(name)} occurs twice, in two Unicode spellings`);
  }
  return members;
}

/** What an expression gave, as JSON. An integer and its double are the same. */
export function fromValue(value: unknown): Json {
  if (typeof value === "bigint") return Number(value);
  if (Array.isArray(value)) return value.map(fromValue);
  if (value instanceof Date) return value.toISOString();
  if (value === null || typeof value === "string" || typeof value === "boolean") return value;
  if (typeof value === "number" && Number.isFinite(value)) return value;
  if (!(value instanceof Map) && Object.getPrototypeOf(value) !== Object.prototype)
    throw new CounterfoilError("usage", "it gives a value that has no JSON form");
  const members: [unknown, unknown][] = value instanceof Map ? [...value] : Object.entries(value as object);
  return Object.fromEntries(members.map(([name, each]) => [String(name), fromValue(each)]));
}
