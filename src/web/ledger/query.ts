import { CounterfoilError, quote } from "../../errors.js";
import { parseQueryTime } from "../../receipt/time.js";
import { FIELDS, termsFrom } from "../../rules/filter.js";
import type { LedgerClient, Query } from "../../verify.js";
import { listOf } from "../../client/lists.js";

export const TIMES = ["since", "until", "logged_since", "logged_until"] as const;
export const FILTERS = [...FIELDS, ...TIMES, "order"] as const;
const PAGE = 25;

/** A link that is wrong is refused: to pass over part of it would show more than it asks for. */
export function queryOf(params: URLSearchParams): Query {
  for (const name of params.keys()) {
    if (![...FILTERS, "after", "before"].includes(name))
      throw badLink(`it has the unknown filter ${quote(name)}`);
    if (params.getAll(name).length > 1) throw badLink(`it has ${name} twice`);
  }
  const [since, until, loggedSince, loggedUntil] = TIMES.map((name) => {
    const text = params.get(name);
    const time = text === null ? undefined : parseQueryTime(text);
    if (text === null || time !== undefined) return time;
    throw badLink(`${name} is not a time with its zone, such as 2027-01-02T15:04:05Z`);
  });
  const order = params.get("order") ?? "newest";
  if (order !== "newest" && order !== "oldest") throw badLink("order is newest or oldest");
  return { ...termsFrom(Object.fromEntries(params)), since, until, loggedSince, loggedUntil, order };
}

/** The page after or before the entry that the link names, and the places from which the pages beside it start. */
export async function pageOf(client: LedgerClient, query: Query, params: URLSearchParams) {
  const [after, before] = ["after", "before"].map((name) => placeIn(params, name));
  const isBack = before !== undefined;
  const backwards = { order: query.order === "oldest" ? "newest" : "oldest", after: before } as const;
  const found = await listOf(client.search({ ...query, after, ...(isBack && backwards), limit: PAGE + 1 }));
  const hasMore = found.length > PAGE;
  const entries = isBack ? found.slice(0, PAGE).reverse() : found.slice(0, PAGE);
  return {
    entries,
    before: (isBack ? hasMore : after !== undefined) ? entries[0]?.index : undefined,
    after: isBack || hasMore ? entries.at(-1)?.index : undefined,
  };
}

export type Page = Awaited<ReturnType<typeof pageOf>>;

function placeIn(params: URLSearchParams, name: string): number | undefined {
  const text = params.get(name);
  if (text === null) return undefined;
  if (/^\d{1,14}$/.test(text)) return Number(text);
  throw badLink(`${name} is not the number of an entry`);
}

function badLink(why: string): CounterfoilError {
  return new CounterfoilError("usage", `this link is wrong: ${why}`);
}
