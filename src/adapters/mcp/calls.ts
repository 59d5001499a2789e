import * as v from "valibot";
import { type Call, Id } from "../../client/gateway-api.js";
import { inTime } from "../../client/http.js";
import { CounterfoilError, messageOf, quote } from "../../errors.js";
import { callOf } from "../../gateway/bounded.js";
import type { Gate } from "../../gateway/gate.js";
import { Label } from "../../receipt/control.js";
import { digestOf, type JsonObject } from "../../receipt/json.js";
import { Continuations, type Run } from "./continuations.js";
import { type Exchange, MissingScope } from "./exchange.js";
import { metaOf, type Request, type Response } from "./messages.js";
import { GET_PROMPT, isReserved, ownTool, qualified, READ_RESOURCE, RESUME } from "./names.js";
import type { Outcomes } from "./outcomes.js";
import { failure, type Refusal, refusalFor, refuse } from "./refusals.js";
import type { Tasks } from "./tasks.js";
import { lookUp, revisionOf } from "./tools.js";
import { Cancelled, NotSent, type Upstream } from "./upstream.js";

export const JUDGED_METHODS = ["tools/call", "resources/read", "prompts/get"];
/** How long the gateway may take to answer, beyond any hold. */
export const GATEWAY_MS = 10_000;
const CONVERSATION_KEY = "counterfoil/conversation";

export interface CallSettings {
  gate: Gate;
  /** The server's name in the policy. */
  server: string;
  holdMs: number;
  /** If given, it holds whatever a request says. */
  conversation?: string | undefined;
  /** The conversation of a request that names none. */
  connection: string;
  subject?: string | undefined;
}

/** What a request asks for. */
interface Asked {
  /** The server's name for it. */
  tool: string;
  call: ReturnType<typeof callOf>;
  judged: JsonObject;
}

/** Takes the requests that face policy through the gateway's two steps. */
export class Calls {
  readonly #settings: CallSettings;
  readonly #upstream: Upstream;
  readonly #outcomes: Outcomes;
  readonly #tasks: Tasks;
  readonly #continuations: Continuations;

  constructor(settings: CallSettings, upstream: Upstream, outcomes: Outcomes, tasks: Tasks) {
    this.#settings = settings;
    this.#upstream = upstream;
    this.#outcomes = outcomes;
    this.#tasks = tasks;
    this.#continuations = new Continuations(outcomes);
  }

  async relay(exchange: Exchange, forward: (request: Request) => Promise<Response>): Promise<Response> {
    const { request, signal } = exchange;
    const asked = askedBy(request, this.#settings.server);
    const run = await this.#admit(exchange, asked).catch((error: unknown) => {
      if (error instanceof MissingScope) throw error;
      return failure(`not run: ${messageOf(error)}`);
    });
    if ("text" in run) return refuse(request, run);

    // Nothing is awaited between this test and the write to the server.
    if (signal.aborted || exchange.channel.left?.aborted) {
      this.#outcomes.unanswered(run.call, "cancelled");
      return refuse(request, failure("not run: it was cancelled"));
    }
    const params = { ...request.params, ...run.judged };
    if (run.state === undefined) delete params.requestState;
    else params.requestState = run.state;
    let response;
    try {
      response = await forward({ ...request, params });
    } catch (error) {
      if (error instanceof NotSent) {
        this.#outcomes.unanswered(run.call, "error");
        return refuse(request, failure(`not run: ${error.message}`));
      }
      this.#outcomes.unanswered(run.call, error instanceof Cancelled ? "cancelled" : "unknown");
      return refuse(request, failure(`it may or may not have run: ${messageOf(error)}`));
    }

    const { result } = response;
    if (result?.resultType === "input_required")
      return { ...response, result: this.#continuations.pause(run, digestOf(asked.call), result) };
    const handle = result && this.#tasks.adopt(run, request, result);
    if (handle) return { ...response, result: await handle };
    const refusal = await this.#outcomes.answered(run.call, response);
    if (refusal) return refuse(request, refusal);
    // A shared cache would hand it to callers who were never judged.
    return result?.cacheScope === "public"
      ? { ...response, result: { ...result, cacheScope: "private" } }
      : response;
  }

  close(): void {
    this.#continuations.close();
  }

  async #admit(exchange: Exchange, asked: Asked): Promise<Run | Refusal> {
    const { gate, server, conversation } = this.#settings;
    const { tool, call, judged } = asked;
    const permit = exchange.channel.permit ?? (() => undefined);
    const state = exchange.request.params?.requestState;
    if (state !== undefined) {
      const paused = this.#continuations.find(state, digestOf(call));
      if (paused) {
        permit(paused.tool);
        // The last round is often the one that acts, so it too needs a gateway that is up. This spends nothing.
        const denied = await inTime(gate.deniedTools([qualified(server, paused.tool)]), GATEWAY_MS);
        if (denied.length === 0 && this.#continuations.take(paused)) return paused;
      }
      const reason = "no call with these arguments may be continued with this state; start the call anew";
      return this.#authorize(
        exchange,
        { ...call, tripped: { guardrail: "continuation", reason } },
        tool,
        judged,
      );
    }
    if (tool !== RESUME || call.tripped) {
      permit(tool);
      return this.#authorize(exchange, call, tool, judged);
    }

    const { request } = call.args;
    if (!v.is(Id, request)) return failure(`not run: ${RESUME} needs the id of a request`);
    const held = await inTime(gate.status(request), GATEWAY_MS);
    const resumed = ownTool(server, held.tool);
    if (resumed === undefined) return failure("not run: that request is not for a tool of this server");
    if (conversation !== undefined && held.conversation !== conversation)
      return failure("not run: that request belongs to another conversation");
    permit(resumed);
    return this.#authorize(exchange, { request }, resumed, { name: resumed });
  }

  async #authorize(exchange: Exchange, call: Call, tool: string, judged: JsonObject): Promise<Run | Refusal> {
    const { gate, holdMs, subject, connection } = this.#settings;
    const { request } = exchange;
    const conversation = this.#settings.conversation ?? metaOf(request)[CONVERSATION_KEY] ?? connection;
    if (!v.is(Label, conversation))
      return failure(`not run: ${CONVERSATION_KEY} must be 1 to 256 printable characters`);
    const answer = await exchange.deciding(holdMs + GATEWAY_MS, (signal) =>
      gate.authorize(
        { ...call, conversation, subject },
        {
          waitMs: holdMs,
          signal,
          onAsk: (asked) => exchange.hold(`waiting for approval of request ${asked.request}`),
          lookUp: (source, args) => this.#lookUp(request, source, args),
        },
      ),
    );
    if (answer.decision !== "allow") return refusalFor(request, answer);
    return {
      call: answer.call,
      tool,
      judged: answer.resumed ? { ...judged, arguments: answer.resumed.args } : judged,
    };
  }

  async #lookUp(request: Request, tool: string, args: JsonObject): Promise<unknown> {
    const name = ownTool(this.#settings.server, tool);
    if (name === undefined)
      throw new CounterfoilError("usage", `${quote(tool)} is not a tool of this server`);
    return lookUp(this.#upstream, { ...revisionOf(request), name, arguments: args });
  }
}

/** Parsing may have rounded such a number, and the server would get another than the client sent. */
function exactCallOf(tool: unknown, args: unknown): Asked["call"] {
  const call = callOf(tool, args);
  const reason = "a number beyond 2^53 - 1 cannot be passed on exactly; send it as a string";
  return holdsHugeNumber(args) ? { ...call, tripped: { guardrail: "well-formed", reason } } : call;
}

function holdsHugeNumber(value: unknown): boolean {
  if (typeof value === "number") return Math.abs(value) > Number.MAX_SAFE_INTEGER;
  return typeof value === "object" && value !== null && Object.values(value).some(holdsHugeNumber);
}

function askedBy({ method, params = {} }: Request, server: string): Asked {
  const { name, uri, arguments: given } = params;
  if (method !== "tools/call") {
    const [tool, args] =
      method === "resources/read" ? [READ_RESOURCE, { uri }] : [GET_PROMPT, { name, arguments: given ?? {} }];
    const call = exactCallOf(qualified(server, tool), args);
    return { tool, call, judged: call.args };
  }
  const tool = typeof name === "string" ? name : "";
  const call = exactCallOf(tool ? qualified(server, tool) : [name], given ?? {});
  if (tool !== RESUME && isReserved(tool))
    call.tripped ??= { guardrail: "reserved-name", reason: `no tool may be called ${quote(tool)}` };
  return { tool, call, judged: { name: tool, arguments: call.args } };
}
