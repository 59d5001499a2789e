import { CounterfoilError, messageOf } from "../../errors.js";
import type { Json } from "../../receipt/json.js";
import {
  BadMessage,
  CANCELLED,
  type Id,
  isResponse,
  isSessionless,
  type Message,
  metaOf,
  type Notification,
  objectOf,
  parseMessage,
  PROGRESS,
  type Request,
  type Response,
  SUBSCRIPTION_KEY,
  withMeta,
} from "./messages.js";

const OWN_TOKEN = "counterfoil-";

/** The reason of a signal that a client's own cancellation fired. */
export class Cancelled extends Error {
  override readonly name = "Cancelled";
  /** What the client sent, if it did not just close its stream. */
  readonly notice: Notification | undefined;

  constructor(notice?: Notification) {
    super("the client cancelled the request");
    this.notice = notice;
  }
}

/** The request never left the proxy. */
export class NotSent extends CounterfoilError {
  constructor(message: string) {
    super("unreachable", message);
  }
}

export interface RequestOptions {
  signal?: AbortSignal | undefined;
  /** Given what the server sends about this request, before it answers. */
  onMessage?: ((message: Notification) => void) | undefined;
}

interface Pending extends RequestOptions {
  request: Request;
  /** The progress token that the server was given. */
  token: Json | undefined;
  resolve: (response: Response) => void;
  reject: (reason: unknown) => void;
}

/**
 * The server behind the proxy. Each request reaches it under an id that is used once, so the late answer to a
 * cancelled call can never pass for the answer to something that is not judged.
 */
export abstract class Upstream {
  /** Given the requests and notifications that belong to no request. */
  onMessage: (message: Notification) => void = () => undefined;
  /** Resolves with the reason once the server is gone. */
  readonly closed: Promise<CounterfoilError>;
  readonly #pending = new Map<Json | undefined, Pending>();
  #lastId = 0;
  #gone: CounterfoilError | undefined;
  #onGone: (reason: CounterfoilError) => void = () => undefined;

  constructor() {
    this.closed = new Promise((resolve) => (this.#onGone = resolve));
  }

  /** For a notification, or the answer to a request of the server's. */
  abstract send(message: Message): void;
  abstract close(): Promise<void>;
  protected abstract start(request: Request): void;
  protected abstract cancel(request: Request, notice: Notification): void;

  /** Rejects if no answer is seen, and then the server may have acted, unless the reason is `NotSent`. */
  request(request: Request, { signal, onMessage }: RequestOptions = {}): Promise<Response> {
    const id = ++this.#lastId;
    const sent = { ...request, id };
    // Sessionless clients share a server, and may choose the same token. In a session, a task's token outlives its request.
    if (isSessionless(request) && metaOf(request).progressToken !== undefined)
      sent.params = withMeta(request.params, { progressToken: `${OWN_TOKEN}${id}` });
    const onAbort = () => {
      const reason: unknown = signal?.reason;
      const notice = reason instanceof Cancelled ? reason.notice : undefined;
      this.#pending.get(id)?.reject(reason);
      this.cancel(sent, {
        ...notice,
        jsonrpc: "2.0",
        method: CANCELLED,
        params: { ...notice?.params, requestId: id },
      });
    };
    const forget = () => {
      this.#pending.delete(id);
      signal?.removeEventListener("abort", onAbort);
    };
    return new Promise<Response>((resolve, reject) => {
      signal?.throwIfAborted();
      if (this.#gone) throw new NotSent(this.#gone.message);
      this.#pending.set(id, { request, onMessage, token: metaOf(sent).progressToken, resolve, reject });
      signal?.addEventListener("abort", onAbort);
      this.start(sent);
    }).finally(forget);
  }

  /** False if the text is neither a message nor a spoilt answer. Such an answer fails its request, and nobody sees it. */
  protected receiveText(text: string, deliver = (message: Message) => this.receive(message)): boolean {
    try {
      deliver(parseMessage(text));
    } catch (error) {
      if (!(error instanceof BadMessage)) throw error;
      const id = error.answers;
      if (typeof id !== "number" || !(id >= 1 && id <= this.#lastId)) return false;
      this.lose(id, new Error(`what it sent is malformed: ${error.message}`));
    }
    return true;
  }

  /** `stream` is the id of the request on whose stream it came, where there are streams. */
  protected receive(message: Message, stream?: Json): void {
    if (isResponse(message)) {
      const pending = this.#pending.get(message.id);
      if (!pending) return;
      const { id } = pending.request;
      const endsSubscription = SUBSCRIPTION_KEY in objectOf(message.result?._meta);
      pending.resolve({
        ...message,
        id,
        ...(endsSubscription && { result: withMeta(message.result, { [SUBSCRIPTION_KEY]: id }) }),
      });
      return;
    }
    const { method, params } = message;
    const subscription = metaOf(message)[SUBSCRIPTION_KEY];
    const ended = method === CANCELLED ? this.#pending.get(params?.requestId) : undefined;
    const owner = method === PROGRESS ? this.#holderOf(params?.progressToken) : undefined;
    if (ended && isSessionless(ended.request)) {
      ended.reject(unreachable("it cancelled the request"));
    } else if (subscription !== undefined) {
      const listener = this.#pending.get(subscription);
      listener?.onMessage?.({
        ...message,
        params: withMeta(params, { [SUBSCRIPTION_KEY]: listener.request.id }),
      });
    } else if (owner) {
      owner.onMessage?.({
        ...message,
        params: { ...params, progressToken: metaOf(owner.request).progressToken ?? null },
      });
    } else if (stream === undefined) {
      const isLate = typeof params?.progressToken === "string" && params.progressToken.startsWith(OWN_TOKEN);
      if (!isLate) this.onMessage(message);
    } else {
      this.#pending.get(stream)?.onMessage?.(message);
    }
  }

  /** The answer to this request will not come. */
  protected lose(id: Id, why: unknown): void {
    this.#pending.get(id)?.reject(why instanceof NotSent ? why : unreachable(messageOf(why)));
  }

  protected end(why: string): void {
    this.#gone ??= unreachable(why);
    for (const { reject } of this.#pending.values()) reject(this.#gone);
    this.#onGone(this.#gone);
  }

  #holderOf(token: Json | undefined): Pending | undefined {
    return token === undefined ? undefined : [...this.#pending.values()].find((each) => each.token === token);
  }
}

function unreachable(why: string): CounterfoilError {
  return new CounterfoilError("unreachable", `no answer from the MCP server: ${why}`);
}
