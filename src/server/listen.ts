import { once } from "node:events";
import { STATUS_CODES } from "node:http";
import { type AddressInfo, isIPv6, Server, type Socket } from "node:net";
import fastify, { type FastifyInstance, type FastifyServerOptions } from "fastify";
import { codeOf, CounterfoilError, type Failure, messageOf } from "../errors.js";
import { isLoopback } from "../loopback.js";
import { statusOf } from "./errors.js";

const HEADERS_MS = 10_000;
const REQUEST_MS = 60_000;
/** With no byte in either direction. It is longer than any wait of ours. */
const SILENCE_MS = 30_000;
const MAX_CONNECTIONS = 4096;
/** How long a sender may keep a stopping server waiting. */
const DRAIN_MS = 10_000;

export interface ListenOptions {
  /** 0 takes any free port. */
  port?: number | undefined;
  /** 127.0.0.1 by default. Any address but loopback needs `tls` or `behindProxy`. */
  host?: string | undefined;
  /** PEM. */
  tls?: { cert: string; key: string } | undefined;
  /** Something in front of this server provides TLS, and ends X-Forwarded-For with the sender's address. */
  behindProxy?: boolean | undefined;
}

export interface RunningServer {
  url: string;
  /** Stops listening and answers the requests under way. What it serves stays open. */
  close(): Promise<void>;
}

export function checkExposure({ host = "127.0.0.1", tls, behindProxy }: ListenOptions): void {
  if (isLoopback(host) || tls || behindProxy) return;
  throw new CounterfoilError(
    "usage",
    `on ${host}, requests would cross the network in the clear; give --tls-cert and --tls-key, or --behind-proxy`,
  );
}

/** Every server of ours starts here, and so has the same rule on exposure and the same limits on connections. */
export function createServer(listening: ListenOptions, options: FastifyServerOptions = {}): FastifyInstance {
  checkExposure(listening);
  const { tls, behindProxy } = listening;
  const http = { headersTimeout: HEADERS_MS, connectionsCheckingInterval: 1000 };
  const app = fastify({
    ...options,
    ...{ http, https: tls ? { ...tls, ...http, handshakeTimeout: HEADERS_MS } : null },
    requestTimeout: REQUEST_MS,
    connectionTimeout: SILENCE_MS,
    trustProxy: behindProxy ? (_address, hop) => hop === 0 : false,
    // A request that arrives on an open connection while we drain is answered like any other.
    return503OnClosing: false,
    clientErrorHandler: refuseUnreadable,
  });
  app.server.maxConnections = MAX_CONNECTIONS;
  // The one that was dropped will try again, and then find room.
  app.server.on("drop", () => app.server.closeIdleConnections());
  return app;
}

export async function listen(
  app: FastifyInstance,
  { port, host = "127.0.0.1", tls, alsoOn }: ListenOptions & { port: number; alsoOn?: string | undefined },
  flags = "--port or --host",
): Promise<RunningServer> {
  const sockets = new Set<Socket>();
  app.server.on("connection", (socket: Socket) =>
    sockets.add(socket.once("close", () => sockets.delete(socket))),
  );
  const second = new Server({ noDelay: true }, (socket) => app.server.emit("connection", socket));
  second.maxConnections = MAX_CONNECTIONS;
  await app.ready();
  try {
    await app.listen({ port, host });
    if (alsoOn !== undefined)
      await once(second.listen((app.server.address() as AddressInfo).port, alsoOn), "listening").catch(
        ifAbsent,
      );
  } catch (cause) {
    await app.close();
    throw new CounterfoilError("usage", `cannot listen; try another ${flags}: ${messageOf(cause)}`, {
      cause,
    });
  }

  const bound = app.server.address() as AddressInfo;
  return {
    url: `${tls ? "https" : "http"}://${isIPv6(host) ? `[${host}]` : host}:${bound.port}`,
    async close() {
      // A connection that is busy now stays open after its answer, and would be waited for. So would one never used.
      const sweep = setInterval(() => {
        app.server.closeIdleConnections();
        for (const socket of sockets) if (socket.bytesRead === 0) socket.destroy();
      }, 20);
      const deadline = setTimeout(() => app.server.closeAllConnections(), DRAIN_MS);
      await Promise.all([app.close(), new Promise((resolve) => second.close(resolve))]);
      clearInterval(sweep);
      clearTimeout(deadline);
    },
  };
}

/** A machine need not have both IPv4 and IPv6. */
function ifAbsent(error: unknown): void {
  if (!["EADDRNOTAVAIL", "EAFNOSUPPORT"].includes(codeOf(error) ?? "")) throw error;
}

const UNREADABLE: Record<string, Failure> = {
  ERR_HTTP_REQUEST_TIMEOUT: {
    code: "timed_out",
    message: `a request's headers must arrive within ${HEADERS_MS / 1000} seconds, and all of it within ${REQUEST_MS / 1000}`,
  },
  HPE_HEADER_OVERFLOW: { code: "request_too_large", message: "a request's headers may have at most 16 KiB" },
};

/** For what never became a request. */
function refuseUnreadable({ code }: { code: string }, socket: Socket): void {
  const error = UNREADABLE[code] ?? { code: "usage", message: `this is not an HTTP/1.1 request (${code})` };
  const [status, body] = [statusOf(error.code), JSON.stringify({ error })];
  if (socket.writable) {
    socket.write(
      `HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\nconnection: close\r\ncontent-type: application/json\r\n` +
        `content-length: ${body.length}\r\n\r\n${body}`,
    );
  }
  socket.destroy();
}
