import { inPages } from "../client/lists.js";
import { CounterfoilError } from "../errors.js";
import { textIn } from "../receipt/claims.js";
import { isObject, type Json } from "../receipt/json.js";
import { type DecisionDetails, DETAILS, type OutcomeDetails, RUNNING } from "./layout.js";
import { keptReceipts } from "./records.js";
import type { Rows } from "./state.js";

/** Which calls to erase. A call must meet all that are given. */
export interface Selection {
  conversation?: string | undefined;
  /** It stands in the call's arguments, result, context or reason, in any case, as a whole word or address. */
  value?: string | undefined;
  /** Also as part of a longer one. */
  anywhere?: boolean | undefined;
  /** It was made before this time, in Unix milliseconds. */
  before?: number | undefined;
}

export interface Selected {
  /** Of the receipts whose values are to go. A call goes whole: its request, its decisions and its outcome. */
  numbers: number[];
  calls: number;
  /** Calls that were passed over: they have not ended, or they hold the value only inside a longer one. */
  running: number;
  partial: number;
}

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

export async function select(rows: Rows, selection: Selection): Promise<Selected> {
  const { conversation, value, anywhere, before } = selection;
  if (conversation === undefined && value === undefined && before === undefined)
    throw new CounterfoilError("usage", "say what to erase: a conversation, a value or an age");
  const holding = value === undefined ? () => HOLDS.whole : finderOf(value);

  const calls = new Map<string | number, Call>();
  for await (const page of inPages(keptReceipts(rows, conversation), READS_AT_ONCE)) {
    const all = await Promise.all(page.map(({ number }) => rows.get(DETAILS(number))));
    for (const [i, { number, receipt }] of page.entries()) {
      const details = all[i];
      if (!details) continue;
      const id = textIn(receipt.request_id) ?? ("decision" in details ? details.decision : number);
      const call = calls.get(id) ?? {
        numbers: [],
        isOld: details.time < (before ?? Infinity),
        holds: HOLDS.nothing,
      };
      call.numbers.push(number);
      call.holds = Math.max(call.holds, holding(valuesIn(details)));
      calls.set(id, call);
    }
  }

  const running = new Set<number>();
  for await (const [, { number }] of rows.scan(RUNNING.prefix)) running.add(number);
  const old = [...calls.values()].filter(({ isOld }) => isOld);
  const matching = old.filter(({ holds }) => holds >= (anywhere ? HOLDS.part : HOLDS.whole));
  // Its result is still to come, and is checked against its arguments.
  const ended = matching.filter(({ numbers }) => !numbers.some((number) => running.has(number)));
  return {
    numbers: ended.flatMap(({ numbers }) => numbers).sort((a, b) => a - b),
    calls: ended.length,
    running: matching.length - ended.length,
    partial: anywhere ? 0 : old.filter(({ holds }) => holds === HOLDS.part).length,
  };
}

function valuesIn(details: DecisionDetails | OutcomeDetails): (Json | undefined)[] {
  const { args, cwd } = "decision" in details ? (details.changed ?? {}) : details;
  return [args, cwd, "result" in details ? details.result : undefined, details.context, details.reason];
}

function folded(text: string): string {
  return text.normalize("NFKC").toLowerCase();
}

/** Erasing cannot be undone, so "c-7" must not take "c-77", nor "ana@example.com" "joana@example.com.br". */
function finderOf(value: string): (within: Json | undefined | (Json | undefined)[]) => Holding {
  const wanted = folded(value.trim());
  if (wanted === "") throw new CounterfoilError("usage", "the value to erase is empty");
  const word = "[\\p{L}\\p{N}_]";
  const literal = wanted.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&");
  const whole = new RegExp(`(?<!${word}[.@+-]?)${literal}(?![.@+-]?${word})`, "u");

  return function holding(within): Holding {
    if (within === undefined || within === null) return HOLDS.nothing;
    const inside = Array.isArray(within) ? within : isObject(within) ? Object.entries(within) : undefined;
    if (inside) return inside.reduce<Holding>((most, each) => Math.max(most, holding(each)), HOLDS.nothing);
    const text = folded(typeof within === "string" ? within : JSON.stringify(within));
    return !text.includes(wanted) ? HOLDS.nothing : whole.test(text) ? HOLDS.whole : HOLDS.part;
  };
}
