import type {
  PostToolUseFailureHookInput,
  PostToolUseHookInput,
  PreToolUseHookInput,
} from "@anthropic-ai/claude-agent-sdk";
import { onTestFinished } from "vitest";
import { serveGateway } from "../../src/server/index.js";
import { approversOf, withGateway } from "./gateway.js";
import { has } from "./work.js";

export const POLICY = {
  permissions: {
    allow: ["Bash(echo *)", "Read", "Write", "Grep", "mcp__shop__find"],
    ask: ["Bash(git push *)", "WebFetch"],
    deny: ["Bash(rm *)"],
  },
  results: [{ name: "no-cards", for: "*", require: '!result_text.contains("4111")' }],
  approvals: [
    { for: "WebFetch", by: "host" },
    { for: "*", by: ["alice"] },
  ],
};

/** The three events of one call; a string is a command for Bash. */
export function eventsOf(id: string, input: unknown, tool = "Bash") {
  const call = {
    session_id: "chat-1",
    transcript_path: "/project/transcript.jsonl",
    cwd: "/project",
    permission_mode: "default",
    tool_name: tool,
    tool_input: typeof input === "string" ? { command: input } : input,
    tool_use_id: id,
  };
  return {
    pre: { ...call, hook_event_name: "PreToolUse" } satisfies PreToolUseHookInput,
    post: (response: unknown = { stdout: "done", stderr: "", interrupted: false }) =>
      ({ ...call, hook_event_name: "PostToolUse", tool_response: response }) satisfies PostToolUseHookInput,
    failure: (error: string, isInterrupt = false) =>
      ({
        ...call,
        hook_event_name: "PostToolUseFailure",
        error,
        is_interrupt: isInterrupt,
      }) satisfies PostToolUseFailureHookInput,
  };
}

export const permission = (permissionDecision: string, reason: RegExp | string = "") => ({
  hookSpecificOutput: {
    hookEventName: "PreToolUse",
    permissionDecision,
    permissionDecisionReason: has(reason),
  },
});

export const requestIn = (reply: unknown) =>
  /request ([0-9a-f]{32})/.exec(JSON.stringify(reply))?.[1] ?? "none";

/** A gateway with both its listeners, and ./agent.json. */
export async function withServedGateway(policy: object = POLICY) {
  const work = await withGateway(policy);
  const server = await serveGateway(work.gateway, { port: 0 });
  onTestFinished(() => server.close());
  const agentFile = { url: server.url, token: server.token };
  work.save("agent.json", JSON.stringify(agentFile));
  return { ...work, ...(await approversOf(work.gateway)), server, agentFile };
}
