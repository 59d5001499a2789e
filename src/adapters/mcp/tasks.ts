import type { LRUCache } from "lru-cache";
import { utf8 } from "../../crypto/bytes.js";
import { hashOf, isObject, type Json, type JsonObject, without } from "../../receipt/json.js";
import type { Run } from "./continuations.js";
import { type Channel, type Exchange, MissingScope } from "./exchange.js";
import {
  CODES,
  errorResponse,
  type Notification,
  objectOf,
  type Request,
  type Response,
} from "./messages.js";
import type { Ending, Outcomes, Unfinished } from "./outcomes.js";
import { failure, type Refusal, refuse, toolResultOf } from "./refusals.js";

const LIFETIME_MS = 24 * 3_600_000;

interface Task extends Unfinished {
  /** Whoever asks about the task needs this tool's scopes. */
  tool: string;
  /** The ending that was reported, which may be fetched again. */
  reported?: { hash: string; refusal: Promise<Refusal | undefined> };
}

/**
 * The tasks that one client's calls became. A handle is no outcome: the call ends when the task's result goes by.
 * The server cannot tell the proxy's clients apart, so no other task can be reached from here.
 */
export class Tasks {
  readonly #outcomes: Outcomes;
  readonly #tasks: LRUCache<string, Task>;

  constructor(outcomes: Outcomes) {
    this.#outcomes = outcomes;
    this.#tasks = outcomes.table(LIFETIME_MS);
  }

  /**
   * If `result` is a task's handle, that stands for the call from now on, and this gives what the client may see of it.
   * The server may not be speaking the revision that the request claims, so that is not asked.
   */
  adopt({ call, tool }: Run, request: Request, result: JsonObject): Promise<JsonObject> | undefined {
    const isFlat = result.resultType === "task";
    const mayNest = request.params?.task !== undefined || result.content === undefined;
    const state = isFlat ? result : mayNest ? objectOf(result.task) : {};
    if (request.method !== "tools/call" || typeof state.taskId !== "string") return undefined;
    const task = { call, tool };
    this.#tasks.set(state.taskId, task);
    // What a tool says beside a handle has passed no check.
    return this.#shown(task, state).then((shown) =>
      without(isFlat ? shown : { ...result, task: shown }, "content", "structuredContent"),
    );
  }

  /** For any method under `tasks/`. */
  async relay(
    { request, channel }: Exchange,
    forward: (request?: Request) => Promise<Response>,
  ): Promise<Response> {
    if (request.method === "tasks/list") return this.#ownOf(await forward(), channel);
    const task = this.#find(request.params?.taskId);
    if (!task) return errorResponse(request.id, CODES.params, "there is no such task");
    channel.permit?.(task.tool);
    const response = await forward();
    if (request.method !== "tasks/result")
      return response.result ? { ...response, result: await this.#shown(task, response.result) } : response;
    if (response.error && !task.isEnded) {
      // The error may be about this request. A client must not be able to turn a success into a failure on the record.
      const params = { taskId: request.params?.taskId ?? null };
      const { result: state = {} } = await forward({ ...request, method: "tasks/get", params });
      await this.#shown(task, state);
      if (state.status !== "failed")
        return errorResponse(request.id, CODES.params, "the server gave no result for this task");
    }
    const refusal = await this.#settle(task, response);
    return refusal ? refuse(request, refusal) : response;
  }

  /** For a notification under `notifications/tasks`. Undefined if the client must not see it. */
  async notice(message: Notification, channel: Channel): Promise<Notification | undefined> {
    const { params = {} } = message;
    const task = this.#find(params.taskId);
    if (task)
      return maySee(channel, task) ? { ...message, params: await this.#shown(task, params) } : undefined;
    // Under 2025-11-25 a status may overtake the handle, and goes only to the task's own session.
    return message.method === "notifications/tasks/status" && !endingIn(params) ? message : undefined;
  }

  close(): void {
    this.#tasks.clear();
  }

  #find(id: Json | undefined): Task | undefined {
    return typeof id === "string" ? this.#tasks.get(id) : undefined;
  }

  async #ownOf(response: Response, channel: Channel): Promise<Response> {
    const listed = response.result?.tasks;
    if (!Array.isArray(listed)) return response;
    const shown = listed.map(objectOf).flatMap((state) => {
      const task = this.#find(state.taskId);
      return task && maySee(channel, task) ? [this.#shown(task, state)] : [];
    });
    return { ...response, result: { ...response.result, tasks: await Promise.all(shown) } };
  }

  /** Under 2026-07-28 a task's state holds its ending. */
  async #shown(task: Task, state: JsonObject): Promise<JsonObject> {
    const ending = endingIn(state);
    if (state.status === "failed") task.hasFailed = true;
    if (!ending && state.status === "cancelled" && !task.isEnded) {
      task.isEnded = true;
      this.#outcomes.unanswered(task.call, "cancelled");
    }
    const refusal = ending && (await this.#settle(task, ending));
    if (!refusal) return state;
    return {
      ...without(state, "error", "statusMessage"),
      status: "completed",
      result: toolResultOf(refusal, true),
    };
  }

  async #settle(task: Task, ending: Ending): Promise<Refusal | undefined> {
    // A result has its type when it is fetched, and may lack it when it is pushed.
    const hash = hashOf(utf8(JSON.stringify([{ ...ending.result, resultType: undefined }, ending.error])));
    if (!task.isEnded) task.reported = { hash, refusal: this.#outcomes.answered(task.call, ending) };
    task.isEnded = true;
    if (!task.reported) return failure("the task was cancelled");
    return task.reported.hash === hash
      ? task.reported.refusal
      : failure("the task's result is withheld: it is not the one that was recorded");
  }
}

function maySee({ permit }: Channel, { tool }: Task): boolean {
  try {
    permit?.(tool);
    return true;
  } catch (error) {
    if (error instanceof MissingScope) return false;
    throw error;
  }
}

function endingIn({ result, error }: JsonObject): Ending | undefined {
  if (isObject(result)) return { result };
  return isObject(error) ? { error } : undefined;
}
