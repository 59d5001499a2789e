import { expect, test } from "vitest";
import { type ApprovalCheck, digest, type JsonObject, verifyApproval } from "../src/index.js";
import { act, approve, approver, decide, REFUND } from "./support/approvals.js";
import { testKey, thrownBy } from "./support/receipts.js";

const agent = testKey("agent");
const approval = await approve();
const receipt = await act(approval, agent);

const keyIdOf = ({ signature }: JsonObject) => (signature as JsonObject).key_id;
const resigned = (signed: JsonObject, members: object) => ({
  ...signed,
  signature: { ...(signed.signature as object), ...members },
});
const by = (used: unknown) => ({ use: { receipt: used, keys: [agent.key] } });
const pair = async (given: JsonObject, extra?: object) => ({
  approval: given,
  ...by(await act(given, agent, extra)),
});

function check(changes: Partial<ApprovalCheck> = {}) {
  return verifyApproval({
    action: REFUND,
    approval,
    approvers: { approver: [approver.key] },
    ...by(receipt),
    policyVersion: "refunds-v3",
    now: "2026-07-08T15:05:01Z",
    spent: new Set(),
    ...changes,
  });
}

test("an approval of this very action passes once", async () => {
  const spent = new Set<string>();
  expect(digest(REFUND)).toBe("sha256:fba342ad8447b491a089d7a09d4ac58f1a835c504e58f8d832db04f65bb62a25");
  expect(check({ spent })).toEqual({ approvalHash: digest(approval), approver: "approver", agent: "agent" });
  const renamed = resigned(approval, { key_id: "another spelling" });
  expect(reasonFor({ spent, ...(await pair(renamed)) })).toMatch(/^approval_replayed/);
  expect(check({ use: undefined }).approver).toBe("approver");
  expect(check(by(await decide(approval, agent))).approver).toBe("approver");
});

const used = new Set<string>();
check({ spent: used });
const larger = { ...REFUND, params: { ...REFUND.params, amount_usd: 9900 } };
const wire = { ...REFUND, action_type: "wire.send" };
const stranger = { ...testKey("stranger"), name: "approver" };

const LESSON: [string, Partial<ApprovalCheck>, RegExp][] = [
  [
    "a changed amount",
    { action: larger, ...(await pair(approval, { action: larger })) },
    /^approval_mismatch the approval:.*action\.params\.amount_usd/,
  ],
  [
    "a confused deputy",
    { action: wire, ...(await pair(approval, { action: wire })) },
    /^approval_mismatch the approval:.*action\.action_type/,
  ],
  ["a replay", { spent: used }, /^approval_replayed/],
  [
    "a forged approval",
    await pair(resigned(await approve({}, stranger), { key_id: keyIdOf(approval) })),
    /^bad_signature the approval:/,
  ],
  [
    "a self-minted agent receipt",
    by(resigned(await act(approval, { ...stranger, name: "agent" }), { key_id: keyIdOf(receipt) })),
    /^bad_signature the agent's receipt:/,
  ],
  [
    "an agent receipt for another action",
    await pair(approval, { action: larger }),
    /^approval_mismatch the agent's receipt:.*amount_usd/,
  ],
  [
    "a malformed approval",
    { approval: { type: "human.approval.v1" } },
    /^malformed the approval: it has no "signature"/,
  ],
  [
    "a malformed agent receipt",
    by({ nope: "not a receipt" }),
    /^malformed the agent's receipt: it has no "signature"/,
  ],
  [
    "a short signature",
    { approval: resigned(approval, { sig: "AAAA" }) },
    /^respelled_signature the approval:.*64 bytes/,
  ],
  ["an array as a receipt", { approval: [1, 2] }, /^malformed the approval:.*JSON object/],
  ["a policy that moved", { policyVersion: "refunds-v4" }, /^stale_policy.*refunds-v3.*refunds-v4/],
  [
    "a key that was rotated out",
    { approvers: { approver: [{ publicKey: stranger.key, id: "new" }] } },
    /^unknown_key the approval:/,
  ],
  [
    "an expired approval",
    await pair(await approve({ expires_at: "2026-07-08T15:01:00Z" })),
    /^approval_expired.*15:01:00Z/,
  ],
  [
    "a real approval of another action",
    await pair(await approve({ action: { ...REFUND, params: { ...REFUND.params, to: "acct_1" } } })),
    /^approval_mismatch the approval:.*params\.to/,
  ],
];

const GAPS: typeof LESSON = [
  [
    "an expiry that is later only as text",
    await pair(await approve({ expires_at: "2026-07-08T17:05:00+02:00" })),
    /^approval_expired/,
  ],
  ["the very instant of expiry", { now: "2026-07-08t12:15:00.000-03:00" }, /^approval_expired/],
  ["no expiry", await pair(await approve({ expires_at: undefined })), /^approval_expired.*expires_at/],
  [
    "a use long before its approval",
    await pair(approval, { executed_at: "2026-07-08T14:54:59Z" }),
    /^approval_expired.*before/,
  ],
  [
    "a use dated after the expiry",
    await pair(approval, { executed_at: "2026-07-08T15:16:00Z" }),
    /^approval_expired/,
  ],
  ["another approver's name", await pair(await approve({ approver_id: "the director" })), /^wrong_approver/],
  [
    "an agent's key as approver",
    await pair(await approve({ approver_id: "approver" }, agent)),
    /^bad_signature the approval/,
  ],
  [
    "one key in both roles",
    { use: { receipt: await act(approval, approver), keys: [approver.key] } },
    /^wrong_role/,
  ],
  ["a use of another approval", by(await act(await approve(), agent)), /^approval_missing/],
  ["a denial as the use", by(await decide(approval, agent, { decision: "deny" })), /^approval_missing/],
  [
    "an approval for another agent",
    await pair(await approve({ agent_id: "other" })),
    /^approval_mismatch.*agent "other"/,
  ],
  [
    "a false digest",
    await pair(await approve({ action_digest: digest(larger) })),
    /^approval_mismatch.*action_digest/,
  ],
  ["an action in the approval's place", { approval: receipt }, /^malformed.*its type is "agent.action.v1"/],
];

function reasonFor(changes: Partial<ApprovalCheck>): string {
  const { code, message } = thrownBy(() => check(changes)) as Record<string, string>;
  return `${code} ${message}`;
}

test.each([...LESSON, ...GAPS])("refuses %s, and spends nothing", (_, changes, reason) => {
  const spent = new Set<string>();
  expect(reasonFor({ spent, ...changes })).toMatch(reason);
  expect(spent.size).toBe(0);
});

test("the lesson's 14 refusals have 14 reasons", () => {
  expect(new Set(LESSON.map(([, changes]) => reasonFor(changes))).size).toBe(14);
});

test("an expiry that is earlier only as text is still in force", async () => {
  expect(check(await pair(await approve({ expires_at: "2026-07-08T12:15:00-03:00" }))).approver).toBe(
    "approver",
  );
});
