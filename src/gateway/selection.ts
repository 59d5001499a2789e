import * as v from "valibot";
import { inPages } from "../client/lists.js";
import { present } from "../errors.js";
import { canonical, isObject, type Json } from "../receipt/json.js";
import { shaped } from "../receipt/shape.js";
import { type DecisionDetails, DETAILS, HEAD, type OutcomeDetails, RUNNING } from "./layout.js";
import { keptReceipts } from "./records.js";
import type { Rows } from "./state.js";

const Selection = v.pipe(
  v.strictObject({
    conversation: v.optional(v.string()),
    /** It stands in the call's arguments, result, context or reason, in any case, as a whole word or address. */
    value: v.optional(v.pipe(v.string(), v.regex(/\S/, "must not be blank"))),
    /** Also as part of a longer one. */
    anywhere: v.optional(v.boolean()),
    /** It began before this time, in Unix milliseconds. */
    before: v.optional(v.number()),
  }),
  v.check(
    ({ conversation, value, before }) => (conversation ?? value ?? before) !== undefined,
    "must have a conversation, a value or an age",
  ),
  v.check(
    ({ value, anywhere }) => !anywhere || value !== undefined,
    "must have a value to look for anywhere",
  ),
);

/** Which calls to erase. A call must meet all that are given. */
export type Selection = v.InferOutput<typeof Selection>;

export interface Selected {
  /** Of the receipts whose values are to go. A call goes whole: its request, its decisions and its outcome. */
  numbers: number[];
  /** The call of each of those, and of those that were selected earlier. */
  callOf: Map<number, CallId>;
  /** How many receipts the journal had. */
  size: number;
  /** Calls that were passed over: they have not ended, or they hold the value only inside a longer one. */
  running: number;
  partial: number;
}

type CallId = string | number;

/** Rows may be large, and each is a read of its own. */
const READS_AT_ONCE = 16;

interface Call {
  numbers: number[];
  isOld: boolean;
  holds: Holding;
}

/** The more, the surer. */
const HOLDS = { nothing: 0, part: 1, whole: 2 } as const;
type Holding = number;

/** After an `earlier` selection it looks only at the receipts since, where that one's calls may have gone on. */
export async function select(rows: Rows, selection: Selection, earlier?: Selected): Promise<Selected> {
  const { conversation, value, anywhere, before } = shaped(
    Selection,
    selection,
    "what is to be erased",
    "usage",
  );
  const holding = value === undefined ? () => HOLDS.whole : finderOf(value);
  const size = (await rows.get(HEAD))?.size ?? 0;
  const taken = new Set(earlier?.callOf.values());

  const callOf = new Map(earlier?.callOf);
  const calls = new Map<CallId, Call>();
  for await (const page of inPages(keptReceipts(rows, conversation, earlier?.size), READS_AT_ONCE)) {
    const all = await Promise.all(page.map(({ number }) => rows.get(DETAILS(number))));
    for (const [i, { number, receipt }] of page.entries()) {
      const details = all[i];
      if (!details) continue;
      // A call that names a request and has other arguments is no part of it.
      const request =
        receipt.request_id === undefined
          ? number
          : canonical([receipt.request_id, receipt.tool_args_hash ?? null]);
      const id = "decision" in details ? (callOf.get(details.decision) ?? details.decision) : request;
      const call = calls.get(id) ?? {
        numbers: [],
        isOld: taken.has(id) || details.time < (before ?? Infinity),
        holds: taken.has(id) ? HOLDS.whole : HOLDS.nothing,
      };
      call.numbers.push(number);
      call.holds = Math.max(call.holds, holding(valuesIn(details)));
      calls.set(id, call);
      callOf.set(number, id);
    }
  }

  const running = new Set<number>();
  for await (const [, { number }] of rows.scan(RUNNING.prefix)) running.add(number);
  const old = [...calls.values()].filter(({ isOld }) => isOld);
  const matching = old.filter(({ holds }) => holds >= (anywhere ? HOLDS.part : HOLDS.whole));
  // Its result is still to come, and is checked against its arguments.
  const ended = matching.filter(({ numbers }) => !numbers.some((number) => running.has(number)));
  const numbers = ended.flatMap((call) => call.numbers).sort((a, b) => a - b);
  return {
    numbers,
    callOf: new Map([
      ...(earlier?.callOf ?? []),
      ...numbers.map((number) => [number, present(callOf.get(number))] as const),
    ]),
    size,
    running: matching.length - ended.length,
    partial: anywhere ? 0 : old.filter(({ holds }) => holds === HOLDS.part).length,
  };
}

function valuesIn(details: DecisionDetails | OutcomeDetails): (Json | undefined)[] {
  const { args, cwd } = "decision" in details ? (details.changed ?? {}) : details;
  return [args, cwd, "result" in details ? details.result : undefined, details.context, details.reason];
}

function folded(text: string): string {
  return text.normalize("NFKC").toUpperCase();
}

/** Erasing cannot be undone, so "c-7" must not take "c-77", nor "ana@example.com" "joana@example.com.br". */
function finderOf(value: string): (within: Json | undefined | (Json | undefined)[]) => Holding {
  const wanted = folded(value.trim());
  const word = "[\\p{L}\\p{M}\\p{N}_]";
  // Digits are also joined as in 42,50 and 10:42:07.
  const [start, end] = [/^\d/.test(wanted) ? "(?<!\\d[,:/])" : "", /\d$/.test(wanted) ? "(?![,:/]\\d)" : ""];
  const literal = wanted.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&");
  const whole = new RegExp(`(?<!${word}[.@+'’-]?)${start}${literal}${end}(?![.@+-]?${word})`, "u");

  return function holding(within): Holding {
    if (within === undefined || within === null) return HOLDS.nothing;
    const inside = Array.isArray(within) ? within : isObject(within) ? Object.entries(within) : undefined;
    if (inside) return inside.reduce<Holding>((most, each) => Math.max(most, holding(each)), HOLDS.nothing);
    const text = folded(typeof within === "string" ? within : JSON.stringify(within));
    if (!text.includes(wanted)) return HOLDS.nothing;
    // A result is often JSON as text, where a line starts after the letters of an escape.
    return whole.test(text) || whole.test(text.replace(/\\[NRT]/g, " ")) ? HOLDS.whole : HOLDS.part;
  };
}
