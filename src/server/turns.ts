import type { Socket } from "node:net";
import type { FastifyInstance } from "fastify";
import pLimit from "p-limit";
import { CounterfoilError } from "../errors.js";

/** Requests that one connection may send ahead of its answers. */
const PIPELINED = 64;
/** A read of entries can take tens of milliseconds on the thread that appends need too. */
const HEAVY_READS = 2;
const HEAVY_READS_WAITING = 256;

interface Connection {
  waiting: number;
  notBefore: number;
}

/**
 * Gives each connection one request under way at a time, so that every queue behind this is fair between connections.
 * Returns what leaves a connection's next request unread for a while: one that ignores Retry-After gains nothing.
 */
export function takeTurns(app: FastifyInstance): (socket: Socket, milliseconds: number) => void {
  const connections = new WeakMap<Socket, Connection>();
  function connectionOf(socket: Socket): Connection {
    const connection = connections.get(socket) ?? { waiting: 0, notBefore: 0 };
    connections.set(socket, connection);
    return connection;
  }

  app.addHook("onRequest", ({ raw: { socket } }, { raw: response }, done) => {
    const start = () => {
      const early = (connections.get(socket)?.notBefore ?? 0) - performance.now();
      if (early <= 0) done();
      // The body of a request whose connection has closed would never end.
      else setTimeout(() => socket.destroyed || done(), early);
    };
    // Node gives a response its socket when those before it are sent.
    if (response.socket) {
      start();
    } else if (++connectionOf(socket).waiting > PIPELINED) {
      socket.destroy();
    } else {
      response.once("socket", () => {
        connectionOf(socket).waiting--;
        setImmediate(() => socket.destroyed || start());
      });
    }
  });
  return (socket, milliseconds) => void (connectionOf(socket).notBefore = performance.now() + milliseconds);
}

/** Runs a few at a time, in order. */
export function heavyReads(): <T>(read: () => T | Promise<T>) => Promise<T> {
  const limit = pLimit(HEAVY_READS);
  return (read) => {
    if (limit.pendingCount < HEAVY_READS_WAITING) return limit(read);
    throw new CounterfoilError("overloaded", "too many reads are waiting; try again shortly");
  };
}
