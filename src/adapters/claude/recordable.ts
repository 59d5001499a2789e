import type { Call, Outcome } from "../../client/gateway-api.js";
import { callOf, recordable } from "../../gateway/bounded.js";

// The host passes on values that the gateway refuses as JSON. These are the forms in which it records them.

/** A copy; of a malformed call, one that is denied. */
export function recordableCall(call: Call): Call {
  return { ...call, ...callOf(call.tool, call.args) };
}

export function recordableOutcome(outcome: Outcome): Outcome {
  const args = outcome.args === undefined ? undefined : callOf("tool", outcome.args).args;
  // The two share one body, and a tool that writes a file returns its text too.
  const both = recordable({ result: outcome.result, args });
  return { ...outcome, args, ...(both.opaque && both) };
}
