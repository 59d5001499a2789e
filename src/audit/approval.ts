import { CounterfoilError, type Failure, quote, within } from "../errors.js";
import { ACTION, APPROVAL, DECISION } from "../receipt/claims.js";
import { type Entry, readEntry } from "../receipt/entry.js";
import { canonical, digestOf, hashOf, isObject, type Json, toJson } from "../receipt/json.js";
import { parseTime } from "../receipt/time.js";
import { expiryOf, mismatchOf } from "../rules/approval.js";
import { checkPinned, type Keys, pin } from "./receipts.js";

export interface ApprovalCheck {
  /** The action that is about to run, or that ran. */
  action: unknown;
  /** A `human.approval.v1`. */
  approval: unknown;
  /** Each approver's keys, under the `approver_id` that they may sign as. */
  approvers: Readonly<Record<string, Keys>>;
  /** The agent's side: its `agent.action.v1` or allow decision, and the keys that agents may sign with. */
  use?: { receipt: unknown; keys: Keys };
  /** The policy that is in force. */
  policyVersion: string;
  /** RFC 3339, or a Date. The default is the present. */
  now?: string | Date;
  /** A mark for each approval that was used. A check that passes adds its own, so keep this durably. */
  spent: Pick<Set<string>, "has" | "add">;
}

export interface VerifiedApproval {
  approvalHash: string;
  approver: string;
  /** As the use names it. */
  agent: string | undefined;
}

/** Proves that an approver allowed exactly this action, under this policy, for now, and that it is the first use. */
export function verifyApproval(check: ApprovalCheck): VerifiedApproval {
  const { policyVersion, spent, use: agentSide } = check;
  const now = instantOf(check.now ?? new Date());
  const action = toJson(check.action);
  const approvers = Object.entries(check.approvers).flatMap(([name, keys]) =>
    pin(keys).map((key) => ({ ...key, name })),
  );

  const approval = within("the approval", () => readAs([APPROVAL], check.approval));
  const { approver = "", terms = {}, time: approvedAt } = approval.claims;
  const { publicKey } = within("the approval", () => checkPinned(approval, approvers));
  if (!approvers.some((key) => key.publicKey === publicKey && key.name === approver))
    throw new CounterfoilError("wrong_approver", `the approval's key is not that of ${quote(approver)}`);
  const use = agentSide && within("the agent's receipt", () => openUse(agentSide, approvers));

  within("the approval", () => checkAction(approval, action));
  if (use) {
    within("the agent's receipt", () => checkAction(use, action));
    if (use.claims.approvalRef !== approval.hash || !use.claims.terms)
      throw new CounterfoilError("approval_missing", "the agent's receipt is not a use of this approval");
    refuse(mismatchOf(terms, use.claims.terms));
  }
  if (terms.policy !== policyVersion) {
    const given = terms.policy === undefined ? "no policy" : `the policy ${quote(terms.policy)}`;
    throw new CounterfoilError(
      "stale_policy",
      `it was approved under ${given}, and ${quote(policyVersion)} is in force`,
    );
  }
  const dated = { ...terms, time: approvedAt };
  refuse(expiryOf(dated, now));
  if (use) refuse(expiryOf(dated, use.claims.time));
  // Not its receipt hash: under a key pinned without an id, anyone can change "key_id" and so make another.
  const mark = digestOf([publicKey, hashOf(approval.signed)]);
  if (spent.has(mark)) throw new CounterfoilError("approval_replayed", "the approval was already used");

  spent.add(mark);
  return { approvalHash: approval.hash, approver, agent: use?.claims.agent };
}

function openUse(use: NonNullable<ApprovalCheck["use"]>, approvers: readonly { publicKey: string }[]): Entry {
  const entry = readAs([ACTION, DECISION], use.receipt);
  const { publicKey } = checkPinned(entry, pin(use.keys));
  if (approvers.some((key) => key.publicKey === publicKey))
    throw new CounterfoilError("wrong_role", "its key is an approver's, and no key may be both");
  return entry;
}

function readAs(types: string[], receipt: unknown): Entry {
  const value = toJson(receipt ?? null);
  if (isObject(value) && !isObject(value.signature))
    throw new CounterfoilError("malformed", 'it has no "signature" object');
  const entry = readEntry(value);
  if (types.includes(entry.claims.type)) return entry;
  throw new CounterfoilError(
    "malformed",
    `its type is ${quote(entry.claims.type)}, not ${types.join(" or ")}`,
  );
}

/** A decision states only the digest. */
function checkAction({ receipt, claims }: Entry, action: Json): void {
  const path = claims.type === DECISION ? undefined : firstDifference(receipt.action, action, "action");
  if (path !== undefined)
    throw new CounterfoilError("approval_mismatch", `it is for another action: ${quote(path)} differs`);
  if (receipt.action_digest !== digestOf(action))
    throw new CounterfoilError("approval_mismatch", 'its "action_digest" is not the digest of this action');
}

function firstDifference(a: Json | undefined, b: Json | undefined, path: string): string | undefined {
  if (a !== undefined && b !== undefined && canonical(a) === canonical(b)) return undefined;
  if (!isObject(a) || !isObject(b)) return path;
  const [left, right] = [new Map(Object.entries(a)), new Map(Object.entries(b))];
  for (const name of [...left.keys(), ...right.keys()].sort()) {
    const found = firstDifference(left.get(name), right.get(name), `${path}.${name}`);
    if (found !== undefined) return found;
  }
  return path;
}

function instantOf(now: string | Date): number {
  const time = typeof now === "string" ? parseTime(now) : now.getTime();
  if (time === undefined || Number.isNaN(time))
    throw new CounterfoilError("usage", '"now" must be a Date, or an RFC 3339 time with its zone');
  return time;
}

function refuse(failure: Failure | undefined): void {
  if (failure) throw new CounterfoilError(failure.code, failure.message);
}
