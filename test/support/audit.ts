import { join } from "node:path";
import { type LogFault } from "../../src/audit/served-tree.js";
import { Auditor, type AuditOptions } from "../../src/auditor/auditor.js";
import { openState } from "../../src/auditor/state.js";
import { httpSource } from "../../src/client/log-source.js";
import { Transport } from "../../src/client/transport.js";
import { parseTrust } from "../../src/verify.js";
import { tempDir } from "./ledger.js";

interface Options extends Pick<AuditOptions, "maxAge"> {
  token?: string;
  state?: string;
  waitMs?: number;
}

/** One audit in this process, which is much quicker than the command. */
export async function auditOf(
  url: string,
  trust: string,
  { token, state, waitMs, ...options }: Options = {},
) {
  const scratch = await openState(state ?? join(tempDir(), "state"));
  const source = httpSource(new Transport({ url, token, retryMs: 0 }));
  const auditor = new Auditor({ source, trust: parseTrust(trust), scratch, ...options });
  try {
    const checkpoint = await auditor.catchUp(() => undefined, waitMs);
    return { checkpoint, views: auditor.heads.views, unwitnessed: auditor.heads.unwitnessed };
  } catch (error) {
    return { error: error as LogFault, checkpoints: auditor.checkpoints };
  } finally {
    await auditor.close();
    await scratch.close();
  }
}
