import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { parseVerifierKey } from "../checkpoint/note.js";
import { addWitness } from "../checkpoint/trust-edit.js";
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
import { serveWitness } from "../server/witness.js";
import { openWitness } from "../witness/open.js";

// The demo's cast, and what they sign.

interface Member {
  name: string;
  role: Role;
  key: string;
}

export interface Actor extends Member {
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

export type OnClose = (close: () => Promise<void>) => void;

/** Runs a witness in `dir`, and adds it to the trust file of the ledger there. Returns its address. */
export async function startWitness(dir: string, logKey: string, onClose: OnClose): Promise<string> {
  const witness = await openWitness(join(dir, "witness"), { logs: [logKey], name: "demo.example/witness" });
  onClose(() => witness.close());
  const server = await serveWitness(witness, { port: 0 });
  onClose(() => server.close());
  const { trust } = pathsIn(join(dir, "ledger"));
  await writeFile(
    trust,
    addWitness(await readFile(trust, "utf8"), parseVerifierKey(witness.verifierKey), server.url),
  );
  return server.url;
}

/** Serves a ledger folder on loopback, and registers the cast in it. */
export async function startLedger(dir: string, cast: Member[], onClose: OnClose) {
  const paths = pathsIn(dir);
  const ledger = await openLedger(dir, { threads: 1 });
  onClose(() => ledger.close());
  const server = await serveLedger(ledger, { port: 0 });
  onClose(() => server.close());
  await writeFile(paths.url, server.url);

  const client = new LedgerClient({ url: server.url, trust: await readFile(paths.trust, "utf8") });
  const admin = await loadSigner(paths.adminKey);
  function register({ name, role, key }: Member) {
    const registration = { public_key: key, algorithm: "Ed25519", role, name } as const;
    return client.administer({ type: "ledger.key.v1", action: "add", ...registration }, admin);
  }
  for (const member of cast) await register(member);
  return { url: server.url, client, register };
}
