import { connect } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

// The load shares its cores with the server, so it does as little as HTTP allows: each request is ready as bytes,
// and each reply is read to its end into one reused buffer.

export interface Timing {
  seconds: number;
  /** Milliseconds for each request. */
  latencies: number[];
}

export function request(path: string, body = "", token = ""): Buffer {
  const headers =
    (token && `authorization: Bearer ${token}\r\n`) +
    (body && `content-type: application/json\r\ncontent-length: ${Buffer.byteLength(body)}\r\n`);
  return Buffer.from(`${body ? "POST" : "GET"} ${path} HTTP/1.1\r\nhost: localhost\r\n${headers}\r\n${body}`);
}

/** Requests that log the receipts: as arrays of `size`, or each on its own. */
export function batchesOf(receipts: readonly string[], size: number, query = ""): Buffer[] {
  return Array.from({ length: Math.ceil(receipts.length / size) }, (_, i) => {
    const text = receipts.slice(i * size, (i + 1) * size).join();
    return request(`/v1/receipts${query}`, size > 1 ? `[${text}]` : text);
  });
}

/** Time for the server to accept every connection, before paced requests fall due. */
const OPENING_MS = 200;

const buffer = Buffer.alloc(256 << 10);

/** A kept-alive connection with one request out at a time. */
function open(url: string) {
  let waiting: { resolve: () => void; reject: (error: Error) => void } | undefined;
  let unread = 0;

  function onBytes(length: number): boolean {
    if (unread === 0) {
      const head = buffer.toString("latin1", 0, buffer.indexOf("\r\n\r\n") + 4);
      const [, size = Infinity] = /content-length: (\d+)/i.exec(head) ?? [];
      if (!/^HTTP\/1\.1 20[01] /.test(head)) waiting?.reject(new Error(buffer.toString("utf8", 0, length)));
      unread = head.length + Number(size);
    }
    unread -= length;
    // A reply of no stated length comes in chunks.
    if (unread === Infinity && buffer.toString("latin1", length - 5, length) === "0\r\n\r\n") unread = 0;
    if (unread === 0) waiting?.resolve();
    return true;
  }
  const { hostname, port } = new URL(url);
  const socket = connect({
    host: hostname,
    port: Number(port),
    noDelay: true,
    onread: { buffer, callback: onBytes },
  });
  socket.on("error", (error) => waiting?.reject(error));

  return {
    send: (bytes: Buffer) =>
      new Promise<void>((resolve, reject) => {
        waiting = { resolve, reject };
        socket.write(bytes);
      }),
    close: () => socket.destroy(),
  };
}

/**
 * Each connection sends the next request as soon as it has an answer. With `perSecond`, it first waits until that
 * request is due, and a request that goes out late counts from when it was due, so a stall shows in the latencies.
 */
export async function drive(
  url: string,
  requests: Buffer[],
  connections: number,
  perSecond?: number,
): Promise<Timing> {
  const queue = requests.entries();
  const latencies: number[] = [];
  const opened = Array.from({ length: connections }, () => open(url));
  if (perSecond) await sleep(OPENING_MS);
  const start = performance.now();
  await Promise.all(
    opened.map(async (connection) => {
      for (const [i, bytes] of queue) {
        let sent = perSecond ? start + (i * 1000) / perSecond : performance.now();
        if (sent > performance.now()) {
          await sleep(sent - performance.now());
          sent = performance.now();
        }
        await connection.send(bytes);
        latencies.push(performance.now() - sent);
      }
      connection.close();
    }),
  );
  return { seconds: (performance.now() - start) / 1000, latencies };
}

export function quantile(values: number[], q: number): number {
  return Number(values.toSorted((a, b) => a - b)[Math.floor(values.length * q)]?.toFixed(1));
}
