import { concat } from "../crypto/bytes.js";
import { CounterfoilError, messageOf } from "../errors.js";

export interface Exchange {
  /** Who answers, for errors: "the ledger at …". */
  peer: string;
  headers?: Record<string, string>;
  /** The default is POST with a body, and GET without. */
  method?: string;
  body?: Uint8Array | string | undefined;
  /** For the whole exchange, the reply's body included. */
  timeoutMs: number;
  /** No peer is trusted with the caller's memory. */
  maxBytes: number;
  signal?: AbortSignal | undefined;
  fetch?: typeof fetch | undefined;
}

export interface Answer {
  status: number;
  body: Uint8Array;
  /** 0 if the peer did not ask for a pause. */
  retryAfterMs: number;
  headers?: Headers;
}

/** `what` names the address in the error. The address itself stays out, since it may hold a secret. */
export function httpUrl(url: string, what: string): URL {
  const parsed = URL.canParse(url) ? new URL(url) : undefined;
  if (parsed && ["http:", "https:"].includes(parsed.protocol) && !parsed.username && !parsed.password)
    return parsed;
  throw new CounterfoilError(
    "usage",
    `${what} must start with http:// or https://, and hold no user or password`,
  );
}

/** An address that paths are resolved under. */
export function httpPrefix(url: string, what: string): URL {
  const prefix = httpUrl(url, what);
  prefix.pathname = prefix.pathname.replace(/\/?$/, "/");
  return prefix;
}

/** One request, which follows no redirect. It throws `unreachable`, or `bad_reply` for a reply that is too large. */
export async function exchange(url: URL, options: Exchange): Promise<Answer> {
  const { peer, headers, body, timeoutMs, signal, fetch: send = fetch } = options;
  const abort = new AbortController();
  const cancel = () => abort.abort();
  const timer = setTimeout(() => abort.abort(new Error(`no answer in ${timeoutMs} ms`)), timeoutMs);
  signal?.addEventListener("abort", cancel);
  try {
    signal?.throwIfAborted();
    const { method = body === undefined ? "GET" : "POST" } = options;
    // No body is ever in shared memory.
    const sent = body as Uint8Array<ArrayBuffer> | string | undefined;
    const response = await send(url, {
      method,
      headers,
      body: sent,
      signal: abort.signal,
      redirect: "manual",
    });
    const after = response.headers.get("retry-after") ?? "0";
    const retryAfterMs = Math.max(
      0,
      /^\d+$/.test(after) ? Number(after) * 1000 : Date.parse(after) - Date.now() || 0,
    );
    return {
      status: response.status,
      body: await readBody(response, options),
      retryAfterMs,
      headers: response.headers,
    };
  } catch (cause) {
    if (cause instanceof CounterfoilError) throw cause;
    const reason = messageOf((cause as { cause?: unknown }).cause ?? cause) || messageOf(cause);
    throw new CounterfoilError("unreachable", `cannot reach ${peer}: ${reason}`, { cause });
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", cancel);
  }
}

async function readBody(response: Response, { peer, maxBytes }: Exchange): Promise<Uint8Array> {
  const reader = (response.body as ReadableStream<Uint8Array> | null)?.getReader();
  const chunks = [];
  let length = 0;
  for (let next = await reader?.read(); next?.value; next = await reader?.read()) {
    length += next.value.length;
    if (length > maxBytes) {
      await reader?.cancel();
      throw new CounterfoilError("bad_reply", `the reply from ${peer} is over ${maxBytes} bytes`);
    }
    chunks.push(next.value);
  }
  return concat(chunks);
}

export function pause(milliseconds: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** The work goes on after the time is up, unheeded. */
export function inTime<T>(work: T | Promise<T>, milliseconds: number): Promise<T> {
  let timer: ReturnType<typeof setTimeout>;
  const late = new Promise<never>((_, reject) => {
    timer = setTimeout(
      () => reject(new CounterfoilError("timed_out", `no answer in ${milliseconds} ms`)),
      milliseconds,
    );
  });
  return Promise.race([work, late]).finally(() => clearTimeout(timer));
}

export const POLL_MS = 50;

/** Repeats `step` until its result is good or `waitMs` have passed, and returns the last result either way. */
export async function poll<T>(
  step: () => Promise<T>,
  isGood: (result: T) => boolean,
  waitMs: number,
): Promise<T> {
  const start = performance.now();
  for (;;) {
    const result = await step();
    const waited = performance.now() - start;
    if (isGood(result) || waited >= waitMs) return result;
    // What is late already will not come in the next moment.
    await pause(Math.min(Math.max(POLL_MS, waited / 10), waitMs - waited));
  }
}
