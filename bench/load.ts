import { setTimeout as sleep } from "node:timers/promises";
import { Pool } from "undici";

export interface Call {
  path: string;
  body?: Buffer;
}

export interface Timing {
  seconds: number;
  /** Milliseconds for each request, sorted. */
  latencies: number[];
}

/** Reads the whole reply, and throws on any refusal. */
function send(pool: Pool, { path, body }: Call): Promise<void> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    const headers = body && { "content-type": "application/json" };
    pool.dispatch(
      { path, method: body ? "POST" : "GET", body, headers },
      {
        onRequestStart: () => undefined,
        onResponseStart: () => undefined,
        onResponseData: (_controller, chunk) => void chunks.push(chunk),
        onResponseError: (_controller, error) => reject(error),
        onResponseEnd() {
          const reply = Buffer.concat(chunks);
          if (reply.includes('"error"') || reply.includes('"duplicate":true'))
            reject(new Error(reply.toString()));
          else resolve();
        },
      },
    );
  });
}

async function timed(
  url: string,
  connections: number,
  drive: (time: (call: Call) => Promise<void>) => Promise<unknown>,
): Promise<Timing> {
  const pool = new Pool(url, { connections });
  const latencies: number[] = [];
  const start = performance.now();
  await drive(async (call) => {
    const sent = performance.now();
    await send(pool, call);
    latencies.push(performance.now() - sent);
  });
  const seconds = (performance.now() - start) / 1000;
  await pool.close();
  return { seconds, latencies: latencies.sort((a, b) => a - b) };
}

/** Each connection sends its next call as soon as it has an answer. */
export function flatOut(url: string, calls: Call[], connections: number): Promise<Timing> {
  const queue = calls.values();
  return timed(url, connections, (time) =>
    Promise.all(
      Array.from({ length: connections }, async () => {
        for (const call of queue) await time(call);
      }),
    ),
  );
}

/** Calls go out on schedule whether or not earlier ones were answered, so a stall shows in the latencies. */
export function paced(url: string, calls: Call[], perSecond: number): Promise<Timing> {
  return timed(url, 64, async (time) => {
    const start = performance.now();
    const sent = [];
    for (const [i, call] of calls.entries()) {
      if (performance.now() < start + (i * 1000) / perSecond) await sleep(1);
      sent.push(time(call));
    }
    await Promise.all(sent);
  });
}
