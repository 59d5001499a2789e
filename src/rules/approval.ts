import { type Failure, quote } from "../errors.js";
import type { Terms } from "../receipt/claims.js";
import { formatTime } from "../receipt/time.js";

// An approval says: this exact action may run once, until then. These rules compare one with a use of it.

/** The approver's clock may run ahead of the gateway's. */
const CLOCK_SKEW_MS = 5 * 60_000;

/** One side's terms, with its signed time. */
export interface Dated extends Terms {
  time?: number | undefined;
}

/** Why the approval is not for this use, if it is not. The log that holds a use states its origins too. */
export function mismatchOf(
  approval: Terms,
  use: Terms,
  logOrigins: readonly string[] = [],
): Failure | undefined {
  const mismatch = (message: string) => ({ code: "approval_mismatch", message }) as const;
  if (approval.hasFalseDigest)
    return mismatch('the approval\'s "action_digest" is not the digest of its "action"');
  if (use.hasFalseDigest) return mismatch('its "action_digest" is not the digest of its "action"');
  if (approval.digest === undefined) return mismatch("the approval names no action");
  if (use.digest === undefined)
    return mismatch('it has no "action_digest" to show that it is the approved action');

  const compared = [
    ["action", approval.digest, use.digest],
    ["agent", approval.agent, use.agent],
    ["tool", approval.tool, use.tool],
    ["policy", approval.policy, use.policy],
    ["origin", approval.origin, use.origin],
    ["origin", approval.origin, logOrigins.find((origin) => origin === approval.origin) ?? logOrigins[0]],
  ];
  for (const [what, approved, used] of compared) {
    if (approved !== undefined && used !== undefined && approved !== used)
      return mismatch(`the approval is for the ${what} ${quote(approved)}, not ${quote(used)}`);
  }
  return undefined;
}

/** Why the approval is not in force at `time`, if it is not. Without all three times, nothing shows that it is. */
export function expiryOf(
  { time: approvedAt, expires }: Dated,
  time: number | undefined,
): Failure | undefined {
  const expired = (message: string) => ({ code: "approval_expired", message }) as const;
  if (expires === undefined) return expired('the approval has no RFC 3339 "expires_at"');
  if (approvedAt === undefined) return expired('the approval has no RFC 3339 "approved_at"');
  if (time === undefined) return expired("its use has no RFC 3339 time");
  if (time >= expires)
    return expired(`the approval expired at ${formatTime(expires)}, and was used at ${formatTime(time)}`);
  if (time < approvedAt - CLOCK_SKEW_MS)
    return expired(
      `the approval was used at ${formatTime(time)}, before it was given at ${formatTime(approvedAt)}`,
    );
  return undefined;
}
