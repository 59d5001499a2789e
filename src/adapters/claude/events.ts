import type {
  PostToolUseFailureHookInput,
  PostToolUseHookInput,
  PreToolUseHookInput,
  SyncHookJSONOutput,
} from "@anthropic-ai/claude-agent-sdk";
import type { Authorization, Call } from "../../client/gateway-api.js";
import type { Steps } from "../../gateway/guard.js";

// The host's events as the gateway's two steps, for the command and the SDK alike. The command starts anew for each
// event and pays for each module, so this one loads no other with it.

export const EVENTS = ["PreToolUse", "PostToolUse", "PostToolUseFailure"] as const;
export const DEADLINE_MS = 9 * 60_000;
export const MAX_DEADLINE_MS = 24 * 3_600_000;

export type ToolEvent = PreToolUseHookInput | PostToolUseHookInput | PostToolUseFailureHookInput;
export type Reply = SyncHookJSONOutput;
export type { Steps };

/** In seconds. The adapter must answer before the host gives up on it. */
export function hostTimeout(deadlineMs: number): number {
  return Math.ceil(deadlineMs / 1000) + 30;
}

/** An approval that comes at the last moment needs time to be used, or it would be spent on a call that is denied. */
export function waitWithin(leftMs: number): number {
  return Math.max(0, leftMs - Math.min(leftMs / 4, 5000));
}

/** Throws if the event is not answered; the host must then be given `failureReply`. */
export async function answer(
  steps: Steps,
  input: unknown,
  { mode, waitMs }: Pick<Call, "mode"> & { waitMs: number },
): Promise<Reply> {
  const event = checked(input);
  const id = await callId(event.session_id, event.tool_use_id);
  // What is no object is refused further on, where that is recorded.
  const args = event.tool_input as object;
  if (event.hook_event_name === "PreToolUse") {
    const call = { id, tool: event.tool_name, args, conversation: event.session_id, cwd: event.cwd, mode };
    const decided = await steps.authorize(call, { waitMs });
    const permission = ({ allow: "allow", prompt: "ask", ask: "deny", deny: "deny" } as const)[
      decided.decision
    ];
    return permissionReply(permission, reasonOf(decided));
  }
  const { withheld } = await steps.report(
    id,
    event.hook_event_name === "PostToolUse"
      ? { outcome: "success", args, result: event.tool_response ?? null }
      : { outcome: event.is_interrupt ? "cancelled" : "error", args, result: { error: event.error } },
  );
  return withheld
    ? withholding(event, `Counterfoil withholds the result of this call: ${withheld.reason}`)
    : {};
}

/** Stops whatever can still be stopped. Of input that names no event, nothing is known to say. */
export function failureReply(input: unknown, failure: string): Reply | undefined {
  const event = (input ?? {}) as Partial<ToolEvent>;
  if (event.hook_event_name === "PreToolUse") return permissionReply("deny", blockedBy(failure));
  if (!EVENTS.some((name) => name === event.hook_event_name)) return undefined;
  return withholding(
    event,
    `The tool ran, but Counterfoil may not have recorded that, and withholds the result: ${failure}`,
  );
}

export function blockedBy(failure: string): string {
  return `Counterfoil could not decide this call, so it is blocked: ${failure}`;
}

export function reasonOf(decided: Authorization): string {
  switch (decided.decision) {
    case "allow":
      return `Counterfoil allows this call, in receipt ${decided.receipt}`;
    case "prompt":
      return `Counterfoil leaves this call to you: ${decided.reason}`;
    case "deny":
      return `Counterfoil denies this call: ${decided.reason}`;
    case "ask":
      return `This call has not run, and needs a signed approval of request ${decided.request}. Once that is approved, an identical retry will run. It is asked because: ${decided.reason}`;
  }
}

/**
 * The same in every process. Some models reuse their ids, so the session is part of it.
 * One that is kept has two colons, so it cannot be taken for one that is hashed.
 */
export async function callId(session: string, toolUseId: string): Promise<string> {
  const joined = `${session}::${toolUseId}`;
  if (joined.length <= 100 && /^[\w-]+::[\w-]+$/.test(joined)) return joined;
  const { hashOf } = await import("../../receipt/json.js");
  return hashOf(Buffer.from(JSON.stringify([session, toolUseId])));
}

/** The gateway has defaults for what is left out, and would judge another call than the one that runs. */
function checked(input: unknown): ToolEvent {
  const event = (input ?? {}) as Record<string, unknown>;
  if (!EVENTS.some((name) => name === event.hook_event_name))
    throw new Error(`the input's hook_event_name is none of ${EVENTS.join(", ")}`);
  for (const name of ["session_id", "cwd", "tool_name", "tool_use_id"])
    if (typeof event[name] !== "string" || !event[name]) throw new Error(`the input has no text in ${name}`);
  if (event.tool_input === undefined) throw new Error("the input has no tool_input");
  return input as ToolEvent;
}

function permissionReply(
  permissionDecision: "allow" | "ask" | "deny",
  permissionDecisionReason: string,
): Reply {
  return {
    hookSpecificOutput: { hookEventName: "PreToolUse", permissionDecision, permissionDecisionReason },
  };
}

/** A block alone only adds its reason to the result. An error cannot be replaced, so there the turn is ended. */
function withholding(event: Partial<ToolEvent>, reason: string): Reply {
  if (event.hook_event_name !== "PostToolUse")
    return { decision: "block", reason, continue: false, stopReason: reason };
  const updatedToolOutput = standIn(String(event.tool_name), event.tool_response, reason);
  return {
    decision: "block",
    reason,
    hookSpecificOutput: { hookEventName: "PostToolUse", updatedToolOutput },
  };
}

/** The host shows the original if a built-in tool's replacement does not fit that tool's output schema. */
function standIn(tool: string, response: unknown, text: string): unknown {
  if (tool.startsWith("mcp__")) return [{ type: "text", text }];
  // These two may return an image, which has no blank form.
  if (tool === "Bash") return { stdout: text, stderr: "", interrupted: false, isImage: false };
  if (tool === "Read")
    return { type: "text", file: { filePath: "", content: text, numLines: 1, startLine: 1, totalLines: 1 } };
  return blanked(response ?? "");
}

/** The members of built-in tools' outputs that take one of a fixed set of words. */
const TAG = /(type|status|mode|action|method|level|outcome|scope|audience|unanswered|disabledReason)$/i;

function blanked(value: unknown, name = ""): unknown {
  if (typeof value === "string")
    return TAG.test(name) && /^[a-z_-]{1,32}$/i.test(value) ? value : "[withheld]";
  if (Array.isArray(value)) return [];
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([key, member]) => [key, blanked(member, key)]));
}
