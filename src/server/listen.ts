import { type AddressInfo, isIPv6 } from "node:net";
import type { FastifyInstance } from "fastify";
import { CounterfoilError, messageOf } from "../errors.js";

/** How long a sender may keep a stopping server waiting. */
const DRAIN_MS = 10_000;

export interface RunningServer {
  url: string;
  /** Stops listening and answers the requests under way. What it serves stays open. */
  close(): Promise<void>;
}

/** Whatever type they declare. */
export function takeBodiesAsBytes(app: FastifyInstance): void {
  app.removeAllContentTypeParsers();
  app.addContentTypeParser("*", { parseAs: "buffer" }, (_request, body, done) => {
    done(null, body);
  });
}

export async function listen(
  app: FastifyInstance,
  { port, host, isTls }: { port: number; host: string; isTls?: boolean },
): Promise<RunningServer> {
  await app.ready();
  try {
    await app.listen({ port, host });
  } catch (cause) {
    await app.close();
    throw new CounterfoilError("usage", `cannot listen; try another --port or --host: ${messageOf(cause)}`, {
      cause,
    });
  }

  const bound = app.server.address() as AddressInfo;
  return {
    url: `${isTls ? "https" : "http"}://${isIPv6(host) ? `[${host}]` : host}:${bound.port}`,
    async close() {
      // A connection that is busy now stays open after its answer, and would be waited for.
      const sweep = setInterval(() => app.server.closeIdleConnections(), 20);
      const deadline = setTimeout(() => app.server.closeAllConnections(), DRAIN_MS);
      await app.close();
      clearInterval(sweep);
      clearTimeout(deadline);
    },
  };
}
