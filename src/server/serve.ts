import { DEFAULT_PORT } from "../client/api.js";
import type { Ledger } from "../ledger/ledger.js";
import { type AppOptions, createApp } from "./app.js";
import { listen, type RunningServer } from "./listen.js";

/** The port is 8962 by default. */
export type ServeOptions = AppOptions;

export async function serveLedger(ledger: Ledger, options: ServeOptions = {}): Promise<RunningServer> {
  return listen(await createApp(ledger, options), { ...options, port: options.port ?? DEFAULT_PORT });
}
