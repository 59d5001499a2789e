import * as v from "valibot";
import { Count, Hash } from "../receipt/shape.js";

// The HTTP API's limits and bodies. The server is typed by them and documents them; the client checks replies by them.

export const DEFAULT_PORT = 8962;
export const MAX_REQUEST_BYTES = 16 << 20;
export const MAX_REQUEST_ENTRIES = 10_000;
/** Indexes in one page of matches, and in one request for entries. */
export const MAX_MATCHES = 10_000;
export const MAX_LISTED = 256;
/** Periods in one count of activity. */
export const MAX_PERIODS = 400;
export const DECISIONS = ["allow", "ask", "deny"] as const;

export const described = <S extends v.GenericSchema>(schema: S, text: string) =>
  v.pipe(schema, v.description(text));

const Proof = described(v.pipe(v.array(v.string()), v.readonly()), "Base64 hashes, the lowest first.");
const Checkpoint = described(v.string(), "A signed note (c2sp.org/tlog-checkpoint).");
export const Findings = v.array(v.object({ index: Count, code: v.string(), message: v.string() }));

export const ErrorReply = v.object({ error: v.object({ code: v.string(), message: v.string() }) });

const logged = { index: Count, receipt_hash: Hash, duplicate: v.boolean(), findings: Findings, proof: Proof };
const head = { tree_size: Count, checkpoint: Checkpoint };

const grown = {
  status: v.optional(
    described(
      v.picklist(["logged", "witnessed"]),
      "Witnessed if the checkpoint meets the ledger's own quorum.",
    ),
  ),
  message: v.optional(described(v.string(), "For people, when a wait ran out.")),
  ...head,
  consistency: v.optional(described(Proof, "From the size given as since, unless that is beyond tree_size.")),
};

export const AppendReply = v.object({ ...logged, ...grown });
export const BatchReply = v.object({ ...grown, results: v.array(v.union([v.object(logged), ErrorReply])) });

export const TreeHeadReply = v.object({
  ...head,
  root_hash: described(v.string(), "Base64."),
  timestamp: described(
    Count,
    "When the log signed, in Unix seconds, as on the checkpoint's second signature line.",
  ),
});
export const InclusionReply = v.object({
  index: Count,
  tree_size: Count,
  proof: Proof,
  checkpoint: v.optional(Checkpoint),
});
export const ConsistencyReply = v.object({ first: Count, second: Count, proof: Proof });
export const ControlHeadReply = v.object({ origin: v.string(), sequence: Count, receipt_hash: Hash });

export const EntryReply = v.object({
  index: Count,
  receipt_hash: Hash,
  logged_at: described(
    v.nullable(v.string()),
    "RFC 3339, or null if unknown. The operator's claim: no signature covers it.",
  ),
  receipt: v.unknown(),
  findings: Findings,
});

export const Next = described(
  v.nullable(v.string()),
  "The cursor of the next page. Only null ends a list: a page may be short, or empty.",
);
export const MatchesReply = v.object({ indexes: v.array(Count), next: Next });
export const EntriesReply = v.object({ items: v.array(v.object({ ...EntryReply.entries, proof: Proof })) });
export const SupportReply = v.object({ control: v.array(Count), cited: v.array(Count) });
/** The logging time of an entry that was restored from a published copy. */
export const UNKNOWN_TIME = 0;

export const LoggedTimesReply = v.object({
  times: described(v.array(Count), "Unix milliseconds, or 0 if unknown. The operator's claim."),
});

export const FindingsReply = v.object({ items: Findings, next: Next });
export const NeighboursReply = v.object({ previous: v.nullable(Count), next: v.nullable(Count) });
export const ActivityReply = v.object({
  periods: v.array(
    v.object({
      ...v.entriesFromList(DECISIONS, Count),
      other: described(Count, "Entries with another decision, or with none."),
    }),
  ),
});
export const TrustReply = v.object({
  trust: described(
    v.string(),
    "A trust file without its addresses. It is the server's word, and proves nothing.",
  ),
});
export const WitnessesReply = v.object({
  items: v.array(
    v.object({
      name: v.string(),
      key: v.string(),
      state: v.picklist(["unknown", "ok", "slow", "failing", "alarm"]),
    }),
  ),
});

/** A cursor is a place between two entries. */
export function cursorAt(order: "newest" | "oldest", place: number): string {
  return `${order}-${place}`;
}

export type Activity = v.InferOutput<typeof ActivityReply>["periods"][number];
export type Finding = v.InferOutput<typeof Findings>[number];
