import type { Key } from "../receipt/keys.js";
import type { NewGateway } from "./folder.js";
import type { Gateway, GatewayOptions } from "./gateway.js";

// The policy engine and the store are loaded on first use, so a program that only signs or connects never pays for them.

/** Creates a gateway's folder and key. The ledger's admin must then register `publicKey`. */
export async function initGateway(dir: string, options: NewGateway): Promise<Key & { warnings: string[] }> {
  return (await import("./folder.js")).createFolder(dir, options);
}

export async function openGateway(dir: string, options?: GatewayOptions): Promise<Gateway> {
  return (await import("./gateway.js")).Gateway.open(dir, options);
}
