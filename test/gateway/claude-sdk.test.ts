import type { HookInput, Options } from "@anthropic-ai/claude-agent-sdk";
import type { BashOutput, FileReadOutput, GrepOutput } from "@anthropic-ai/claude-agent-sdk/sdk-tools";
import { expect, test, vi } from "vitest";
import { claudeAdapter, type ClaudeOptions } from "../../src/adapters/claude/index.js";
import type { Gate } from "../../src/gateway/gate.js";
import { connectGateway } from "../../src/index.js";
import { eventsOf, permission, requestIn, withServedGateway } from "../support/claude.js";
import { gistOf, withGateway } from "../support/gateway.js";
import { at } from "../support/receipts.js";
import { has } from "../support/work.js";

/** Calls the adapter as the host does, and only through the host's own type. */
function hostOf(gate: Gate, settings?: ClaudeOptions) {
  const options: Options = claudeAdapter(gate, settings);
  const never = new AbortController().signal;
  return {
    options,
    fire: (event: HookInput, signal = never) => {
      const { hooks } = at(options.hooks?.[event.hook_event_name] ?? [], 0);
      return at(hooks, 0)(event, undefined, { signal });
    },
    prompt: (toolUseID: string, command: string) =>
      options.canUseTool?.("Bash", { command }, { signal: never, toolUseID, requestId: "prompt-1" }),
  };
}

async function withHost() {
  const work = await withServedGateway();
  const gate = await connectGateway(work.agentFile);
  return { ...work, gate, ...hostOf(gate, { onAsk: (request) => void work.approve(request) }) };
}

test("the hooks decide and record calls, and wait for a signed approval themselves", async () => {
  const { fire, options, gateway, logged } = await withHost();
  for (const matchers of Object.values(options.hooks ?? {}))
    expect(matchers).toEqual([{ hooks: [expect.any(Function)], timeout: 570, onFailure: "block" }]);

  const [echo, push, odd] = [
    eventsOf("a", "echo 1"),
    eventsOf("b", "git push origin"),
    eventsOf("c/é", "echo 3"),
  ];
  for (const { pre } of [echo, push, odd]) expect(await fire(pre)).toEqual(permission("allow"));
  expect(await fire(odd.failure("stopped", true))).toEqual({});
  expect(await fire(push.failure("no remote"))).toEqual({});
  expect(await fire(eventsOf("a", "echo changed").post())).toEqual({});
  expect(await fire(eventsOf("d", "rm -r x").pre)).toEqual(permission("deny", "rm *"));
  expect(await fire(eventsOf("e", { url: "https://example.com" }, "WebFetch").pre)).toEqual(
    permission("deny", "host's own prompt"),
  );
  expect(await fire(eventsOf("f", "echo \ud800").pre)).toEqual(permission("deny", "lone surrogate"));

  await gateway.flush();
  const { receipts, findings } = await logged();
  expect(findings).toEqual([]);
  const own = receipts.filter((receipt) => "sequence" in receipt);
  expect(gistOf(own)).toEqual([
    "allow",
    "ask",
    "allow",
    "allow",
    "cancelled",
    "error",
    "success",
    "deny",
    "deny",
    "deny",
  ]);
  expect(own.filter((receipt) => receipt.args_changed)).toMatchObject([
    { outcome: "success", conversation_id: "chat-1" },
  ]);
});

test("a withheld result is replaced in its tool's own shape, and a withheld error ends the turn", async () => {
  const { fire } = await withHost();
  const why = has("withholds");
  const shapes = {
    Bash: [
      { stdout: "4111", persistedOutputPath: "/out" },
      { stdout: why, stderr: "", interrupted: false, isImage: false } satisfies BashOutput,
    ],
    Read: [
      { type: "image", file: { base64: "4111" } },
      {
        type: "text",
        file: { filePath: "", content: why, numLines: 1, startLine: 1, totalLines: 1 },
      } satisfies FileReadOutput,
    ],
    Grep: [
      { mode: "content", numFiles: 1, filenames: ["4111"], content: "4111" },
      { mode: "content", numFiles: 1, filenames: [], content: "[withheld]" } satisfies GrepOutput,
    ],
    mcp__shop__find: [{ 4111: 4111 }, [{ type: "text", text: why }]],
  };
  for (const [tool, [response, updatedToolOutput]] of Object.entries(shapes)) {
    const { pre, post } = eventsOf(tool, { command: "echo 1", file_path: "/project/a" }, tool);
    await fire(pre);
    expect(await fire(post(response))).toEqual({
      decision: "block",
      reason: has("no-cards"),
      hookSpecificOutput: { hookEventName: "PostToolUse", updatedToolOutput },
    });
  }
  const { pre, failure, post } = eventsOf("a", "echo 1");
  await fire(pre);
  expect(await fire(failure("4111"))).toMatchObject({ decision: "block", continue: false });
  expect(await fire(post())).toMatchObject({
    hookSpecificOutput: { updatedToolOutput: { stdout: has("may not have recorded") } },
  });
});

test("two sessions that use one id keep their own outcomes and checks", async () => {
  const results = [{ name: "none", for: "Read", require: "false" }];
  const { gateway, journal } = await withGateway({ permissions: { allow: ["Read", "look"] }, results });
  const { hooks } = claudeAdapter(gateway);
  const { signal } = new AbortController();
  const [read, look] = [eventsOf("same", { file_path: "a" }, "Read"), eventsOf("same", {}, "look")];
  const replies = [];
  for (const event of [read.pre, { ...look.pre, session_id: "other" }, read.post("SECRET")])
    replies.push(await hooks[event.hook_event_name][0]?.hooks[0]?.(event, "same", { signal }));
  expect([replies[2], (await journal())[2]]).toMatchObject([
    { decision: "block" },
    { tool_name: "Read", outcome: "success" },
  ]);
});

test("canUseTool asks for a signed approval, and not for one that this very call has", async () => {
  const { fire, prompt, journal } = await withHost();
  const [echo, push] = [eventsOf("a", "echo 1"), eventsOf("b", "git push origin")];
  await fire(echo.pre);
  expect(await prompt("a", "echo 1")).toEqual({ behavior: "allow", updatedInput: { command: "echo 1" } });
  expect(await fire(echo.post())).toEqual({});
  await fire(push.pre);
  expect(await prompt("b", "git push origin")).toMatchObject({ behavior: "allow" });
  expect(await prompt("b", "rm -r x")).toEqual({ behavior: "deny", message: has("rm *") });

  const receipts = await journal();
  expect(gistOf(receipts).join(" ")).toBe(
    "allow cancelled ask approval allow success ask approval allow cancelled deny",
  );
  expect(receipts[5]).toMatchObject({ conversation_id: "chat-1", parent_approval_ref: has("sha256:") });
  expect(receipts[5]).not.toHaveProperty("args_changed");
});

test("a call that outlasts its deadline runs on an identical retry, under one approval", async () => {
  const { gate, approve, journal } = await withHost();
  // Only the wait is cut short, so that a busy machine cannot miss the deadline.
  const status = gate.status.bind(gate);
  vi.spyOn(gate, "status").mockImplementation((request) => status(request));
  const { fire, prompt } = hostOf(gate);

  const pending = await fire(eventsOf("a", "git push origin").pre);
  expect(pending).toEqual(permission("deny", "identical retry"));
  await fire(eventsOf("b", "echo 1").pre);
  const escalated = await prompt("b", "echo 1");
  expect(escalated).toEqual({ behavior: "deny", message: has("identical retry") });
  for (const [reply, command] of [
    [pending, "git push origin"],
    [escalated, "echo 1"],
  ] as const) {
    await approve(requestIn(reply));
    expect(await fire(eventsOf("c", command).pre)).toEqual(permission("allow"));
    expect(await prompt("c", command)).toMatchObject({ behavior: "allow" });
    await fire(eventsOf("c", command).post());
  }
  expect(gistOf(await journal()).join(" ")).toBe(
    "ask allow cancelled ask approval allow success approval allow cancelled allow success",
  );
});

test("a gateway that is slow or down, or a host that cancels, gives a denial", async () => {
  const { gate, server, journal } = await withHost();
  const { pre } = eventsOf("a", "echo 1");
  expect(await hostOf(gate).fire(pre, AbortSignal.abort())).toEqual(permission("deny", "cancelled"));

  const consult = gate.consult.bind(gate);
  let resume = (): void => undefined;
  const paused = new Promise<void>((resolve) => (resume = resolve));
  vi.spyOn(gate, "consult").mockImplementationOnce((call) => paused.then(() => consult(call)));
  expect(await hostOf(gate, { deadlineMs: 20 }).fire(pre)).toEqual(permission("deny", "did not answer"));
  resume();
  await expect.poll(async () => gistOf(await journal()), { timeout: 10_000 }).toEqual(["allow", "cancelled"]);

  await server.close();
  expect(await hostOf(gate).fire(pre)).toEqual(permission("deny", "cannot reach"));
  expect(await hostOf(gate).prompt("a", "echo 1")).toEqual({
    behavior: "deny",
    message: has("cannot reach"),
  });
  expect(() => claudeAdapter(gate, { deadlineMs: NaN })).toThrow("deadlineMs");
});
