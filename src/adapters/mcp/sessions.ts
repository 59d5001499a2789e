import { randomUUID } from "node:crypto";
import { CounterfoilError } from "../../errors.js";
import { digestOf } from "../../receipt/json.js";
import type { Message } from "./messages.js";
import { McpProxy, type ProxySettings } from "./proxy.js";
import type { ReplyStream } from "./reply-stream.js";

const MAX_SESSIONS = 128;
const MAX_SESSIONS_OF_SUBJECT = 16;
const IDLE_MS = 3_600_000;
/** Of what the server sends while the client has no stream open. */
const MAX_BACKLOG_BYTES = 1 << 20;

/** A proxy, and the streams that its client has open. */
export class Session {
  readonly proxy: McpProxy;
  readonly subject: string | undefined;
  usedAt = performance.now();
  readonly #replies = new Set<ReplyStream>();
  #listener: ReplyStream | undefined;
  #backlog: Message[] = [];
  #backlogBytes = 0;

  constructor(settings: ProxySettings, subject: string | undefined, connection: string) {
    this.subject = subject;
    this.proxy = new McpProxy({ ...settings, subject, connection }, (message) => this.#push(message));
  }

  get isIdle(): boolean {
    return this.#replies.size === 0 && !this.#listener;
  }

  attach(reply: ReplyStream): void {
    if (!reply.left.aborted) this.#replies.add(reply);
    this.#whenOver(reply, () => this.#replies.delete(reply));
  }

  /** Makes this the stream for what belongs to no request. */
  listen(stream: ReplyStream): void {
    if (stream.left.aborted) return;
    this.#listener?.end();
    this.#listener = stream;
    this.#whenOver(stream, () => {
      if (this.#listener === stream) this.#listener = undefined;
    });
    stream.keepAlive();
    for (const message of this.#backlog) stream.send(message);
    [this.#backlog, this.#backlogBytes] = [[], 0];
  }

  async close(): Promise<void> {
    this.#listener?.end();
    await this.proxy.close();
  }

  #whenOver(stream: ReplyStream, forget: () => void): void {
    stream.left.addEventListener("abort", () => {
      this.usedAt = performance.now();
      forget();
    });
  }

  /** A stdio server does not say which call its request is for, and a client need not open a stream for such. */
  #push(message: Message): void {
    const stream = this.#listener ?? [...this.#replies].findLast(({ isOpen }) => isOpen);
    if (stream) stream.send(message);
    else if ((this.#backlogBytes += JSON.stringify(message).length) <= MAX_BACKLOG_BYTES)
      this.#backlog.push(message);
  }
}

/** Each has its own server or connection, so that nothing passes between subjects. */
export class Sessions {
  readonly #settings: ProxySettings;
  /** A symbol cannot be named in a header. */
  readonly #sessions = new Map<string | symbol, Session>();
  readonly #closing = new Set<Promise<void>>();
  readonly #salt = randomUUID();
  readonly #timer = setInterval(() => this.#endIdle(), 60_000).unref();
  #isClosed = false;

  constructor(settings: ProxySettings) {
    this.#settings = settings;
  }

  /** For `initialize`. The conversation is logged, and so is not the session's id. */
  start(subject: string | undefined): { id: string; session: Session } {
    const id = randomUUID();
    return { id, session: this.#add(id, subject, randomUUID()) };
  }

  find(id: string, subject: string | undefined): Session {
    const session = this.#sessions.get(id);
    if (session && session.subject === subject) return session;
    throw new CounterfoilError("not_found", "there is no such session; initialize a new one");
  }

  /** All of a subject's sessionless requests share one, and one conversation, in which a retry meets its approval. */
  sharedBy(subject: string | undefined): Session {
    for (const [key, session] of this.#sessions)
      if (typeof key === "symbol" && session.subject === subject) return session;
    return this.#add(Symbol(), subject, digestOf([this.#salt, subject ?? null]).slice(-32));
  }

  end(key: string | symbol): void {
    const closing = this.#sessions.get(key)?.close();
    if (!closing) return;
    this.#sessions.delete(key);
    this.#closing.add(closing);
    void closing.then(() => this.#closing.delete(closing));
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    clearInterval(this.#timer);
    for (const key of this.#sessions.keys()) this.end(key);
    await Promise.all(this.#closing);
  }

  #add(key: string | symbol, subject: string | undefined, conversation: string): Session {
    const own = [...this.#sessions].filter(([, each]) => each.subject === subject);
    const isFull = own.length >= MAX_SESSIONS_OF_SUBJECT || this.#sessions.size >= MAX_SESSIONS;
    // Few clients end their sessions. A subject makes room only among its own.
    const [oldest] = own.filter(([, { isIdle }]) => isIdle).sort(([, a], [, b]) => a.usedAt - b.usedAt);
    if (this.#isClosed || (isFull && !oldest))
      throw new CounterfoilError("overloaded", "there is no room for another session");
    if (isFull && oldest) this.end(oldest[0]);

    const session = new Session(this.#settings, subject, `mcp-${conversation}`);
    this.#sessions.set(key, session);
    void session.proxy.upstream.closed.then((reason) => {
      if (this.#sessions.has(key)) this.#settings.onError(reason);
      this.end(key);
    });
    return session;
  }

  #endIdle(): void {
    for (const [key, { isIdle, usedAt }] of this.#sessions)
      if (isIdle && performance.now() - usedAt > IDLE_MS) this.end(key);
  }
}
