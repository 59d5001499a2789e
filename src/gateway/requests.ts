import type { RequestStatus } from "../client/gateway-api.js";
import { CounterfoilError, quote } from "../errors.js";
import { type Ground, groundOf } from "../policy/policy.js";
import { formatTime } from "../receipt/time.js";
import type { Journal } from "./journal.js";
import {
  type DecisionDetails,
  DETAILS,
  OPEN_COUNT,
  OPEN_REQUESTS,
  type Request,
  REQUESTS,
} from "./layout.js";
import type { Getter, Transaction } from "./state.js";

// The life of a request for approval: pending, then approved and used, or rejected; and at any point before that,
// expired or void. It is open while an identical call would meet it.

export const MAX_OPEN_REQUESTS = 1000;

export function refusal(code: string, reason: string): Ground {
  return { ...groundOf(code, code, reason), rule: null };
}

/** Why a request can no longer run, if it cannot. */
export function faultOf(
  { state, fault, answer, fields, expires }: Request,
  policyId: string,
  now: number,
): Ground | undefined {
  if (state === "used") return refusal("approval_replayed", "the approval was already used");
  if (state === "rejected") return refusal("rejected", `${answer?.approver} rejected it: ${answer?.reason}`);
  if (fault) return fault;
  if (fields.policy_id !== policyId)
    return refusal("stale_policy", "the policy has changed since approval was asked for");
  if (now < expires) return undefined;
  return refusal(
    "approval_expired",
    `the ${state === "approved" ? "approval" : "request"} expired at ${formatTime(expires)}`,
  );
}

export function statusOf(request: Request, policyId: string, now: number): RequestStatus {
  const { id, state, fields, created, expires, answer } = request;
  const fault = state === "used" || state === "rejected" ? undefined : faultOf(request, policyId, now);
  return {
    id,
    status: !fault ? state : fault.code === "approval_expired" ? "expired" : "void",
    agent: fields.agent_id,
    tool: fields.tool_name,
    conversation: fields.conversation_id,
    created: formatTime(created),
    expires: formatTime(expires),
    approver: answer?.approver,
  };
}

export function noSuchRequest(id: string): CounterfoilError {
  return new CounterfoilError("not_found", `there is no request ${quote(id)}`);
}

/** A request, and the details that hold its arguments. Those are forgotten together. */
export async function findRequest(
  rows: Getter,
  id: string,
): Promise<{ request: Request; asked: DecisionDetails } | undefined> {
  const request = await rows.get(REQUESTS(id));
  const asked = request && ((await rows.get(DETAILS(request.decision))) as DecisionDetails | undefined);
  return request && asked && { request, asked };
}

export async function openRequest(rows: Transaction, request: Request): Promise<void> {
  rows.put(REQUESTS(request.id), request);
  rows.put(OPEN_REQUESTS(request.identity), request.id);
  rows.put(OPEN_COUNT, ((await rows.get(OPEN_COUNT)) ?? 0) + 1);
}

/** Stores a request in its final state. One that is closed already stays as it is. */
export async function closeRequest(rows: Transaction, journal: Journal, request: Request): Promise<void> {
  if ((await rows.get(OPEN_REQUESTS(request.identity))) !== request.id) return;
  rows.put(REQUESTS(request.id), request);
  rows.delete(OPEN_REQUESTS(request.identity));
  rows.put(OPEN_COUNT, ((await rows.get(OPEN_COUNT)) ?? 1) - 1);
  // The log has an allow decision for it, which must not look like a call that may have run.
  if (request.use && request.state !== "used")
    await journal.outcome(rows, request.use, { outcome: "cancelled" });
}
