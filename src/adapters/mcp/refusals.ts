import type { Authorization } from "../../client/gateway-api.js";
import type { JsonObject } from "../../receipt/json.js";
import { CODES, errorResponse, isSessionless, type Request, type Response } from "./messages.js";
import { RESUME } from "./names.js";

/** What a client gets in place of the server's answer. */
export interface Refusal {
  /** For the model. */
  text: string;
  /** For a program. */
  details: JsonObject;
}

export function refusalFor(request: Request, answer: Exclude<Authorization, { decision: "allow" }>): Refusal {
  const { code, reason, receipt } = answer;
  if (answer.decision !== "ask")
    return { text: `denied: ${reason}`, details: { decision: "deny", code, receipt } };
  const resume = wantsToolResult(request) ? `, or call ${RESUME} with {"request": "${answer.request}"}` : "";
  return {
    text:
      `pending: this has not run, and waits for a person to approve request ${answer.request} (${reason}). ` +
      `To go on, repeat it with the same arguments${resume}.`,
    details: { decision: "ask", code, receipt, request: answer.request, expires: answer.expires },
  };
}

/** For what the gateway did not decide. */
export function failure(text: string): Refusal {
  return { text, details: { decision: "error" } };
}

export function toolResultOf({ text, details }: Refusal, sessionless: boolean): JsonObject {
  return {
    ...(sessionless && { resultType: "complete" }),
    content: [{ type: "text", text }],
    isError: true,
    _meta: { "counterfoil/refusal": details },
  };
}

export function refuse(request: Request, refusal: Refusal): Response {
  return wantsToolResult(request)
    ? { jsonrpc: "2.0", id: request.id, result: toolResultOf(refusal, isSessionless(request)) }
    : errorResponse(request.id, CODES.refused, refusal.text, refusal.details);
}

/** A client that asked for a task can read only a task's handle, or an error. */
export function asksForTask(request: Request): boolean {
  return request.params?.task !== undefined && !isSessionless(request);
}

function wantsToolResult(request: Request): boolean {
  return request.method === "tasks/result" || (request.method === "tools/call" && !asksForTask(request));
}
