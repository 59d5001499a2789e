import { readFile } from "node:fs/promises";
import { LedgerClient } from "../client/client.js";
import { base64url } from "../crypto/bytes.js";
import { randomBytes, type Signer, signerFromSeed } from "../crypto/index.js";
import { loadSigner } from "../keyfile/keys.js";
import { openLedger } from "../ledger/folder.js";
import { pathsIn } from "../ledger/paths.js";
import { ACTION, APPROVAL } from "../receipt/claims.js";
import type { Role } from "../receipt/control.js";
import { digest, type JsonObject } from "../receipt/json.js";
import { ReceiptChain, signReceipt, toolCall } from "../receipt/sign.js";
import { formatTime, timestamp } from "../receipt/time.js";
import { serveLedger } from "../server/serve.js";

// The demo's cast, and what they sign.

export interface Actor {
  name: string;
  role: Role;
  key: string;
  signer: Signer;
  /** What it has signed, in order. */
  receipts: JsonObject[];
  call(tool: string, args: object): Promise<JsonObject>;
}

export function actor(name: string, role: Role = "gateway"): Actor {
  const signer = signerFromSeed(randomBytes(32));
  const chain = new ReceiptChain(signer);
  const receipts: JsonObject[] = [];
  async function call(tool: string, args: object) {
    const receipt = await chain.sign(toolCall({ agent: name, tool, args, result: { ok: true } }));
    receipts.push(receipt);
    return receipt;
  }
  return { name, role, key: base64url.encode(signer.publicKey), signer, receipts, call };
}

/** An approval of one refund, and the receipt of its use. */
export async function approvedRefund(approver: Actor, gateway: Actor): Promise<[JsonObject, JsonObject]> {
  const action = { action_type: "refund", params: { order: "A-1029", amount_usd: 4200 } };
  const terms = { action, action_digest: digest(action) };
  const approval = await signReceipt(
    {
      type: APPROVAL,
      approver_id: approver.name,
      ...terms,
      policy_version: "refunds-v3",
      approved_at: timestamp(),
      expires_at: formatTime(Date.now() + 900_000),
    },
    approver.signer,
  );
  const use = {
    type: ACTION,
    agent_id: gateway.name,
    ...terms,
    parent_approval_ref: digest(approval),
    outcome: "performed",
    executed_at: timestamp(),
  };
  return [approval, await signReceipt(use, gateway.signer)];
}

/** Serves a ledger folder on loopback, and registers the cast in it. */
export async function startLedger(dir: string, cast: Actor[], onClose: (close: () => Promise<void>) => void) {
  const paths = pathsIn(dir);
  const ledger = await openLedger(dir, { threads: 1 });
  onClose(() => ledger.close());
  const server = await serveLedger(ledger, { port: 0 });
  onClose(() => server.close());

  const client = new LedgerClient({ url: server.url, trust: await readFile(paths.trust, "utf8") });
  const admin = await loadSigner(paths.adminKey);
  for (const { name, role, key } of cast) {
    const registration = { public_key: key, algorithm: "Ed25519", role, name } as const;
    await client.administer({ type: "ledger.key.v1", action: "add", ...registration }, admin);
  }
  return { url: server.url, client };
}
