import type { LRUCache } from "lru-cache";
import { utf8 } from "../../crypto/bytes.js";
import { hashOf, isObject, type Json, type JsonObject } from "../../receipt/json.js";
import {
  CODES,
  errorResponse,
  isSessionless,
  type Notification,
  objectOf,
  type Request,
  type Response,
} from "./messages.js";
import type { Ending, Outcomes } from "./outcomes.js";
import { asksForTask, failure, type Refusal, refuse, toolResultOf } from "./refusals.js";

const LIFETIME_MS = 24 * 3_600_000;

interface Task {
  call: string;
  isEnded?: boolean;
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

  /** Whether `result` is a task's handle, which then stands for the call. */
  adopt(call: string, request: Request, result: JsonObject): boolean {
    const isHandle = isSessionless(request) && result.resultType === "task";
    const { taskId } = isHandle ? result : asksForTask(request) ? objectOf(result.task) : {};
    if (request.method !== "tools/call" || typeof taskId !== "string") return false;
    this.#tasks.set(taskId, { call });
    return true;
  }

  /** For any method under `tasks/`. */
  async relay(request: Request, forward: (request?: Request) => Promise<Response>): Promise<Response> {
    if (request.method === "tasks/list") return this.#ownOf(await forward());
    const task = this.#find(request.params?.taskId);
    if (!task) return errorResponse(request.id, CODES.params, "there is no such task");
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
  async notice(message: Notification): Promise<Notification | undefined> {
    const { params = {} } = message;
    const task = this.#find(params.taskId);
    if (task) return { ...message, params: await this.#shown(task, params) };
    // Under 2025-11-25 a status may overtake the handle, and goes only to the task's own session.
    return message.method === "notifications/tasks/status" && !endingIn(params) ? message : undefined;
  }

  close(): void {
    this.#tasks.clear();
  }

  #find(id: Json | undefined): Task | undefined {
    return typeof id === "string" ? this.#tasks.get(id) : undefined;
  }

  #ownOf(response: Response): Response {
    const tasks = response.result?.tasks;
    if (!Array.isArray(tasks)) return response;
    return {
      ...response,
      result: { ...response.result, tasks: tasks.filter((each) => this.#find(objectOf(each).taskId)) },
    };
  }

  /** Under 2026-07-28 a task's state holds its ending. */
  async #shown(task: Task, state: JsonObject): Promise<JsonObject> {
    const ending = endingIn(state);
    if (!ending && state.status === "cancelled" && !task.isEnded) {
      task.isEnded = true;
      this.#outcomes.unanswered(task.call, "cancelled");
    }
    const refusal = ending && (await this.#settle(task, ending));
    if (!refusal) return state;
    const kept = Object.entries(state).filter(([name]) => name !== "error" && name !== "statusMessage");
    return { ...Object.fromEntries(kept), status: "completed", result: toolResultOf(refusal, true) };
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

function endingIn({ result, error }: JsonObject): Ending | undefined {
  if (isObject(result)) return { result };
  return isObject(error) ? { error } : undefined;
}
