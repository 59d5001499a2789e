import type { ServerResponse } from "node:http";
import { MAX_UNREAD_BYTES, type Message, type Response } from "./messages.js";

/** Well inside the silence after which the listener, or a proxy on the way, drops a connection. */
const KEEP_ALIVE_MS = 10_000;

/** The reply to one HTTP request: plain JSON if the answer comes first and soon, and otherwise an event stream. */
export class ReplyStream {
  /** Fires when the reply is over, for whatever reason. */
  readonly left: AbortSignal;
  readonly #raw: ServerResponse;

  constructor(raw: ServerResponse) {
    this.#raw = raw;
    const leaving = new AbortController();
    this.left = leaving.signal;
    const timer = setInterval(() => this.keepAlive(), KEEP_ALIVE_MS);
    const leave = () => {
      clearInterval(timer);
      leaving.abort();
    };
    if (raw.destroyed) leave();
    else raw.once("close", leave);
  }

  get isOpen(): boolean {
    return !this.#raw.writableEnded && !this.#raw.destroyed;
  }

  keepAlive(): void {
    this.#write(":\n\n");
  }

  send(message: Message): void {
    this.#write(`data: ${JSON.stringify(message)}\n\n`);
  }

  /** `status` and `headers` count only if the stream has not begun. */
  end(response?: Response, status = 200, headers: Record<string, string> = {}): void {
    const raw = this.#raw;
    if (response && !raw.headersSent) {
      raw.writeHead(status, { ...headers, "content-type": "application/json" }).end(JSON.stringify(response));
      return;
    }
    if (response) this.send(response);
    else this.keepAlive();
    raw.end();
  }

  #write(text: string): void {
    const raw = this.#raw;
    if (raw.writableLength > MAX_UNREAD_BYTES) raw.destroy();
    if (!this.isOpen) return;
    if (!raw.headersSent)
      raw.writeHead(200, { "content-type": "text/event-stream", "x-accel-buffering": "no" });
    raw.write(text);
  }
}
