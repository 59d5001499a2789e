import type { Salts } from "../receipt/commitment.js";
import type { ChainHead } from "../receipt/control.js";
import type { Json, JsonObject } from "../receipt/json.js";
import type { Failure } from "../errors.js";
import type { Ground } from "../policy/ground.js";

// The rows of a gateway's store, each JSON under a text key. Times are Unix milliseconds.
// A change here needs a new format version of the folder, a migration and a fixture.

/** A key that knows the type of its row. */
export type Key<Row> = string & { readonly row?: Row };
export type Table<Row> = ((...parts: (string | number)[]) => Key<Row>) & { prefix: Key<Row> };

function table<Row>(name: string): Table<Row> {
  // Numbers are padded, so that they sort.
  const key = (...parts: (string | number)[]) =>
    [name, ...parts.map((part) => (typeof part === "number" ? String(part).padStart(16, "0") : part))].join(
      "/",
    );
  return Object.assign(key, { prefix: `${name}/` });
}

export interface Head {
  /** How many receipts the journal holds. They are numbered from 0. */
  size: number;
  /** The gateway's own newest receipt. The journal also holds approvals, which are in no chain. */
  chain?: ChainHead;
}

/** What all the receipts of one call have in common. */
export interface CallFields {
  agent_id: string;
  tool_name: string;
  policy_id: string;
  tool_args_hash: string;
  conversation_id?: string | undefined;
  subject?: string | undefined;
  request_id?: string | undefined;
  parent_approval_ref?: string | undefined;
}

/** What a decision's commitments hide. */
export interface DecisionDetails {
  time: number;
  args: JsonObject;
  cwd?: string | undefined;
  argSalts: Salts;
  rule: string | null;
  reason: string;
  context?: JsonObject | undefined;
  salts: Salts;
}

export interface OutcomeDetails {
  time: number;
  /** The number of its decision, which has the arguments. */
  decision: number;
  /** Where they were not those of the decision. */
  changed?: Pick<DecisionDetails, "args" | "cwd" | "argSalts"> | undefined;
  result: Json;
  /** Why it was withheld. */
  reason?: string | undefined;
  context?: JsonObject | undefined;
  salts: Salts;
}

/** An allow decision, as its outcome cites it. */
export interface Allowed {
  number: number;
  hash: string;
  fields: CallFields;
}

export interface RunningCall extends Allowed {
  started: number;
  /** The names of the checks that its result must pass. */
  checks: string[];
  /** Once it has lapsed: the hash of the receipt that gave it the outcome "unknown". */
  unknown?: string;
}

export interface Request {
  id: string;
  /** "used", "rejected" and a `fault` are final. */
  state: "pending" | "approved" | "rejected" | "used";
  /** Why it can never run, though it was neither used nor rejected. */
  fault?: Ground;
  /** The number of the decision that opened it, which has the arguments and their salts. */
  decision: number;
  /** A digest of the tool, arguments, directory, conversation and subject, which a retry must repeat. */
  identity: string;
  fields: CallFields;
  /** Undefined is every registered approver. */
  approvers?: string[] | undefined;
  created: number;
  expires: number;
  answer?: { approver: string; publicKey: string; approval?: string; reason?: string };
  /** The decision that spends the approval. It is signed once, however often one run of the gateway tries the call. */
  use?: Allowed;
}

/** The charges from `first` up to `next` are a queue, in the order in which they were made. */
export interface Counter {
  limit: string;
  /** In billionths, as decimal text. */
  total: string;
  first: number;
  next: number;
  /** The time of the last of them, and when that was to stop counting, in case the limit is removed. */
  last: number;
  until: number;
}

export interface SetAside extends Failure {
  number: number;
  /** Absent if the receipt itself is lost. */
  receipt_hash?: string;
}

export const HEAD: Key<Head> = "head";
/** The public key that signs. */
export const SIGNING_KEY: Key<string> = "signing-key";
/** The id of the policy that was last put in force. */
export const POLICY_ID: Key<string> = "policy-id";
/** How many requests are pending. */
export const PENDING_COUNT: Key<number> = "pending-count";

/** By number, for good. */
export const RECEIPTS = table<JsonObject>("receipt");
/** By number, for the retention period. */
export const DETAILS = table<DecisionDetails | OutcomeDetails>("details");
/** By the digest of a conversation id, and number. */
export const CONVERSATIONS = table<number>("conversation");
/** By the log's origin: all receipts below `size` are in that log or set aside. */
export const DELIVERED = table<{ size: number; checkpoint?: string | undefined }>("delivered");
/** By number. */
export const SET_ASIDE = table<SetAside>("set-aside");
/** These two are by call id. A lapsed call may still be reported. */
export const RUNNING = table<RunningCall>("running");
export const LAPSED = table<RunningCall>("lapsed");
/** By id. */
export const REQUESTS = table<Request>("request");
/** By identity: the request that an identical call would meet. */
export const OPEN_REQUESTS = table<string>("open");
/** By counter, and then by place in its queue. */
export const COUNTERS = table<Counter>("counter");
export const CHARGES = table<{ amount: string; time: number }>("charge");
/** By the digest of the log's origin and the content. */
export const POLICIES = table<{ id: string; since: number; content: JsonObject; salts: Salts }>("policy");
