import { BlockList, isIPv6 } from "node:net";
import { DEFAULT_PORT } from "../client/api.js";
import { CounterfoilError } from "../errors.js";
import type { Ledger } from "../ledger/ledger.js";
import { type AppOptions, createApp } from "./app.js";
import { listen, type RunningServer } from "./listen.js";

export interface ServeOptions extends AppOptions {
  /** 8962 by default; 0 takes any free port. */
  port?: number;
  /** 127.0.0.1 by default. Any address but loopback needs `tls` or `behindProxy`. */
  host?: string;
  /** Something in front of this server provides TLS. */
  behindProxy?: boolean | undefined;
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
  return listen(await createApp(ledger, options), { port, host, isTls: tls !== undefined });
}
