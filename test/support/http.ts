import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { type AddressInfo, connect, type Socket } from "node:net";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";

/** A server on loopback that ends with the test. Returns its address. */
export async function serveHttp(
  handle: (request: IncomingMessage, response: ServerResponse) => unknown,
): Promise<string> {
  const server = createServer((request, response) => {
    Promise.resolve(handle(request, response)).catch(() => response.destroy());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** A webhook that keeps what it is sent, after failing `failures` times. */
export async function startWebhook(failures = 0) {
  const alerts: Record<string, unknown>[] = [];
  const url = await serveHttp(async (request, response) => {
    const body = await text(request);
    if (failures-- <= 0) alerts.push(JSON.parse(body) as Record<string, unknown>);
    response.writeHead(failures < 0 ? 204 : 500).end();
  });
  return { url, alerts };
}

export function socketTo(url: string): Socket {
  const socket = connect(Number(new URL(url).port), "127.0.0.1").on("error", () => undefined);
  onTestFinished(() => void socket.destroy());
  return socket;
}
