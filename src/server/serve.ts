import { type AddressInfo, BlockList, isIPv6 } from "node:net";
import { DEFAULT_PORT } from "../client/api.js";
import { CounterfoilError, messageOf } from "../errors.js";
import type { Ledger } from "../ledger/ledger.js";
import { type AppOptions, createApp } from "./app.js";

/** How long a sender may keep a stopping server waiting. */
const DRAIN_MS = 10_000;

export interface ServeOptions extends AppOptions {
  /** 8962 by default; 0 takes any free port. */
  port?: number;
  /** 127.0.0.1 by default. Any address but loopback needs `tls` or `behindProxy`. */
  host?: string;
  /** Something in front of this server provides TLS. */
  behindProxy?: boolean | undefined;
}

export interface RunningServer {
  url: string;
  /** Stops listening and answers the requests under way. The ledger stays open. */
  close(): Promise<void>;
}

export function isLoopback(host: string): boolean {
  const loopback = new BlockList();
  loopback.addSubnet("127.0.0.0", 8);
  loopback.addAddress("::1", "ipv6");
  return host === "localhost" || loopback.check(host, isIPv6(host) ? "ipv6" : "ipv4");
}

export async function serveLedger(ledger: Ledger, options: ServeOptions = {}): Promise<RunningServer> {
  const { port = DEFAULT_PORT, host = "127.0.0.1", tls, behindProxy } = options;
  if (!isLoopback(host) && !tls && !behindProxy) {
    throw new CounterfoilError(
      "usage",
      `on ${host}, tokens and receipts would cross the network in the clear; give --tls-cert and --tls-key, or --behind-proxy`,
    );
  }
  const app = await createApp(ledger, options);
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
    url: `${tls ? "https" : "http"}://${isIPv6(host) ? `[${host}]` : host}:${bound.port}`,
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
