import type { FastifyReply } from "fastify";
import { CounterfoilError, type ErrorCode, type Failure, quote } from "../errors.js";

/** Every code not listed is the sender's malformed input: 400. */
const STATUSES: Partial<Record<ErrorCode, number>> = {
  unauthorized: 401,
  forbidden: 403,
  bad_signature: 403,
  prehashed_signature: 403,
  unknown_key: 403,
  revoked_key: 403,
  missing_companion: 403,
  wrong_role: 403,
  wrong_agent: 403,
  wrong_approver: 403,
  outside_window: 403,
  not_found: 404,
  timed_out: 408,
  already_answered: 409,
  wrong_origin: 409,
  wrong_link: 409,
  control_conflict: 409,
  entry_too_large: 413,
  request_too_large: 413,
  rate_limited: 429,
  damaged: 500,
  internal: 500,
  unreachable: 502,
  overloaded: 503,
  halted: 503,
  quorum_not_met: 503,
};

export const RETRY_AFTER_MS = 1000;

export function statusOf(code: ErrorCode): number {
  return STATUSES[code] ?? 400;
}

export function sendFailure(reply: FastifyReply, { code, message }: Failure): FastifyReply {
  const status = statusOf(code);
  if (status === 401) reply.header("www-authenticate", "Bearer");
  if (status === 503 || status === 429) reply.header("retry-after", RETRY_AFTER_MS / 1000);
  // What is missing now, a tile for one, may be there in a moment.
  return reply
    .status(status)
    .type("application/json")
    .header("cache-control", "no-store")
    .send({ error: { code, message } });
}

interface FrameworkError {
  statusCode?: number;
  message?: string;
  validation?: { params: { additionalProperty?: string } }[];
}

/** What to tell the sender about anything thrown. A bug's own message stays in the server's log. */
export function describeError(error: unknown): Failure {
  if (error instanceof CounterfoilError) return error;
  const { statusCode = 500, message = "", validation } = error as FrameworkError;
  if (statusCode >= 500)
    return { code: "internal", message: "the server failed to answer; its log says why" };
  const stranger = validation?.[0]?.params.additionalProperty;
  return {
    code: "usage",
    message: stranger === undefined ? message : `unknown parameter ${quote(stranger)}`,
  };
}
