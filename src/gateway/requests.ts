import type { RequestStatus } from "../client/gateway-api.js";
import { CounterfoilError, quote } from "../errors.js";
import { type Ground, groundOf } from "../policy/ground.js";
import { formatTime } from "../receipt/time.js";
import type { Journal } from "./journal.js";
import {
  type DecisionDetails,
  DETAILS,
  OPEN_REQUESTS,
  PENDING_COUNT,
  type Request,
  REQUESTS,
} from "./layout.js";
import type { Getter, Rows, Transaction } from "./state.js";

// The life of a request for approval: pending, then approved and used, or rejected; and at any point before that,
// expired or void. It is open while an identical call would meet it.

export const MAX_PENDING_REQUESTS = 1000;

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
    subject: fields.subject,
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

/** Oldest first. */
export async function openRequests(rows: Rows): Promise<Request[]> {
  const requests = [];
  for await (const [, id] of rows.scan(OPEN_REQUESTS.prefix)) requests.push(await rows.get(REQUESTS(id)));
  return requests.filter((request) => request !== undefined).sort((a, b) => a.decision - b.decision);
}

/** Every change to a request is stored by this. */
export async function saveRequest(rows: Transaction, request: Request): Promise<void> {
  const weightOf = (each: Request | undefined) => Number(each?.state === "pending" && !each.fault);
  const change = weightOf(request) - weightOf(await rows.get(REQUESTS(request.id)));
  if (change !== 0) rows.put(PENDING_COUNT, ((await rows.get(PENDING_COUNT)) ?? 0) + change);
  rows.put(REQUESTS(request.id), request);
}

/** Stores a request in its final state. One that is closed already stays as it is. */
export async function closeRequest(rows: Transaction, journal: Journal, request: Request): Promise<void> {
  if ((await rows.get(OPEN_REQUESTS(request.identity))) !== request.id) return;
  await saveRequest(rows, request);
  rows.delete(OPEN_REQUESTS(request.identity));
  // The log has an allow decision for it, which must not look like a call that may have run.
  if (request.use && request.state !== "used")
    await journal.outcome(rows, request.use, { outcome: "cancelled" });
}
