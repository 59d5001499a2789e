import { Temporal } from "temporal-polyfill";
import { CounterfoilError, present, quote } from "../errors.js";
import { parseDuration } from "../receipt/time.js";
import type { LimitSource } from "./schema.js";

/** What one call takes from one limit. */
export interface Charge {
  /** Names the limit and the value of its key. */
  counter: string;
  /** These two are in billionths. */
  amount: bigint;
  max: bigint;
  /** When a charge made at `time` stops counting. */
  until: (time: number) => number;
  /** The limit's. */
  name: string;
  reason: string;
}

const BILLIONTHS = new Intl.NumberFormat("en-US", {
  useGrouping: false,
  minimumFractionDigits: 9,
  maximumFractionDigits: 9,
  roundingMode: "ceil",
});

/** From the number's decimal digits, so that 0.1 and 0.2 make exactly 0.3. */
export function billionths(amount: unknown): bigint {
  if (typeof amount === "bigint" && amount >= 0) return amount * 1_000_000_000n;
  if (typeof amount !== "number" || !Number.isFinite(amount) || amount < 0)
    throw new CounterfoilError("usage", "its sum is not a number of 0 or more");
  return BigInt(BILLIONTHS.format(String(amount) as `${number}`).replace(".", ""));
}

export function windowOf({ window, timezone }: LimitSource): Charge["until"] {
  if ((window === "day") !== (timezone !== undefined))
    throw new CounterfoilError("usage", 'the window "day" needs a timezone, and a rolling window takes none');
  if (timezone === undefined) {
    const length = present(parseDuration(window));
    return (now) => now + length;
  }

  function dayOf(now: number): { start: number; end: number } {
    try {
      const start = Temporal.Instant.fromEpochMilliseconds(now)
        .toZonedDateTimeISO(present(timezone))
        .startOfDay();
      return { start: start.epochMilliseconds, end: start.add({ days: 1 }).startOfDay().epochMilliseconds };
    } catch {
      throw new CounterfoilError(
        "usage",
        `${quote(String(timezone))} is not a time zone, such as America/Sao_Paulo`,
      );
    }
  }
  let day = dayOf(Date.now());
  return (now) => (now >= day.start && now < day.end ? day : (day = dayOf(now))).end;
}
