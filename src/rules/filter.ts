import { APPROVAL } from "../receipt/claims.js";
import { readHash } from "../receipt/shape.js";
import { roleFor } from "./registry.js";
import type { Ruled } from "./rulebook.js";

// What entries are searched by. The ledger's indexes, the client's check of its answers and the audit share this.

/** As a rule, the earlier a field stands here, the fewer entries share a value of it. */
export const FIELDS = [
  "cites",
  "action",
  "approval",
  "conversation",
  "approver",
  "agent",
  "signer",
  "tool",
  "policy",
  "decision",
  "type",
] as const;

/** Those whose values are hashes. */
const HASH_FIELDS: readonly Field[] = ["cites", "action", "approval"];

export type Field = (typeof FIELDS)[number];

/** Signed fields only, and the name under which the key is registered. `time` is in Unix milliseconds. */
export type Facets = Record<Field, string | undefined> & { time: number | undefined };

/** An entry must have every value given, exactly. Claimed times run from `since` up to but not including `until`. */
export interface Filter extends Partial<Record<Field, string | undefined>> {
  since?: number | undefined;
  until?: number | undefined;
}

export function facetsOf({ hash, claims, signer }: Omit<Ruled, "index">): Facets {
  const { type, action, conversation, approver, tool, policy, decision, time } = claims;
  return {
    cites: claims.decisionRef,
    action,
    approval: type === APPROVAL ? hash : claims.approvalRef,
    conversation,
    approver,
    agent: claims.agent ?? (roleFor(claims) === "gateway" ? signer.name : undefined),
    signer: signer.name,
    tool,
    policy,
    decision,
    type,
    time,
  };
}

/** The terms of a filter from what a person typed. */
export function termsFrom(given: Pick<Filter, Field>): Filter {
  const valueOf = (field: Field, text = given[field]) =>
    text && HASH_FIELDS.includes(field) ? (readHash(text) ?? text) : text;
  return Object.fromEntries(FIELDS.map((field) => [field, valueOf(field)]));
}

/** The fields that a filter names, with their values as facets spell them. */
export function termsIn(filter: Filter): [Field, string][] {
  return FIELDS.flatMap((field): [Field, string][] => {
    const value = filter[field];
    return value === undefined ? [] : [[field, field === "decision" ? value.toLowerCase() : value]];
  });
}

export function boundsTime({ since, until }: Filter): boolean {
  return since !== undefined || until !== undefined;
}

/** False for NaN, which stands for an entry with no time. */
export function isInPeriod(time: number, { since = -Infinity, until = Infinity }: Filter): boolean {
  return time >= since && time < until;
}

export function matcherOf(filter: Filter): (facets: Facets) => boolean {
  const terms = termsIn(filter);
  return (facets) =>
    terms.every(([field, value]) => facets[field] === value) &&
    (!boundsTime(filter) || isInPeriod(facets.time ?? NaN, filter));
}
