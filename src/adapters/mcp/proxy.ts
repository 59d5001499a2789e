import { inTime } from "../../client/http.js";
import { CounterfoilError, messageOf } from "../../errors.js";
import type { Json } from "../../receipt/json.js";
import { Calls, type CallSettings, GATEWAY_MS, JUDGED_METHODS } from "./calls.js";
import { type Channel, Exchange, MissingScope } from "./exchange.js";
import {
  CANCELLED,
  CODES,
  errorResponse,
  isResponse,
  isSessionless,
  type Message,
  type Notification,
  type Request,
  type Response,
} from "./messages.js";
import { shownPage } from "./names.js";
import { Outcomes } from "./outcomes.js";
import { Tasks } from "./tasks.js";
import { Cancelled, type Upstream } from "./upstream.js";

const MAX_OPEN_REQUESTS = 256;
/** How long closing waits for the gateway. */
const CLOSING_MS = 5000;

/** What a transport needs in order to make proxies. */
export interface ProxySettings extends Omit<CallSettings, "connection" | "subject"> {
  /** Starts or reaches the server, anew for each proxy. */
  connect: () => Upstream;
  /** Told of failures that an operator should hear of. */
  onError: (error: unknown) => void;
}

/** Stands between one client and one server, whatever carries their messages. All that it holds is one subject's. */
export class McpProxy {
  readonly upstream: Upstream;
  readonly #settings: ProxySettings;
  readonly #outcomes: Outcomes;
  readonly #tasks: Tasks;
  readonly #calls: Calls;
  /** By the client's id, or by a symbol where ids are not one client's alone. */
  readonly #open = new Map<Json | symbol | undefined, { stop: AbortController; done: Promise<unknown> }>();
  #closing: Promise<void> | undefined;

  /** `push` is given what the server sends that belongs to no request. */
  constructor(settings: ProxySettings & CallSettings, push: (message: Message) => void) {
    this.#settings = settings;
    this.upstream = settings.connect();
    this.upstream.onMessage = (message) => this.#pass(message, { send: push });
    this.#outcomes = new Outcomes(settings.gate, settings.onError);
    this.#tasks = new Tasks(this.#outcomes);
    this.#calls = new Calls(settings, this.upstream, this.#outcomes, this.#tasks);
  }

  /** Resolves with nothing if the client cancelled. It rejects only with `MissingScope`. */
  async answer(request: Request, channel: Channel): Promise<Response | undefined> {
    const { id } = request;
    const stop = new AbortController();
    // Under 2026-07-28, to leave a request's stream is to cancel it, and there is no other way.
    const left = isSessionless(request) ? channel.left : undefined;
    left?.addEventListener("abort", () => stop.abort(new Cancelled()));
    const key = left ? Symbol() : id;
    if (this.#closing) return errorResponse(id, CODES.internal, "the proxy is closing");
    if (this.#open.has(key)) return errorResponse(id, CODES.request, "a request with this id is still open");
    if (this.#open.size >= MAX_OPEN_REQUESTS)
      return errorResponse(id, CODES.internal, `${MAX_OPEN_REQUESTS} requests are open already`);

    const done = this.#route(new Exchange(request, channel, stop.signal)).catch((error: unknown) => {
      if (error instanceof MissingScope) throw error;
      return errorResponse(id, CODES.internal, messageOf(error));
    });
    this.#open.set(key, { stop, done });
    try {
      const response = await done;
      return stop.signal.reason instanceof Cancelled ? undefined : response;
    } finally {
      this.#open.delete(key);
    }
  }

  /** For a client's notification, or its answer to a request of the server's. */
  tell(message: Notification | Response): void {
    if (isResponse(message) || message.method !== CANCELLED) this.upstream.send(message);
    else this.#open.get(message.params?.requestId)?.stop.abort(new Cancelled(message));
  }

  /** No held call runs after this, and every allowed call has an outcome when it resolves, unless the gateway stalls. */
  close(): Promise<void> {
    return (this.#closing ??= this.#close());
  }

  async #close(): Promise<void> {
    const open = [...this.#open.values()];
    for (const { stop } of open) stop.abort(new Error("the connection is closing"));
    const recorded = inTime(this.#endCalls(open.map(({ done }) => done)), CLOSING_MS).catch(() =>
      this.#settings.onError(
        new CounterfoilError("timed_out", "the gateway is silent, so an outcome may not be recorded"),
      ),
    );
    await Promise.allSettled([this.upstream.close(), recorded]);
  }

  async #endCalls(open: Promise<unknown>[]): Promise<void> {
    await Promise.allSettled(open);
    this.#calls.close();
    this.#tasks.close();
    await this.#outcomes.flush();
  }

  async #route(exchange: Exchange): Promise<Response> {
    const { request, channel, signal } = exchange;
    const onMessage = (message: Notification) => this.#pass(exchange.afterHold(message), channel);
    const forward = (sent = request) => this.upstream.request(sent, { signal, onMessage });
    if (JUDGED_METHODS.includes(request.method)) return this.#calls.relay(exchange, forward);
    if (request.method.startsWith("tasks/")) return this.#tasks.relay(exchange, forward);
    const response = await forward();
    if (request.method !== "tools/list" || !response.result) return response;
    const { gate, server } = this.#settings;
    return {
      ...response,
      result: await inTime(shownPage(gate, server, request, response.result), GATEWAY_MS),
    };
  }

  #pass(message: Notification, channel: Channel): void {
    const { send } = channel;
    if (!message.method.startsWith("notifications/tasks")) send(message);
    else this.#tasks.notice(message, channel).then((shown) => shown && send(shown), this.#settings.onError);
  }
}
