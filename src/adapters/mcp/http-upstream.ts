import { setMaxListeners } from "node:events";
import { request as plainRequest, type IncomingMessage } from "node:http";
import { request as tlsRequest } from "node:https";
import { setTimeout as sleep } from "node:timers/promises";
import { createParser } from "eventsource-parser";
import type { Json } from "../../receipt/json.js";
import { encodeHeader, mirroredArguments, mirroredBy, SESSION_HEADER, VERSION_HEADER } from "./headers.js";
import {
  CODES,
  errorResponse,
  type Id,
  isResponse,
  isSessionless,
  MAX_MESSAGE_BYTES,
  MAX_UNREAD_BYTES,
  type Message,
  type Notification,
  objectOf,
  parseMessage,
  type Request,
  type Response,
} from "./messages.js";
import { listPages, revisionOf } from "./tools.js";
import { NotSent, Upstream } from "./upstream.js";

/** For what the server only has to acknowledge. */
const ACKNOWLEDGE_MS = 5000;
const RECONNECT_MS = 1000;
/** About what a place in the queue costs, beside its message. */
const QUEUED_BYTES = 512;
/** Failures that come before there is a connection. */
const UNCONNECTED: unknown[] = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN"];
const TOO_LONG = `it sent a message of over ${MAX_MESSAGE_BYTES >> 20} MiB`;

type Headers = Record<string, string>;

/** Where an event stream had got to. */
interface Position {
  lastEventId?: string;
  retryMs: number;
}

/** A server behind Streamable HTTP. Every header is made here, so none of a client's can reach it. Redirects are not followed. */
export class HttpUpstream extends Upstream {
  readonly #url: URL;
  /** The credential, and after a handshake the session and its revision. */
  readonly #headers: Headers;
  readonly #closing = new AbortController();
  readonly #streams = new Map<Id, AbortController>();
  /** Input schemas, by tool. */
  #schemas: Map<Json | undefined, Json | undefined> | undefined;
  /** A request must not overtake the notification that ends the handshake. */
  #sent: Promise<unknown> = Promise.resolve();
  #unsentBytes = 0;

  constructor(url: URL, token?: string) {
    super();
    this.#url = url;
    this.#headers = token === undefined ? {} : { authorization: `Bearer ${token}` };
    setMaxListeners(0, this.#closing.signal);
  }

  send(message: Message): void {
    if (this.#unsentBytes > MAX_UNREAD_BYTES) {
      this.end("it does not take what it is sent");
      return;
    }
    const bytes = Buffer.byteLength(JSON.stringify(message)) + QUEUED_BYTES;
    this.#unsentBytes += bytes;
    this.#sent = this.#sent.then(async () => {
      await this.#deliver("POST", message);
      this.#unsentBytes -= bytes;
      if (!isResponse(message) && message.method === "notifications/initialized") void this.#listen();
    });
  }

  async close(): Promise<void> {
    this.end("the connection was closed");
    this.#closing.abort();
    for (const stream of this.#streams.values()) stream.abort();
    await Promise.race([this.#sent, sleep(ACKNOWLEDGE_MS, undefined, { ref: false })]);
    if (SESSION_HEADER in this.#headers) await this.#deliver("DELETE");
  }

  protected start(request: Request): void {
    const stream = new AbortController();
    this.#streams.set(request.id, stream);
    const { id, method } = request;
    void this.#exchange(request, stream.signal)
      .then((response) => {
        const version = response.result?.protocolVersion;
        if (method === "initialize" && typeof version === "string") this.#headers[VERSION_HEADER] = version;
        if (method === "tools/list" || response.error?.code === CODES.headers) this.#schemas = undefined;
        this.receive({ ...response, id });
      })
      .catch((error: unknown) => this.lose(id, error))
      .finally(() => this.#streams.delete(id));
  }

  protected cancel(request: Request, notice: Notification): void {
    this.#streams.get(request.id)?.abort();
    if (!isSessionless(request)) this.send(notice);
  }

  protected override lose(id: Id, why: unknown): void {
    super.lose(id, why);
    this.#streams.get(id)?.abort();
  }

  async #exchange(request: Request, signal: AbortSignal): Promise<Response> {
    const { id, method } = request;
    await this.#sent;
    const reply = await this.#open("POST", await this.#mirrored(request), signal, request).catch(
      (error: unknown) => {
        const { code } = error as NodeJS.ErrnoException;
        throw UNCONNECTED.includes(code) ? new NotSent(`cannot reach the MCP server: ${code ?? ""}`) : error;
      },
    );
    const { statusCode: status = 0, headers } = reply;
    const session = headers[SESSION_HEADER];
    if (method === "initialize" && status === 200 && typeof session === "string")
      this.#headers[SESSION_HEADER] = session;

    if (!isEventStream(reply)) {
      const body = tryParse(await textOf(reply));
      if (body && isResponse(body) && (status === 200 || (body.error && body.id === id))) return body;
      // After a failure of the server's own, or of something on the way, the request may have been acted on.
      if (status < 300 || status >= 500) throw new Error(`it sent HTTP ${status}`);
      const refusal = errorResponse(
        id,
        CODES.request,
        `the MCP server refused the request with HTTP ${status}`,
      );
      return body && isResponse(body) && body.error ? body : refusal;
    }

    const position: Position = { retryMs: RECONNECT_MS };
    for (let stream = reply; isEventStream(stream); stream = await this.#reopen(position, signal)) {
      const response = await this.#readEvents(stream, position, id);
      if (response) return response;
      if (position.lastEventId === undefined || isSessionless(request)) break;
      await sleep(position.retryMs, undefined, { signal });
    }
    throw new Error("its reply ended without one");
  }

  /** They are made from the body, so they repeat what was judged, whoever made the call and over whatever transport. */
  async #mirrored(request: Request): Promise<Headers> {
    if (!isSessionless(request)) return {};
    const values = mirroredBy(request);
    if (request.method === "tools/call") {
      const { name, arguments: args } = request.params ?? {};
      if (!this.#schemas?.has(name)) {
        const tools = await listPages(this, revisionOf(request)).catch(() => []);
        this.#schemas = new Map(tools.map((tool) => [tool.name, tool.inputSchema]));
      }
      values.push(...mirroredArguments(this.#schemas.get(name), objectOf(args)));
    }
    return Object.fromEntries(values.map(([name, value]) => [name, encodeHeader(value)]));
  }

  /** The stream of what belongs to no request, for as long as the server offers one. */
  async #listen(): Promise<void> {
    const { signal } = this.#closing;
    const position: Position = { retryMs: RECONNECT_MS };
    while (!signal.aborted) {
      const stream = await this.#reopen(position, signal).catch(() => undefined);
      if (stream && isEventStream(stream)) await this.#readEvents(stream, position).catch(() => undefined);
      else if ((stream?.statusCode ?? 500) < 500) return;
      await sleep(position.retryMs, undefined, { signal }).catch(() => undefined);
    }
  }

  async #reopen({ lastEventId }: Position, signal: AbortSignal): Promise<IncomingMessage> {
    const stream = await this.#open(
      "GET",
      lastEventId === undefined ? {} : { "last-event-id": lastEventId },
      signal,
    );
    return isEventStream(stream) ? stream : stream.resume();
  }

  /** Resolves with the answer to request `id`, or with nothing if the stream ends or breaks before that. */
  #readEvents(stream: IncomingMessage, position: Position, id?: Id): Promise<Response | undefined> {
    return new Promise((resolve, reject) => {
      const deliver = (message: Message) => {
        if (!isResponse(message) || message.id !== id) {
          this.receive(message, id);
          return;
        }
        resolve(message);
        // Left to end by itself, its connection can be used again.
        stream.setTimeout(ACKNOWLEDGE_MS, () => stream.destroy());
      };
      const parser = createParser({
        maxBufferSize: MAX_MESSAGE_BYTES,
        onRetry: (retryMs) => (position.retryMs = Math.min(Math.max(retryMs, 100), 60_000)),
        onError({ type }) {
          if (type !== "max-buffer-size-exceeded") return;
          reject(new Error(TOO_LONG));
          stream.removeAllListeners("data").destroy();
        },
        onEvent: ({ id: eventId, event = "message", data }) => {
          if (eventId) position.lastEventId = eventId;
          if (event === "message") this.receiveText(data, deliver);
        },
      });
      stream.setEncoding("utf8").on("data", (chunk: string) => parser.feed(chunk));
      stream.on("close", () => resolve(undefined));
    });
  }

  /** If it is lost, there is nobody to tell. */
  async #deliver(method: string, message?: Message): Promise<void> {
    await this.#open(method, {}, AbortSignal.timeout(ACKNOWLEDGE_MS), message).then(
      (reply) => reply.resume(),
      () => undefined,
    );
  }

  #open(method: string, more: Headers, signal: AbortSignal, message?: Message): Promise<IncomingMessage> {
    const headers = {
      accept: "application/json, text/event-stream",
      ...(message && { "content-type": "application/json" }),
      ...this.#headers,
      ...more,
    };
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const send = this.#url.protocol === "https:" ? tlsRequest : plainRequest;
      send(this.#url, { method, headers, signal }, (reply) => {
        if (reply.statusCode === 404 && method === "POST" && SESSION_HEADER in headers)
          this.end("it ended the session");
        resolve(reply.on("error", () => undefined));
      })
        .on("error", reject)
        .end(message && JSON.stringify(message));
    });
  }
}

function isEventStream({ statusCode, headers }: IncomingMessage): boolean {
  return statusCode === 200 && /^text\/event-stream\b/i.test(headers["content-type"] ?? "");
}

async function textOf(reply: IncomingMessage): Promise<string> {
  const chunks: Buffer[] = [];
  let length = 0;
  for await (const chunk of reply as AsyncIterable<Buffer>) {
    if ((length += chunk.length) > MAX_MESSAGE_BYTES) throw new Error(TOO_LONG);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}

function tryParse(text: string): Message | undefined {
  try {
    return parseMessage(text);
  } catch {
    return undefined;
  }
}
