import { digest, type JsonObject, signReceipt } from "../../src/index.js";
import { testKey } from "./receipts.js";

export const approver = testKey("approver");

export const REFUND = {
  action_type: "refund.issue",
  params: { order_id: "A-1029", amount_usd: 4200, to: "acct_88" },
  policy_id: "refunds-v3",
};

let serial = 0;

/** Of `REFUND` unless `extra` says otherwise, for 15:00 to 15:15. No two are alike. */
export function approve(extra: object = {}, signer = approver): Promise<JsonObject> {
  const { action = REFUND } = extra as { action?: unknown };
  const fields = {
    type: "human.approval.v1",
    approver_id: signer.name,
    action,
    action_digest: digest(action),
    policy_version: "refunds-v3",
    approved_at: "2026-07-08T15:00:00Z",
    expires_at: "2026-07-08T15:15:00Z",
    nonce: serial++,
  };
  return signReceipt({ ...fields, ...extra }, signer);
}

/** An `agent.action.v1` at 15:05. */
export function act(approval: unknown, signer: typeof approver, extra: object = {}): Promise<JsonObject> {
  const { action = REFUND } = extra as { action?: unknown };
  const fields = {
    type: "agent.action.v1",
    agent_id: signer.name,
    run_id: `run-${serial++}`,
    action,
    action_digest: digest(action),
    parent_approval_ref: digest(approval),
    outcome: "performed",
    executed_at: "2026-07-08T15:05:00Z",
  };
  return signReceipt({ ...fields, ...extra }, signer);
}

/** An allow decision at 15:05, under `approval` if there is one. */
export function decide(approval: unknown, signer: typeof approver, extra: object = {}): Promise<JsonObject> {
  const fields = {
    type: "agent.decision.v1",
    id: serial++,
    tool_name: "refund",
    decision: "allow",
    action_digest: digest(REFUND),
    parent_approval_ref: approval === undefined ? undefined : digest(approval),
    timestamp: "2026-07-08T15:05:00Z",
  };
  return signReceipt({ ...fields, ...extra }, signer);
}
