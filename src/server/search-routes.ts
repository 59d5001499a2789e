import * as v from "valibot";
import * as api from "../client/api.js";
import { textOf } from "../crypto/bytes.js";
import { CounterfoilError, present, quote } from "../errors.js";
import type { Item, LedgerReads } from "../ledger/reads.js";
import type { Search } from "../ledger/search.js";
import { hashOf } from "../receipt/json.js";
import { Count, Hash } from "../receipt/shape.js";
import { parseQueryTime } from "../receipt/time.js";
import { FIELDS } from "../rules/filter.js";
import type { AddRoute } from "./route.js";

const DEFAULT_LIMIT = 50;
const MAX_ITEMS = 1000;

const text = v.optional(v.string());
const time = v.optional(api.described(v.string(), "RFC 3339. A period includes its start, and not its end."));
const paging = (max: number) => ({
  limit: v.optional(v.pipe(v.number(), v.integer(), v.minValue(1), v.maxValue(max))),
  cursor: v.optional(api.described(v.string(), "The next of the page before.")),
});
const filters = {
  ...v.entriesFromList(FIELDS, text),
  since: time,
  until: time,
  logged_since: time,
  logged_until: time,
  order: v.optional(v.picklist(["newest", "oldest"])),
  tree_size: v.optional(api.described(Count, "Look only among the first this many entries.")),
};
const ReceiptsQuery = v.strictObject({ ...filters, ...paging(MAX_ITEMS) });
const Listed = v.strictObject({
  index: api.described(v.string(), `Up to ${api.MAX_LISTED} indexes, with commas between.`),
  tree_size: Count,
});

/** Entries and findings: one, a list, or those that a search finds. */
export function addSearchRoutes(get: AddRoute, reads: LedgerReads): void {
  const one = async (reference: number | string) => toWire(await reads.item(reference));
  get({
    url: "/v1/receipts/:hash",
    summary: "An entry, by its receipt_hash",
    access: "reader",
    params: v.object({ hash: Hash }),
    reply: api.EntryReply,
    handle: ({ params }) => one(params.hash),
  });

  get({
    url: "/v1/entries/:index",
    summary: "An entry, by its index",
    access: "reader",
    params: v.object({ index: Count }),
    reply: api.EntryReply,
    handle: ({ params }) => one(params.index),
  });

  get({
    url: "/v1/entries/:index/neighbours",
    summary: "The indexes of the entries before and after it in its chain",
    access: "reader",
    params: v.object({ index: Count }),
    reply: api.NeighboursReply,
    async handle({ params }) {
      const { previous = null, next = null } = await reads.neighbours(params.index);
      return { previous, next };
    },
  });

  get({
    url: "/v1/receipts",
    summary: "A page of the entries that match every filter",
    access: "reader",
    query: ReceiptsQuery,
    reply: v.object({ items: v.array(api.EntryReply), next: api.Next }),
    async handle({ query }) {
      const search = searchOf(query);
      const { items, next } = await reads.search(search, query.tree_size);
      return { items: items.map(toWire), next: cursorOf(search.order, next) };
    },
  });

  get({
    url: "/v1/matches",
    summary: "A page of just their indexes",
    access: "reader",
    query: v.strictObject({ ...filters, ...paging(api.MAX_MATCHES) }),
    reply: api.MatchesReply,
    async handle({ query }) {
      const search = searchOf(query);
      const { indexes, next } = await reads.matches(search, query.tree_size);
      return { indexes, next: cursorOf(search.order, next) };
    },
  });

  get({
    url: "/v1/entries",
    summary: "The entries at these indexes, each with its inclusion proof",
    access: "reader",
    query: Listed,
    reply: api.EntriesReply,
    async handle({ query }) {
      const items = await reads.provedItems(numbersIn("index", query.index), query.tree_size);
      return { items: items.map((item) => ({ ...toWire(item), proof: item.proof })) };
    },
  });

  get({
    url: "/v1/support",
    summary: "The other entries that an evidence bundle about these must hold",
    access: "reader",
    query: Listed,
    reply: api.SupportReply,
    async handle({ query }) {
      const { control, cited } = await reads.support(numbersIn("index", query.index), query.tree_size);
      return { control: [...control], cited: [...cited] };
    },
  });

  get({
    url: "/v1/findings",
    summary: "A page of the open findings, oldest first",
    access: "reader",
    query: v.strictObject(paging(MAX_ITEMS)),
    reply: api.FindingsReply,
    async handle({ query: { cursor, limit = DEFAULT_LIMIT } }) {
      const { items, next } = await reads.findings(placeOf("oldest", cursor) ?? 0, limit);
      return { items, next: cursorOf("oldest", next) };
    },
  });

  get({
    url: "/v1/activity",
    summary: "How many entries claim a time in each period, by decision",
    access: "reader",
    query: v.strictObject({
      bounds: api.described(
        v.string(),
        "Rising Unix milliseconds, with commas. Each period ends at the next.",
      ),
    }),
    reply: api.ActivityReply,
    async handle({ query }) {
      const bounds = numbersIn("bounds", query.bounds, api.MAX_PERIODS + 1);
      if (bounds.length < 2 || bounds.some((bound, i) => bound <= (bounds[i - 1] ?? -1)))
        throw new CounterfoilError("usage", "bounds must be two or more times, each later than the last");
      return { periods: await reads.activity(bounds) };
    },
  });
}

function searchOf(query: v.InferOutput<typeof ReceiptsQuery>): Search {
  const { order = "newest", limit = DEFAULT_LIMIT, cursor } = query;
  function instant(name: "since" | "until" | "logged_since" | "logged_until"): number | undefined {
    const given = query[name];
    const parsed = given === undefined ? undefined : parseQueryTime(given);
    if (given === undefined || parsed !== undefined) return parsed;
    throw new CounterfoilError("usage", `${name}: ${quote(given)} is not an RFC 3339 time with its zone`);
  }
  return {
    ...query,
    since: instant("since"),
    until: instant("until"),
    loggedSince: instant("logged_since"),
    loggedUntil: instant("logged_until"),
    order,
    limit,
    after: placeOf(order, cursor),
  };
}

function cursorOf(order: Search["order"], place: number | undefined): string | null {
  return place === undefined ? null : api.cursorAt(order, place);
}

function placeOf(order: Search["order"], cursor: string | undefined): number | undefined {
  if (cursor === undefined) return undefined;
  const [, made, place] = /^(newest|oldest)-(\d{1,15})$/.exec(cursor) ?? [];
  if (made === order) return Number(present(place));
  throw new CounterfoilError("usage", `${quote(cursor)} is not a cursor of a search in the order "${order}"`);
}

function numbersIn(name: string, list: string, max = api.MAX_LISTED): number[] {
  const parts = list.split(",");
  if (parts.length <= max && parts.every((part) => /^\d{1,15}$/.test(part))) return parts.map(Number);
  throw new CounterfoilError("usage", `${name} must be up to ${max} numbers, with commas between`);
}

function toWire({ index, leaf, loggedAt, findings }: Item): v.InferOutput<typeof api.EntryReply> {
  const receipt: unknown = JSON.parse(textOf(leaf));
  return {
    index,
    receipt_hash: hashOf(leaf),
    logged_at: loggedAt === api.UNKNOWN_TIME ? null : new Date(loggedAt).toISOString(),
    receipt,
    findings,
  };
}
