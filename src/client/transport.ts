import * as v from "valibot";
import { textOf } from "../crypto/bytes.js";
import { CounterfoilError, type ErrorCode, type Failure, isErrorCode, rethrowIfBug } from "../errors.js";
import { shaped } from "../receipt/shape.js";
import { ErrorReply } from "./api.js";
import { exchange, httpPrefix, pause } from "./http.js";

const MAX_REPLY_BYTES = 128 << 20;
const RETRIED_STATUSES = [408, 429, 500, 502, 503, 504];
/** Asking again at once would not help. */
const FINAL_CODES: ErrorCode[] = ["damaged", "quorum_not_met"];

export interface TransportOptions {
  /** The ledger's address, with any path prefix. */
  url: string;
  /** A reader token, or what makes one for each request. It is sent only with the requests that need one. */
  token?: string | (() => Promise<string>) | undefined;
  /** For one attempt. The default is 30 seconds. */
  timeoutMs?: number;
  /** How long after a first failure to keep trying a ledger that is unreachable or busy. The default is 30 seconds. */
  retryMs?: number;
  fetch?: typeof fetch;
  /** Ends every request that has no signal of its own. */
  signal?: AbortSignal;
}

export interface Call {
  path: string;
  withToken?: boolean;
  /** To post: bytes are JSON Lines, and text is one JSON value. */
  body?: Uint8Array | string;
  signal?: AbortSignal | undefined;
}

type Outcome = { body: Uint8Array } | { error: CounterfoilError; status?: number; retryAfterMs?: number };

/** Sends requests and retries them. A ledger's are all safe to repeat: reads, and appends, which the log deduplicates. */
export class Transport {
  readonly #base: URL;
  readonly #options: TransportOptions;
  readonly #server: string;
  readonly #exchange: typeof exchange;

  constructor(options: TransportOptions, server: "ledger" | "gateway" = "ledger", send = exchange) {
    this.#exchange = send;
    const { url, token = "" } = options;
    this.#server = server;
    this.#base = httpPrefix(url, `the ${server}'s URL`);
    // Left to fetch, this would be refused with the token in the message.
    if (typeof token === "string" && /[^!-~]/.test(token))
      throw new CounterfoilError("usage", "a token has no spaces or non-ASCII characters");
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

  /** Undefined for a 404 from any server, and for the checkpoint of a ledger that has no quorum yet. */
  async bytesIfThere(call: Call): Promise<Uint8Array | undefined> {
    const outcome = await this.#send(call);
    if ("body" in outcome) return outcome.body;
    if (outcome.status === 404 || outcome.error.code === "quorum_not_met") return undefined;
    throw outcome.error;
  }

  async #send(call: Call): Promise<Outcome> {
    let deadline;
    for (let backoff = 25; ; backoff = Math.min(backoff * 2, 1000)) {
      const attempt = await this.#attempt(call);
      call.signal?.throwIfAborted();
      if ("body" in attempt || attempt.retryAfterMs === undefined) return attempt;
      deadline ??= Date.now() + (this.#options.retryMs ?? 30_000);
      // Jitter keeps gateways that failed together from returning together.
      const wait = attempt.retryAfterMs + backoff * (0.5 + Math.random());
      if (Date.now() + wait > deadline) return attempt;
      await pause(wait);
    }
  }

  async #attempt({ path, withToken, body, signal = this.#options.signal }: Call): Promise<Outcome> {
    const { token, timeoutMs = 30_000, fetch } = this.#options;
    const headers: Record<string, string> = {};
    if (body)
      headers["content-type"] = typeof body === "string" ? "application/json" : "application/x-ndjson";
    if (withToken && token)
      headers.authorization = `Bearer ${typeof token === "string" ? token : await token()}`;

    const peer = `the ${this.#server} at ${this.#base.href}`;
    try {
      const options = { peer, headers, body, timeoutMs, maxBytes: MAX_REPLY_BYTES, fetch, signal };
      const { status, body: reply, retryAfterMs } = await this.#exchange(new URL(path, this.#base), options);
      if (status >= 200 && status < 300) return { body: reply };
      const error = this.#errorOf(status, parseLeniently(reply));
      const isRetried = RETRIED_STATUSES.includes(status) && !FINAL_CODES.includes(error.code);
      return isRetried ? { error, retryAfterMs } : { error, status };
    } catch (error) {
      rethrowIfBug(error);
      return { error, retryAfterMs: error.code === "unreachable" ? 0 : undefined };
    }
  }

  #errorOf(status: number, body: unknown): CounterfoilError {
    if (v.is(ErrorReply, body)) return errorFrom(body.error);
    const code = RETRIED_STATUSES.includes(status) ? "unreachable" : "bad_reply";
    return new CounterfoilError(
      code,
      `${this.#base.href} answered with status ${status}, and not as a ${this.#server} does`,
    );
  }
}

/** Whether someone who keeps watching should try again later. */
export function isOutage({ code }: Failure): boolean {
  return ["unreachable", "overloaded", "timed_out", "halted", "internal", "quorum_not_met"].includes(code);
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
