import { DEFAULT_PORT } from "../client/api.js";
import type { Ledger } from "../ledger/ledger.js";
import { createApp, type ServeOptions } from "./app.js";
import { listen, type RunningServer } from "./listen.js";

export async function serveLedger(ledger: Ledger, options: ServeOptions = {}): Promise<RunningServer> {
  return listen(await createApp(ledger, options), { ...options, port: options.port ?? DEFAULT_PORT });
}
