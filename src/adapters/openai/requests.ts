import type { RunToolApprovalItem } from "@openai/agents";
import type { RequestStatus } from "../../client/gateway-api.js";
import { CounterfoilError, failureOf } from "../../errors.js";
import type { Gate, WaitOptions } from "../../gateway/gate.js";
import { CallRefused } from "../../gateway/guard.js";
import { digest } from "../../receipt/json.js";

/** One tool call of a run. Its arguments are no part of this, so edited ones still meet the request, and differ from it. */
export interface CallKey {
  conversation: string | undefined;
  tool: string;
  callId: string | undefined;
}

/** Derived, so that any process finds it again from a saved state alone. */
export function requestIdOf({ conversation = "", tool, callId = "" }: CallKey): string {
  return digest(["openai-agents", conversation, tool, callId]).slice(-32);
}

/** The call's request, if it opened one. Any other failure must not pass for "none". */
export function findRequest(
  gate: Gate,
  key: CallKey,
  wait?: WaitOptions,
): Promise<RequestStatus | undefined> {
  return gate.status(requestIdOf(key), wait).catch((error: unknown) => {
    if (failureOf(error).code === "not_found") return undefined;
    throw error;
  });
}

export function keyOf({ rawItem }: RunToolApprovalItem, conversation?: string): CallKey | undefined {
  if (rawItem.type !== "function_call") return undefined;
  // A namespace may come before a dot, which a tool's own name cannot hold.
  return { conversation, tool: rawItem.name.replace(/^.*\./, ""), callId: rawItem.callId };
}

/** The approver's reason comes only with the denial of the call, which this has recorded. */
export async function rejectionOf(gate: Gate, { id }: RequestStatus): Promise<string> {
  const answer = await gate.authorize({ request: id });
  if (answer.decision !== "deny") throw new CounterfoilError("bad_reply", "a rejected call was not denied");
  return new CallRefused(answer).message;
}
