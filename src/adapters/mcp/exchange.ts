import { isId, type Message, metaOf, type Notification, PROGRESS, type Request } from "./messages.js";

const PROGRESS_MS = 5000;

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

  /** Reports progress until `stopHolding`, if the client asked for any. */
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

  stopHolding(): void {
    clearInterval(this.#timer);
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
