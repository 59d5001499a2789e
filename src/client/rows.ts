import { formatTime } from "../receipt/time.js";
import type { Facets } from "../rules/filter.js";
import type { Found } from "./search.js";

export type Cell = string | number | null;

export function timeCell(time: number | undefined): Cell {
  return time === undefined ? null : formatTime(time);
}

/** An entry as every list shows it. */
export function entryRow(entry: Partial<Facets> & { index: number; hash: string }) {
  const { agent = null, tool = null, decision = null, type = null, signer = null } = entry;
  const { policy = null, conversation = null, approver = null, approval = null } = entry;
  const time = timeCell(entry.time);
  return {
    index: entry.index,
    time,
    agent,
    tool,
    decision,
    type,
    signer,
    policy,
    conversation,
    approver,
    approval,
    receipt_hash: entry.hash,
  };
}

export function foundRow({ index, receiptHash: hash, facets, loggedAt, findings }: Found) {
  const codes = findings.map(({ code }) => code).join(" ");
  return { ...entryRow({ index, hash, ...facets }), logged_at: loggedAt, findings: codes || null };
}
