import { Agent, request } from "node:http";
import type { Answer, Exchange } from "../client/http.js";
import { CounterfoilError } from "../errors.js";

const agent = new Agent({ keepAlive: true });

/** `exchange` for plain HTTP. A guarded call makes two requests, and `fetch` would cost more than the gateway does. */
export function nodeExchange(
  url: URL,
  { peer, headers, body, timeoutMs, maxBytes, signal }: Exchange,
): Promise<Answer> {
  return new Promise((resolve, reject) => {
    const sent = request(
      url,
      { agent, method: body === undefined ? "GET" : "POST", headers, signal },
      (reply) => {
        const chunks: Buffer[] = [];
        let length = 0;
        reply.on("data", (chunk: Buffer) => {
          chunks.push(chunk);
          if ((length += chunk.length) > maxBytes) fail(new Error(`its reply is over ${maxBytes} bytes`));
        });
        reply.on("error", fail).on("end", () => {
          clearTimeout(timer);
          resolve({ status: reply.statusCode ?? 0, body: Buffer.concat(chunks), retryAfterMs: 0 });
        });
      },
    );
    function fail(cause: Error): void {
      clearTimeout(timer);
      sent.destroy();
      reject(new CounterfoilError("unreachable", `cannot reach ${peer}: ${cause.message}`, { cause }));
    }
    const timer = setTimeout(() => fail(new Error(`no answer in ${timeoutMs} ms`)), timeoutMs);
    sent.on("error", fail).end(body);
  });
}
