import type { Replayed } from "../audit/replay.js";
import { UNKNOWN_TIME } from "../client/api.js";
import { APPROVAL, DECISION } from "../receipt/claims.js";
import type { Facets } from "../rules/filter.js";
import { type Fact, known } from "../rules/rulebook.js";
import type { Scratch, Table } from "../store/scratch.js";

/** An entry, as a report lists it. */
export interface Listed extends Partial<Facets> {
  index: number;
  hash: string;
}

export interface Count {
  name: string;
  receipts: number;
  allowed: number;
  denied: number;
}

/** Entries by how long after their claimed time they were logged. A clock may be a second ahead and still be right. */
const LAGS = [
  ["claimed later than logged", -1000],
  ["under 2 seconds", 2000],
  ["under a minute", 60_000],
  ["under an hour", 3_600_000],
  ["under a day", 86_400_000],
  ["a day or more", Infinity],
] as const;

export interface Lag {
  label: string;
  receipts: number;
  /** The entry whose lag, in milliseconds, is furthest from none. */
  worst: { index: number; lag: number };
}

/** What a report says of the whole log, besides its chains and findings. */
export class Tallies {
  readonly agents: Table<Count>;
  readonly tools: Table<Count>;
  readonly lags: Table<Lag>;
  readonly approvals: Table<Listed>;
  /** The allow decisions that no outcome cites. */
  readonly unanswered: Table<Listed>;
  /** Decisions that an outcome cited before they were logged. */
  readonly #answeredEarly: Table<true>;
  readonly #facts: Table<Fact>;

  constructor(scratch: Scratch, facts: Table<Fact>) {
    this.agents = scratch.table("agent");
    this.tools = scratch.table("tool");
    this.lags = scratch.table("lag");
    this.approvals = scratch.table("approval");
    this.unanswered = scratch.table("unanswered");
    this.#answeredEarly = scratch.table("answered");
    this.#facts = facts;
  }

  add({ index, hash, claims, signer, loggedAt }: Replayed, facets: Facets): void {
    const { type, time, decision, decisionRef } = claims;
    if (claims.control) return;
    if (time !== undefined && loggedAt !== undefined && loggedAt !== UNKNOWN_TIME)
      this.#addLag(index, loggedAt - time);
    if (type === APPROVAL) this.approvals.set(index, { index, hash, ...facets });
    if (signer.role !== "gateway") return;

    count(this.agents, facets.agent, decision);
    count(this.tools, facets.tool, decision);
    if (type === DECISION) {
      if (decision === "allow" && !this.#answeredEarly.get(hash))
        this.unanswered.set(index, { index, hash, ...facets });
    } else if (decisionRef !== undefined) {
      const cited = known(this.#facts.get(decisionRef));
      if (cited) this.unanswered.delete(cited.index);
      else this.#answeredEarly.set(decisionRef, true);
    }
  }

  #addLag(index: number, lag: number): void {
    const bucket = LAGS.findIndex(([, below]) => lag < below);
    const row = this.lags.get(bucket) ?? {
      label: LAGS[bucket]?.[0] ?? "",
      receipts: 0,
      worst: { index, lag },
    };
    row.receipts++;
    if (Math.abs(lag) > Math.abs(row.worst.lag)) row.worst = { index, lag };
    this.lags.set(bucket, row);
  }
}

function count(table: Table<Count>, name: string | undefined, decision: string | undefined): void {
  if (name === undefined) return;
  const row = table.get(name) ?? { name, receipts: 0, allowed: 0, denied: 0 };
  row.receipts++;
  if (decision === "allow") row.allowed++;
  if (decision === "deny") row.denied++;
  table.set(name, row);
}
