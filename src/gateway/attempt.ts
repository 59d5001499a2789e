import type { Answer, Authorization, Call } from "../client/gateway-api.js";
import { failureOf, present, quote } from "../errors.js";
import { HOST } from "../policy/clauses.js";
import { type Ground, groundOf } from "../policy/ground.js";
import { denial, type Ruling } from "../policy/policy.js";
import { newSalts, saltedHash, type Salts } from "../receipt/commitment.js";
import { digestOf, type JsonObject } from "../receipt/json.js";
import { formatTime } from "../receipt/time.js";
import type { Books } from "./books.js";
import type { PolicyInForce } from "./in-force.js";
import { type Decided, newId } from "./journal.js";
import {
  type Allowed,
  type CallFields,
  PENDING_COUNT,
  OPEN_REQUESTS,
  type Request,
  REQUESTS,
  RUNNING,
} from "./layout.js";
import { charge, exceeded } from "./limits.js";
import {
  closeRequest,
  faultOf,
  findRequest,
  MAX_PENDING_REQUESTS,
  refusal,
  saveRequest,
} from "./requests.js";
import type { Transaction } from "./state.js";

/** A call, copied and checked. */
export interface Attempted extends Pick<Call, "subject" | "id" | "mode" | "lookups"> {
  tool: string;
  args: JsonObject;
  /** Where its paths are judged from. */
  place: string;
  /** The same, for a tool whose arguments mean nothing without it. It is then part of what is approved. */
  cwd: string | undefined;
  conversation: string | undefined;
  context: JsonObject | undefined;
  request: string | undefined;
  tripped: Ground | undefined;
}

export function trippedGround({ guardrail, reason }: { guardrail: string; reason: string }): Ground {
  return groundOf("guardrail", `guardrails.${guardrail}`, reason);
}

/**
 * One call's way to its decision. Most take one step. An approved one takes three, with the ledger asked in between:
 * is the approver's key still good, and is this the approval's one use? Every step makes every check again.
 */
export class Attempt {
  /** The request that it opened, if it did. */
  opened: Request | undefined;
  readonly #books: Books;
  readonly #call: Attempted;
  readonly #inForce: () => PolicyInForce;
  #policyId = "";
  #digest: string | undefined;
  #requestId: string | undefined;
  /** Those of a request, once the call is known to be that request's. */
  #shared: { argSalts: Salts; fields: CallFields } | undefined;

  constructor(books: Books, inForce: () => PolicyInForce, call: Attempted) {
    this.#books = books;
    this.#inForce = inForce;
    this.#call = call;
    this.#requestId = call.request;
  }

  async decide(): Promise<Answer> {
    const { state } = this.#books;
    const ruling = await this.#judge();
    if (this.#call.mode === "prepare")
      return ruling.decision === "ask"
        ? state.transact((rows) => this.#prepare(rows, ruling))
        : { decision: "pass" };
    if ((ruling.decision !== "ask" || this.#isForHost(ruling)) && this.#requestId === undefined)
      return state.transact((rows) => this.#unasked(rows, ruling));

    const approved = await state.transact((rows) => this.#reach(rows, ruling));
    if ("receipt" in approved) return approved;

    // The log never forgets a use of a revoked approval, so none is made knowingly.
    const standing = await this.#askLedger(() => this.#standingOf(approved));
    const claimed = await state.transact((rows) => this.#claim(rows, ruling, standing));
    if ("receipt" in claimed) return claimed;

    // After a failure from here on, a retry sends the same use. After a restart it is void: see `voidClaimedRequests`.
    const finding = await this.#askLedger(() => this.#findingOn(claimed));
    const latest = await this.#judge();
    return state.transact((rows) => this.#spend(rows, latest, finding));
  }

  async #judge(): Promise<Ruling> {
    const { folder, now } = this.#books;
    const { tool, args, place: cwd, conversation, subject, lookups, tripped, mode } = this.#call;
    const { policy, id } = this.#inForce();
    this.#policyId = id;
    if (tripped) return denial(tripped);
    const call = {
      agent: folder.settings.agent,
      tool,
      args,
      cwd,
      conversation,
      subject,
      lookups,
      now: now(),
    };
    const ruling = await policy.judge(call, mode === "escalate");
    if (mode === "prompt" || !ruling.approval?.by?.includes(HOST)) return ruling;
    return denial(
      refusal("no_approver", "the policy leaves this to the host's own prompt, and there is none here"),
    );
  }

  /** A policy that names no approvers leaves asking to a host that can. */
  #isForHost({ approval }: Ruling): boolean {
    return this.#call.mode === "prompt" && (approval?.by?.includes(HOST) ?? true);
  }

  async #unasked(rows: Transaction, ruling: Ruling): Promise<Authorization> {
    const obstacle = await this.#obstacleTo(rows, ruling);
    if (obstacle) return this.#deny(rows, obstacle);
    if (ruling.decision === "allow")
      return this.#start(rows, ruling, await this.#record(rows, "allow", ruling));
    // The gateway will not hear the answer, so this counts as a call that may run.
    const left = await this.#record(rows, "ask", { ...ruling, code: "host_prompt" });
    return {
      ...(await this.#start(rows, ruling, left)),
      decision: "prompt",
      code: "host_prompt",
      rule: ruling.rule,
      reason: ruling.reason,
    };
  }

  /** It spends nothing, and leaves it to the call itself to hear of an answer. */
  async #prepare(rows: Transaction, ruling: Ruling): Promise<Answer> {
    const named = this.#requestId === undefined ? undefined : await rows.get(REQUESTS(this.#requestId));
    const met = named ?? (await this.#openRequest(rows));
    if ((met && met.state !== "pending") || (await this.#obstacleTo(rows, ruling)))
      return { decision: "pass" };
    if (!named) this.#requestId = undefined;
    const reached = await this.#reach(rows, ruling);
    return "receipt" in reached ? reached : { decision: "pass" };
  }

  async #openRequest(rows: Transaction): Promise<Request | undefined> {
    const id = await rows.get(OPEN_REQUESTS(this.#identity()));
    return id === undefined ? undefined : rows.get(REQUESTS(id));
  }

  /** Finds or opens the call's request. It goes on only with one that is approved. */
  async #reach(rows: Transaction, ruling: Ruling): Promise<Authorization | Request> {
    const { journal, now } = this.#books;
    if (this.#requestId === undefined) {
      const met = await this.#openRequest(rows);
      // One that lapsed unanswered is simply asked anew. Of an answer, the agent is told once.
      const lapse = met?.state === "pending" ? faultOf(met, this.#policyId, now()) : undefined;
      if (met && lapse) await closeRequest(rows, journal, { ...met, fault: lapse });
      if (!met || lapse) return this.#ask(rows, ruling);
      this.#requestId = met.id;
    }
    const request = await this.#review(rows, ruling);
    if ("receipt" in request || request.state === "approved") return request;
    return asking(await this.#record(rows, "ask", ruling), ruling, request);
  }

  async #ask(rows: Transaction, ruling: Ruling): Promise<Authorization> {
    // Nobody is asked about a call that a limit would refuse.
    const obstacle = await this.#obstacleTo(rows, ruling);
    if (obstacle) return this.#deny(rows, obstacle);
    if (((await rows.get(PENDING_COUNT)) ?? 0) >= MAX_PENDING_REQUESTS)
      return this.#deny(
        rows,
        refusal("too_many_requests", `${MAX_PENDING_REQUESTS} requests for approval are pending already`),
      );

    const id = (this.#requestId = this.#call.request ?? newId());
    const decided = await this.#record(rows, "ask", ruling);
    const { by: approvers, lifetimeMs } = present(ruling.approval);
    const created = this.#books.now();
    // In whole seconds, as an approval states it.
    const expires = Math.ceil((created + lifetimeMs) / 1000) * 1000;
    const { number: decision, fields } = decided;
    this.opened = {
      id,
      state: "pending",
      decision,
      identity: this.#identity(),
      fields,
      approvers,
      created,
      expires,
    };
    await saveRequest(rows, this.opened);
    rows.put(OPEN_REQUESTS(this.opened.identity), id);
    return asking(decided, ruling, this.opened);
  }

  async #claim(
    rows: Transaction,
    ruling: Ruling,
    standing: Ground | undefined,
  ): Promise<Authorization | Allowed> {
    const request = await this.#review(rows, ruling, standing);
    if ("receipt" in request) return request;
    const approved = { ...ruling, code: "approved", reason: `${request.answer?.approver} approved it` };
    const use = request.use ?? (await this.#record(rows, "allow", approved));
    await saveRequest(rows, { ...request, use });
    return use;
  }

  async #spend(rows: Transaction, ruling: Ruling, finding: Ground | undefined): Promise<Authorization> {
    const request = await this.#review(rows, ruling, finding);
    if ("receipt" in request) return request;
    // From this commit on, the call may have run, and never runs again.
    await closeRequest(rows, this.#books.journal, { ...request, state: "used" });
    return this.#start(rows, ruling, present(request.use));
  }

  /** The call's request if nothing stands in its way, and otherwise the denial. */
  async #review(rows: Transaction, ruling: Ruling, fromLedger?: Ground): Promise<Authorization | Request> {
    const { journal, now } = this.#books;
    const found = await findRequest(rows, present(this.#requestId));
    if (!found) return this.#deny(rows, refusal("approval_missing", "there is no such request"));
    const { request, asked } = found;
    if (request.identity !== this.#identity())
      return this.#deny(
        rows,
        refusal(
          "approval_mismatch",
          "approval was asked for another tool, other arguments, or another subject",
        ),
      );
    this.#shared = {
      argSalts: asked.argSalts,
      fields: { ...request.fields, parent_approval_ref: request.answer?.approval },
    };

    const isFinal = fromLedger?.code.startsWith("approval_") ?? false;
    const fault =
      faultOf(request, this.#policyId, now()) ??
      (isFinal ? fromLedger : undefined) ??
      unentitled(request, ruling);
    if (fault) await closeRequest(rows, journal, { ...request, fault });
    // These may pass, so the request stays open.
    const obstacle = fault ?? (await this.#obstacleTo(rows, ruling)) ?? fromLedger;
    return obstacle ? this.#deny(rows, obstacle) : request;
  }

  async #obstacleTo(rows: Transaction, ruling: Ruling): Promise<Ground | undefined> {
    if (ruling.decision === "deny") return ruling;
    const full = await exceeded(rows, ruling.charges, this.#books.now());
    return full && groundOf("limit", full.name, full.reason);
  }

  async #start(rows: Transaction, ruling: Ruling, allowed: Allowed) {
    const { id, id: call = newId() } = this.#call;
    const started = this.#books.now();
    const earlier = id === undefined ? undefined : await rows.get(RUNNING(id));
    // No report could reach it any more.
    if (earlier) await this.#books.journal.outcome(rows, earlier, { outcome: "unknown" });
    await charge(rows, ruling.charges, started);
    rows.put(RUNNING(call), { ...allowed, started, checks: ruling.checks });
    return { decision: "allow", receipt: allowed.hash, call, request: allowed.fields.request_id } as const;
  }

  async #deny(rows: Transaction, ground: Ground): Promise<Authorization> {
    const { code, rule, reason } = ground;
    return { decision: "deny", receipt: (await this.#record(rows, "deny", ground)).hash, code, rule, reason };
  }

  #record(rows: Transaction, decision: Decided["decision"], ground: Ground): Promise<Allowed> {
    const { journal, folder } = this.#books;
    const { tool, args, cwd, conversation, subject, context } = this.#call;
    const argSalts = this.#shared?.argSalts ?? newSalts({ args, cwd });
    const fields = {
      agent_id: folder.settings.agent,
      tool_name: tool,
      conversation_id: conversation,
      subject,
      request_id: this.#requestId,
      ...(this.#shared?.fields ?? { tool_args_hash: saltedHash({ args, cwd }, argSalts) }),
      policy_id: this.#policyId,
    };
    return journal.decision(rows, { decision, ground, fields, args, cwd, argSalts, context });
  }

  #identity(): string {
    const { tool, args, cwd = null, conversation = null, subject = null } = this.#call;
    return (this.#digest ??= digestOf([tool, args, cwd, conversation, subject]));
  }

  async #standingOf({ answer }: Request): Promise<Ground | undefined> {
    const { approver, publicKey } = present(answer);
    const key = (await this.#books.ledger.registry()).keys.find((each) => each.publicKey === publicKey);
    if (key && key.revokedAt === undefined) return undefined;
    return refusal("approval_revoked", `the key of the approver ${quote(approver)} was revoked`);
  }

  async #findingOn(use: Allowed): Promise<Ground | undefined> {
    const { index, findings } = await this.#books.outbox.confirm(use.number);
    const finding = findings.find((each) => each.index === index && each.code.startsWith("approval_"));
    return finding && refusal(finding.code, `the ledger does not accept this use: ${finding.message}`);
  }

  #askLedger(question: () => Promise<Ground | undefined>): Promise<Ground | undefined> {
    return question().catch((error: unknown) =>
      refusal(
        "unconfirmed",
        `the ledger has not confirmed the approval, which stays good: ${failureOf(error).message}`,
      ),
    );
  }
}

/** Who may approve can rest on a fact, which may have changed since the request was opened. */
function unentitled({ answer }: Request, { approval }: Ruling): Ground | undefined {
  if (!answer || (approval?.by?.includes(answer.approver) ?? true)) return undefined;
  return refusal("wrong_approver", `the policy no longer lets ${quote(answer.approver)} approve this`);
}

function asking({ hash }: Allowed, { code, rule, reason }: Ground, { id, expires }: Request): Authorization {
  return { decision: "ask", receipt: hash, code, rule, reason, request: id, expires: formatTime(expires) };
}
