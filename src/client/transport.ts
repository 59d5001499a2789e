import * as v from "valibot";
import { concat, textOf } from "../crypto/bytes.js";
import { CounterfoilError, isErrorCode, messageOf } from "../errors.js";
import { shaped } from "../receipt/shape.js";
import { ErrorReply } from "./api.js";

/** A ledger is not trusted with the caller's memory either. */
const MAX_REPLY_BYTES = 128 << 20;
const RETRIED_STATUSES = [408, 429, 500, 502, 503, 504];

export interface TransportOptions {
  /** The ledger's address, with any path prefix. */
  url: string;
  /** A reader token. It is sent only with the requests that need one. */
  token?: string | undefined;
  /** For one attempt. The default is 30 seconds. */
  timeoutMs?: number;
  /** How long after a first failure to keep trying a ledger that is unreachable or busy. The default is 30 seconds. */
  retryMs?: number;
  fetch?: typeof fetch;
}

export interface Call {
  path: string;
  asReader?: boolean;
  /** JSON Lines to post. */
  body?: Uint8Array;
}

type Outcome = { body: Uint8Array } | { error: CounterfoilError; status?: number; retryAfterMs?: number };

/** Sends requests and retries them. Every one is safe to repeat: it is a read, or an append, which the log deduplicates. */
export class Transport {
  readonly #base: URL;
  readonly #options: TransportOptions;

  constructor(options: TransportOptions) {
    const { url, token = "" } = options;
    const base = URL.canParse(url) ? new URL(url) : undefined;
    if (!base || !["http:", "https:"].includes(base.protocol) || base.username || base.password) {
      throw new CounterfoilError(
        "usage",
        "the ledger's URL must start with http:// or https://, and hold no user or password",
      );
    }
    // Left to fetch, this would be refused with the token in the message.
    if (/[^!-~]/.test(token))
      throw new CounterfoilError("usage", "a reader token has no spaces or non-ASCII characters");
    base.pathname = base.pathname.replace(/\/?$/, "/");
    this.#base = base;
    this.#options = options;
  }

  async json<S extends v.GenericSchema>(schema: S, call: Call): Promise<v.InferOutput<S>> {
    const body = parseLeniently(await this.bytes(call));
    return shaped(schema, body, `the reply from ${this.#base.href}`, "bad_reply");
  }

  async bytes(call: Call): Promise<Uint8Array> {
    const outcome = await this.#send(call);
    if ("body" in outcome) return outcome.body;
    throw outcome.error;
  }

  /** Undefined for a 404, from a ledger or from any other server. */
  async bytesIfThere(call: Call): Promise<Uint8Array | undefined> {
    const outcome = await this.#send(call);
    if ("body" in outcome) return outcome.body;
    if (outcome.status === 404) return undefined;
    throw outcome.error;
  }

  async #send(call: Call): Promise<Outcome> {
    let deadline;
    for (let backoff = 25; ; backoff = Math.min(backoff * 2, 1000)) {
      const attempt = await this.#attempt(call);
      if ("body" in attempt || attempt.retryAfterMs === undefined) return attempt;
      deadline ??= Date.now() + (this.#options.retryMs ?? 30_000);
      // Jitter keeps gateways that failed together from returning together.
      const pause = attempt.retryAfterMs + backoff * (0.5 + Math.random());
      if (Date.now() + pause > deadline) return attempt;
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
  }

  async #attempt({ path, asReader, body }: Call): Promise<Outcome> {
    const { token, timeoutMs = 30_000, fetch: send = fetch } = this.#options;
    const headers: Record<string, string> = {};
    if (body) headers["content-type"] = "application/x-ndjson";
    if (asReader && token) headers.authorization = `Bearer ${token}`;

    const abort = new AbortController();
    const timer = setTimeout(() => abort.abort(new Error(`no answer in ${timeoutMs} ms`)), timeoutMs);
    try {
      const init = {
        method: body ? "POST" : "GET",
        headers,
        body,
        signal: abort.signal,
        redirect: "manual",
      } as const;
      const response = await send(new URL(path, this.#base), init);
      const reply = await readBody(response);
      if (response.ok) return { body: reply };
      const error = this.#errorOf(response.status, parseLeniently(reply));
      if (!RETRIED_STATUSES.includes(response.status) || error.code === "damaged")
        return { error, status: response.status };
      return { error, retryAfterMs: Math.max(0, Number(response.headers.get("retry-after")) * 1000 || 0) };
    } catch (cause) {
      if (cause instanceof CounterfoilError) return { error: cause };
      const reason = messageOf((cause as { cause?: unknown }).cause ?? cause) || messageOf(cause);
      return {
        error: new CounterfoilError(
          "unreachable",
          `cannot reach the ledger at ${this.#base.href}: ${reason}`,
          { cause },
        ),
        retryAfterMs: 0,
      };
    } finally {
      clearTimeout(timer);
    }
  }

  #errorOf(status: number, body: unknown): CounterfoilError {
    if (v.is(ErrorReply, body)) return errorFrom(body.error);
    const code = RETRIED_STATUSES.includes(status) ? "unreachable" : "bad_reply";
    return new CounterfoilError(
      code,
      `${this.#base.href} answered with status ${status}, and not as a ledger does`,
    );
  }
}

/** A newer ledger may have codes that this client does not know. */
export function errorFrom({ code, message }: { code: string; message: string }): CounterfoilError {
  return isErrorCode(code)
    ? new CounterfoilError(code, message)
    : new CounterfoilError("bad_reply", `${code}: ${message}`);
}

function parseLeniently(body: Uint8Array): unknown {
  try {
    return JSON.parse(textOf(body));
  } catch {
    return null;
  }
}

async function readBody(response: Response): Promise<Uint8Array> {
  const reader = (response.body as ReadableStream<Uint8Array> | null)?.getReader();
  const chunks = [];
  let length = 0;
  for (let next = await reader?.read(); next?.value; next = await reader?.read()) {
    length += next.value.length;
    if (length > MAX_REPLY_BYTES) {
      await reader?.cancel();
      throw new CounterfoilError("bad_reply", "the ledger's reply is over 128 MiB");
    }
    chunks.push(next.value);
  }
  return concat(chunks);
}
