import type { Inspected } from "../permissions/index.js";
import type { Clauses } from "./clauses.js";
import type { PolicyDocument } from "./document.js";
import type { Scope } from "./scope.js";

const REQUEST_LIFETIME_MS = 24 * 3_600_000;

export interface Approval {
  /** Undefined is every registered approver. */
  by: string[] | undefined;
  lifetimeMs: number;
}

/**
 * In each document, clauses count until one is for the whole call, and an approver must be named by all that count.
 * Otherwise `git status; rm -r x` would go to whoever may approve `git status`.
 * `naming` is the document that must have such a clause: the local one if it has the section, or else the managed.
 */
export async function approvalOf(
  call: Inspected,
  scope: Scope,
  clauses: Clauses["approvals"],
  naming: PolicyDocument | undefined,
): Promise<Approval> {
  const settled = new Set<boolean>();
  let by: string[] | undefined;
  let lifetimeMs: number | undefined;
  for (const clause of clauses.for(call)) {
    if (settled.has(clause.isManaged) || !(await scope.under(clause, () => true))) continue;
    by = clause.by.filter((name) => by?.includes(name) ?? true);
    if (clause.lifetimeMs !== undefined) lifetimeMs = Math.min(clause.lifetimeMs, lifetimeMs ?? Infinity);
    if (clause.covers(call)) settled.add(clause.isManaged);
  }
  return {
    by: !naming || settled.has(naming.isManaged) ? by : [],
    lifetimeMs: lifetimeMs ?? REQUEST_LIFETIME_MS,
  };
}
