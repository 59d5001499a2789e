import { EventEmitter } from "node:events";
import type { RequestDetails, RequestStatus } from "../client/gateway-api.js";
import { CounterfoilError, quote } from "../errors.js";
import { APPROVAL } from "../receipt/claims.js";
import { findSigner, readEntry } from "../receipt/entry.js";
import type { Json } from "../receipt/json.js";
import { expiryOf, mismatchOf } from "../rules/approval.js";
import type { KeyStanding } from "../rules/keys.js";
import { registerCommand } from "../rules/mend.js";
import type { Books } from "./books.js";
import type { Request } from "./layout.js";
import {
  faultOf,
  findRequest,
  noSuchRequest,
  openRequests,
  refusal,
  saveRequest,
  statusOf,
} from "./requests.js";
import type { Getter } from "./state.js";

/** Where approvers see and answer requests. Whoever calls it has shown that they hold the key that they name. */
export class Desk {
  /** "request" when one is opened, and "answer" when one is approved or rejected. They carry no arguments. */
  readonly events = new EventEmitter<{ request: [RequestStatus]; answer: [RequestStatus] }>().setMaxListeners(
    0,
  );
  readonly #books: Books;
  readonly #policyId: () => string;

  constructor(books: Books, policyId: () => string) {
    this.#books = books;
    this.#policyId = policyId;
  }

  statusOf(request: Request): RequestStatus {
    return statusOf(request, this.#policyId(), this.#books.now());
  }

  /** After the commit. A listener that throws must not undo what the caller was about to hear. */
  announce(event: "request" | "answer", request: Request): RequestStatus {
    const status = this.statusOf(request);
    queueMicrotask(() => this.events.emit(event, status));
    return status;
  }

  /** The ledger says who is an approver, and it is asked each time, so a revocation counts at once. */
  async approverWith(publicKey: string): Promise<KeyStanding> {
    const { keys } = await this.#books.ledger.registry().catch((cause: unknown) => {
      if (!(cause instanceof CounterfoilError)) throw cause;
      throw new CounterfoilError(
        "unreachable",
        `the gateway cannot learn from the ledger who may approve: ${cause.message}`,
        { cause },
      );
    });
    const key = keys.find((each) => each.publicKey === publicKey);
    if (!key) {
      const mend = registerCommand({ publicKey }, "approver", undefined);
      throw new CounterfoilError(
        "unknown_key",
        `this key is not registered; an admin can add it with: ${mend}`,
      );
    }
    if (key.revokedAt !== undefined)
      throw new CounterfoilError("revoked_key", `this key was revoked at entry ${key.revokedAt}`);
    if (key.role !== "approver")
      throw new CounterfoilError("wrong_role", `this key has the role ${key.role}, not approver`);
    return key;
  }

  async list(approver: KeyStanding): Promise<RequestStatus[]> {
    return (await openRequests(this.#books.state))
      .filter((request) => mayAnswer(approver, request))
      .map((request) => this.statusOf(request))
      .filter(({ status }) => status === "pending" || status === "approved");
  }

  async show(approver: KeyStanding, id: string): Promise<RequestDetails> {
    const { request, asked } = await this.#find(this.#books.state, approver, id);
    const { rule, reason, args, cwd, argSalts: salts } = asked;
    const you = { name: approver.name, key_id: approver.id };
    const { origin } = this.#books.folder;
    return {
      ...this.statusOf(request),
      origin,
      policy: request.fields.policy_id,
      rule,
      reason,
      args,
      cwd,
      salts,
      you,
    };
  }

  async approve(approver: KeyStanding, id: string, receipt: Json): Promise<RequestStatus> {
    const { state, journal, outbox, ledger, folder, now } = this.#books;
    const { fields } = (await this.#findPending(state, approver, id)).request;
    const approval = readEntry(receipt);
    const { type, terms = {}, time } = approval.claims;
    if (type !== APPROVAL)
      throw new CounterfoilError("malformed", `an approval has the type ${APPROVAL}, not ${quote(type)}`);
    findSigner(approval, [approver.publicKey]);
    const { agent_id: agent, tool_name: tool, policy_id: policy } = fields;
    const asked = { digest: journal.actionDigest(fields), agent, tool, policy, origin: folder.origin };
    const fault = mismatchOf(terms, asked) ?? expiryOf({ ...terms, time }, now());
    if (fault) throw new CounterfoilError(fault.code, fault.message);
    if (approval.receipt.action === undefined)
      throw new CounterfoilError(
        "approval_mismatch",
        'the approval has no "action", by which an audit says what it is for',
      );

    // Logged after its request and before it counts, since the ledger checks its name and its key's window.
    // If the commit below fails, it is never used.
    await outbox.flush();
    await ledger.appendLeaf(approval.leaf);
    const approved = await state.transact(async (rows) => {
      const { request } = await this.#findPending(rows, approver, id);
      const answer = { approver: approver.name, publicKey: approver.publicKey, approval: approval.hash };
      const next: Request = {
        ...request,
        state: "approved",
        answer,
        expires: Math.min(request.expires, terms.expires ?? 0),
      };
      await journal.keep(rows, approval, fields.conversation_id);
      await saveRequest(rows, next);
      return next;
    });
    return this.announce("answer", approved);
  }

  /** The gateway signs for it, since an approver's key may sign only approvals. */
  async reject(approver: KeyStanding, id: string, reason: string): Promise<RequestStatus> {
    const { state, journal } = this.#books;
    const { name, publicKey } = approver;
    const rejected = await state.transact(async (rows) => {
      const { request, asked } = await this.#findPending(rows, approver, id);
      const { args, cwd, argSalts } = asked;
      const ground = refusal("rejected", reason);
      await journal.decision(rows, {
        decision: "deny",
        ground,
        fields: request.fields,
        approver: name,
        args,
        cwd,
        argSalts,
      });
      const next: Request = { ...request, state: "rejected", answer: { approver: name, publicKey, reason } };
      await saveRequest(rows, next);
      return next;
    });
    return this.announce("answer", rejected);
  }

  async #find(rows: Getter, approver: KeyStanding, id: string) {
    const found = await findRequest(rows, id);
    if (!found) throw noSuchRequest(id);
    if (mayAnswer(approver, found.request)) return found;
    throw new CounterfoilError(
      "wrong_approver",
      `the policy does not let ${quote(approver.name)} answer this request`,
    );
  }

  async #findPending(rows: Getter, approver: KeyStanding, id: string) {
    const found = await this.#find(rows, approver, id);
    const { state, answer } = found.request;
    if (answer)
      throw new CounterfoilError(
        "already_answered",
        `${answer.approver} has ${state === "rejected" ? state : "approved"} it already`,
      );
    const fault = faultOf(found.request, this.#policyId(), this.#books.now());
    if (fault)
      throw new CounterfoilError(
        fault.code === "stale_policy" ? fault.code : "approval_expired",
        fault.reason,
      );
    return found;
  }
}

function mayAnswer({ name }: KeyStanding, { approvers }: Request): boolean {
  return approvers?.includes(name) ?? true;
}
