import { readFileSync } from "node:fs";
import { join } from "node:path";
import { LedgerClient, loadSigner } from "../../src/index.js";
import { pathsIn } from "../../src/ledger/paths.js";
import { serveIn } from "./cli.js";
import { tempDir } from "./ledger.js";
import { addKey, type TestKey } from "./receipts.js";

/** A real `serve` on a new folder, with these gateways registered. */
export async function serveWith(gateways: TestKey[]) {
  const cwd = tempDir();
  const server = await serveIn(cwd);
  const paths = pathsIn(join(cwd, "ledger"));
  const newClient = () => new LedgerClient({ url: server.url, trust: readFileSync(paths.trust, "utf8") });
  const admin = await loadSigner(paths.adminKey);
  for (const gateway of gateways) await newClient().administer(addKey(gateway), admin);
  return { cwd, server, paths, newClient };
}
