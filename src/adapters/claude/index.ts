import type { CanUseTool, HookCallback, HookCallbackMatcher } from "@anthropic-ai/claude-agent-sdk";
import { LRUCache } from "lru-cache";
import { CounterfoilError, messageOf } from "../../errors.js";
import type { Gate } from "../../gateway/gate.js";
import { Calls, REMEMBERED } from "./calls.js";
import {
  answer,
  blockedBy,
  callId,
  DEADLINE_MS,
  type EVENTS,
  failureReply,
  hostTimeout,
  MAX_DEADLINE_MS,
  reasonOf,
  type Reply,
  waitWithin,
} from "./events.js";

export interface ClaudeOptions {
  /** How long one decision may take, with its wait for an approver. The default is nine minutes. */
  deadlineMs?: number | undefined;
  /** Told the request's id when a wait for an approver begins. */
  onAsk?: ((request: string) => void) | undefined;
}

export interface ClaudeAdapter {
  /** Decides and records every tool call. It needs nothing else to be safe. */
  hooks: Record<(typeof EVENTS)[number], HookCallbackMatcher[]>;
  /** Answers the host's own prompts with signed approvals. It sees only the calls that the host asks about. */
  canUseTool: CanUseTool;
}

/** The options that put a gateway in front of the Claude Agent SDK's `query`. */
export function claudeAdapter(
  gate: Gate,
  { deadlineMs = DEADLINE_MS, onAsk }: ClaudeOptions = {},
): ClaudeAdapter {
  if (!(deadlineMs > 0 && deadlineMs <= MAX_DEADLINE_MS))
    throw new CounterfoilError("usage", "deadlineMs must be more than 0, and at most a day");
  const calls = new Calls(gate, onAsk);
  /** By tool use: `canUseTool` is not told the session. */
  const sessions = new LRUCache<string, string>(REMEMBERED);
  const waitMs = waitWithin(deadlineMs);

  // No mode: an "ask" would go to whichever canUseTool the program has.
  const hook: HookCallback = (input, _id, { signal }) =>
    inTime(deadlineMs, signal, (ended) => {
      if (input.hook_event_name === "PreToolUse") sessions.set(input.tool_use_id, input.session_id);
      return answer(calls.until(ended), input, { waitMs });
    }).catch(
      (error: unknown): Reply =>
        failureReply(input, messageOf(error)) ?? { decision: "block", reason: messageOf(error) },
    );

  const canUseTool: CanUseTool = async (tool, args, { signal, toolUseID }) => {
    try {
      const refusal = await inTime(deadlineMs, signal, async (ended) =>
        calls.escalate(
          { id: await callId(sessions.get(toolUseID) ?? "", toolUseID), tool, args },
          { waitMs, signal: ended },
        ),
      );
      return refusal
        ? { behavior: "deny", message: reasonOf(refusal) }
        : { behavior: "allow", updatedInput: args };
    } catch (error) {
      return { behavior: "deny", message: blockedBy(messageOf(error)) };
    }
  };

  const matchers = (): HookCallbackMatcher[] => [
    { hooks: [hook], timeout: hostTimeout(deadlineMs), onFailure: "block" },
  ];
  return {
    hooks: { PreToolUse: matchers(), PostToolUse: matchers(), PostToolUseFailure: matchers() },
    canUseTool,
  };
}

/** Rejects at the deadline or when the host cancels, whether or not `step` heeds its signal. */
function inTime<T>(
  deadlineMs: number,
  host: AbortSignal,
  step: (ended: AbortSignal) => Promise<T>,
): Promise<T> {
  const ending = new AbortController();
  return new Promise<T>((resolve, reject) => {
    function end(why: string): void {
      ending.abort();
      reject(new CounterfoilError("timed_out", why));
    }
    const cancel = () => end("the host cancelled it");
    const timer = setTimeout(() => end(`the gateway did not answer in ${deadlineMs} ms`), deadlineMs);
    host.addEventListener("abort", cancel);
    if (host.aborted) cancel();
    void step(ending.signal)
      .then(resolve, reject)
      .finally(() => {
        clearTimeout(timer);
        host.removeEventListener("abort", cancel);
      });
  });
}
