import { CounterfoilError } from "../../errors.js";
import { isId, type Message, metaOf, type Notification, PROGRESS, type Request } from "./messages.js";

const PROGRESS_MS = 5000;
/** What a timer can count to. */
export const MAX_DELAY_MS = 2 ** 31 - 1;

/** The way back to a client, for one request. */
export interface Channel {
  send: (message: Message) => void;
  /** Where a request has a stream of its own: fires when the client leaves that. */
  left?: AbortSignal;
  /** Throws `MissingScope` unless the caller may use this tool. */
  permit?: (tool: string) => void;
}

/** It passes through the proxy to the transport, which answers with a challenge. */
export class MissingScope extends Error {
  override readonly name = "MissingScope";
  /** All that the tool needs. */
  readonly scopes: readonly string[];

  constructor(scopes: readonly string[]) {
    super(`this needs a token with the scope ${scopes.join(" ")}`);
    this.scopes = scopes;
  }
}

/** One request of a client's, until it is answered. */
export class Exchange {
  readonly request: Request;
  readonly channel: Channel;
  /** Fires on cancellation, and when the proxy closes. */
  readonly signal: AbortSignal;
  #ticks = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(request: Request, channel: Channel, signal: AbortSignal) {
    this.request = request;
    this.channel = channel;
    this.signal = signal;
  }

  /** Gives `decide` a signal that fires on cancellation, when the client leaves, or after `ms`. Any hold ends with it. */
  async deciding<T>(ms: number, decide: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const stop = new AbortController();
    const late = () => stop.abort(new CounterfoilError("timed_out", "the gateway did not decide in time"));
    const deadline = setTimeout(late, Math.min(ms, MAX_DELAY_MS));
    // Both last no longer than the request.
    for (const source of [this.signal, this.channel.left]) {
      if (source?.aborted) stop.abort(source.reason);
      else source?.addEventListener("abort", () => stop.abort(source.reason));
    }
    try {
      return await decide(stop.signal);
    } finally {
      clearTimeout(deadline);
      clearInterval(this.#timer);
    }
  }

  /** Reports progress for the rest of `deciding`, if the client asked for any. */
  hold(message: string): void {
    const { progressToken } = metaOf(this.request);
    if (!isId(progressToken)) return;
    const tick = () =>
      this.channel.send({
        jsonrpc: "2.0",
        method: PROGRESS,
        params: { progressToken, progress: this.#ticks++, message },
      });
    tick();
    this.#timer = setInterval(tick, PROGRESS_MS);
  }

  /** Progress must rise, so the server's is counted on from the hold's. */
  afterHold(message: Notification): Notification {
    if (message.method !== PROGRESS || this.#ticks === 0) return message;
    const params = { ...message.params };
    for (const name of ["progress", "total"])
      if (typeof params[name] === "number") params[name] += this.#ticks;
    return { ...message, params };
  }
}
