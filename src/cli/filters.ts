import type { Query } from "../client/search.js";
import { CounterfoilError } from "../errors.js";
import { formatTime } from "../receipt/time.js";
import { type Field, type Filter, termsFrom } from "../rules/filter.js";
import { readInstant, type ZoneOption } from "./inputs.js";

export interface FilterOptions extends ZoneOption, Partial<Record<Field, string>> {
  since?: string;
  until?: string;
}

export interface QueryOptions extends FilterOptions {
  loggedSince?: string;
  loggedUntil?: string;
  order?: Query["order"];
  limit?: number;
  sample?: number;
}

/** Undefined if no filter was given. */
export async function readFilter(options: FilterOptions): Promise<Filter | undefined> {
  const filter = {
    ...(await readPeriod(options, "--", options.since, options.until)),
    ...termsFrom(options),
  };
  return isEmpty(filter) ? undefined : filter;
}

export async function readQuery(options: QueryOptions): Promise<Query | undefined> {
  const { order, limit, sample } = options;
  const logged = await readPeriod(options, "--logged-", options.loggedSince, options.loggedUntil);
  const query = {
    ...(await readFilter(options)),
    loggedSince: logged.since,
    loggedUntil: logged.until,
    limit,
    sample,
  };
  return isEmpty(query) ? undefined : { ...query, order };
}

async function readPeriod(options: ZoneOption, prefix: string, from?: string, to?: string) {
  const since = await readInstant(`${prefix}since`, from, options);
  // "Until the 31st" includes the 31st.
  const until = await readInstant(`${prefix}until`, to, options, "end");
  if ((since ?? -Infinity) >= (until ?? Infinity))
    throw new CounterfoilError("usage", `${prefix}since must be before ${prefix}until`);
  return { since, until };
}

function isEmpty(values: object): boolean {
  return Object.values(values).every((value) => value === undefined);
}

/** A filter as a report states it, with its dates resolved. */
export function describeFilter(filter: Filter): Record<string, string> {
  const given = Object.entries(filter).filter(([, value]) => value !== undefined) as [
    string,
    string | number,
  ][];
  return Object.fromEntries(
    given.map(([name, value]) => [name, typeof value === "number" ? formatTime(value) : value]),
  );
}

/** The part of `entryRow` which fits a terminal. */
export const ENTRY_COLUMNS = ["index", "time", "agent", "tool", "decision", "type", "signer"] as const;
