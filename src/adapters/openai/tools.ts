import {
  type Agent,
  type FunctionTool,
  type RunContext,
  type RunState,
  type RunToolApprovalItem,
  tool,
  type ToolExecuteArgument,
  type ToolInputParameters,
  type ToolOptions,
  type ToolOutputSchema,
} from "@openai/agents";
import { CounterfoilError } from "../../errors.js";
import { callOf } from "../../gateway/bounded.js";
import type { Gate, WaitOptions } from "../../gateway/gate.js";
import { CallRefused } from "../../gateway/guard.js";
import { findRequest, keyOf, rejectionOf, requestIdOf } from "./requests.js";

export interface GuardToolsOptions<Context> {
  /** The conversation's id, from the run's context. It must be the same when the run is resumed. */
  conversation?: (context: Context) => string | undefined;
}

/** The state of a run, whatever its agent's output. */
type Paused<Context> = Pick<
  RunState<Context, Agent<Context>>,
  "_context" | "getInterruptions" | "approve" | "reject"
>;

export interface GuardedTools<Context> {
  /** The SDK's `tool`, with every call decided and recorded by the gateway. */
  tool: <Input extends ToolInputParameters, Output extends ToolOutputSchema | undefined = undefined>(
    options: ToolOptions<Input, Context, Output>,
  ) => FunctionTool<Context, Input>;
  /** The id of the request behind an interruption, or undefined if the gateway did not cause it. */
  requestOf: (state: Paused<Context>, item: RunToolApprovalItem) => Promise<string | undefined>;
  /** Approves and rejects interruptions as their approvers did. Returns the rest: those pending, and your own. */
  applyAnswers: (state: Paused<Context>, options?: WaitOptions) => Promise<RunToolApprovalItem[]>;
}

/** Whoever holds a saved state can edit all of it, so a pause is only a courtesy: `execute` alone enforces. */
export function guardTools<Context = unknown>(
  gate: Gate,
  settings: GuardToolsOptions<Context> = {},
): GuardedTools<Context> {
  const conversationOf = (run: RunContext | undefined) =>
    run && settings.conversation?.(run.context as Context);

  async function requestBehind(state: Paused<Context>, item: RunToolApprovalItem, wait?: WaitOptions) {
    const key = keyOf(item, conversationOf(state._context));
    return key && findRequest(gate, key, wait);
  }

  return {
    tool<Input extends ToolInputParameters, Output extends ToolOutputSchema | undefined>(
      options: ToolOptions<Input, Context, Output>,
    ) {
      type Args = ToolExecuteArgument<Input> & object;
      const own = options as Own<Args, Context>;
      // The policy names a tool as the model does, which is after the SDK has respelled it.
      const { name } = tool(options);

      const needsApproval = async (run: RunContext, args: Args, callId?: string) => {
        const isOwnPause =
          typeof own.needsApproval === "function"
            ? await own.needsApproval(run, args, callId)
            : own.needsApproval;
        const conversation = conversationOf(run);
        const request = requestIdOf({ conversation, tool: name, callId });
        const asked = await gate.prepare({
          ...callOf(name, args),
          conversation,
          cwd: process.cwd(),
          request,
        });
        // An identical call's request could not be found again from this one's state. `execute` tells the model of it.
        return asked?.request === request || Boolean(isOwnPause);
      };

      const execute: Own<Args, Context>["execute"] = async (args, run, details) => {
        const conversation = conversationOf(run);
        const guarded = gate.guard(name, (judged: Args) => own.execute(judged, run, details));
        try {
          const request = await findRequest(gate, {
            conversation,
            tool: name,
            callId: details?.toolCall?.callId,
          });
          return await guarded(args, { conversation, request: request?.id, signal: details?.signal });
        } catch (error) {
          // For a thrown error the SDK says only "try again", even of a tool that ran. Text fits no output schema.
          const isForModel = error instanceof CallRefused || error instanceof CounterfoilError;
          if (isForModel && options.outputSchema === undefined) return error.message;
          throw error;
        }
      };
      return tool<Input, Context, unknown, Output>({
        ...options,
        name,
        needsApproval,
        execute,
      } as typeof options);
    },

    requestOf: async (state, item) => (await requestBehind(state, item))?.id,

    async applyAnswers(state, wait) {
      const items = state.getInterruptions();
      const requests = await Promise.all(items.map((item) => requestBehind(state, item, wait)));
      const left = [];
      for (const [i, item] of items.entries()) {
        const request = requests[i];
        if (!request || request.status === "pending") left.push(item);
        else if (request.status === "rejected")
          state.reject(item, { message: await rejectionOf(gate, request) });
        // One that is used, expired or void goes on too, for `execute` to refuse with the reason.
        else state.approve(item);
      }
      return left;
    },
  };
}

/** What the wrapper replaces. The SDK's own type is a union, which cannot be called while it is generic. */
interface Own<Args, Context> {
  needsApproval?: boolean | ((run: RunContext, args: Args, callId?: string) => Promise<boolean>);
  execute: (
    args: Args,
    run?: RunContext<Context>,
    details?: Parameters<FunctionTool["invoke"]>[2],
  ) => unknown;
}
