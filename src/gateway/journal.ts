import { base64url, hex } from "../crypto/bytes.js";
import { randomBytes, type Signer } from "../crypto/index.js";
import { CounterfoilError, messageOf } from "../errors.js";
import type { Ground } from "../policy/ground.js";
import { actionOf } from "../receipt/action.js";
import { DECISION, ERASURE, TOOL_CALL } from "../receipt/claims.js";
import { fieldsRoot, newSalts, SALTED, saltedHash } from "../receipt/commitment.js";
import type { Entry } from "../receipt/entry.js";
import { digestOf, type Json, type JsonObject } from "../receipt/json.js";
import { linkAfter, signPlain } from "../receipt/sign.js";
import { timestamp } from "../receipt/time.js";
import {
  type Allowed,
  type CallFields,
  CONVERSATIONS,
  type DecisionDetails,
  DETAILS,
  HEAD,
  type OutcomeDetails,
  RECEIPTS,
  SIGNING_KEY,
} from "./layout.js";
import type { OnNotice } from "./notices.js";
import type { Transaction } from "./state.js";

export function newId(): string {
  return hex.encode(randomBytes(16));
}

export interface Decided extends Pick<DecisionDetails, "args" | "cwd" | "argSalts" | "context"> {
  decision: "allow" | "ask" | "deny";
  ground: Ground;
  fields: CallFields;
  /** Who rejected it. */
  approver?: string;
}

export interface Ended {
  outcome: "success" | "error" | "cancelled" | "unknown";
  result?: Json | undefined;
  context?: JsonObject | undefined;
  withheld?: Ground | undefined;
  changed?: OutcomeDetails["changed"];
  /** The hash of the receipt that gave this call the outcome "unknown". */
  corrects?: string | undefined;
}

interface Erasure extends Pick<CallFields, "agent_id" | "conversation_id"> {
  id: string;
  /** Which of conversation, value and age chose them. */
  erased_by: string[];
  erased_before?: string | undefined;
  erased_receipts: number;
}

interface JournalOptions {
  origin: string;
  signer: Signer;
  now: () => number;
  onNotice: OnNotice;
  /** Called within the step, so before the receipt is committed. */
  onAppend: () => void;
}

/** Signs receipts into one chain. What goes into a receipt is public for good; all else goes into its details. */
export class Journal {
  readonly #options: JournalOptions;
  #signer: Signer;

  constructor(options: JournalOptions) {
    this.#options = options;
    this.#signer = options.signer;
  }

  get signer(): Signer {
    return this.#signer;
  }

  /** No receipt after this step is an earlier key's. */
  signWith(transaction: Transaction, signer: Signer): void {
    this.#signer = signer;
    transaction.put(SIGNING_KEY, base64url.encode(signer.publicKey));
  }

  actionDigest({ agent_id, tool_name, policy_id, tool_args_hash }: CallFields): string {
    const { origin } = this.#options;
    return digestOf(
      actionOf({ origin, agent: agent_id, tool: tool_name, policy: policy_id, argsHash: tool_args_hash }),
    );
  }

  async decision(transaction: Transaction, decided: Decided): Promise<Allowed> {
    const { decision, ground, fields, approver, args, cwd, argSalts, context } = decided;
    const hidden = { rule: ground.rule, reason: ground.privateReason ?? ground.reason, context };
    const salts = newSalts(hidden);
    const time = this.#options.now();
    const receipt = {
      type: DECISION,
      ...fields,
      id: newId(),
      decision,
      code: ground.code,
      rule: ground.name,
      approver_id: approver,
      action_digest: this.actionDigest(fields),
      committed_fields_root: fieldsRoot(hidden, salts),
    };
    const details = { time, args, cwd, argSalts, ...hidden, salts };
    return { ...(await this.#append(transaction, receipt, details)), fields };
  }

  /** Returns the receipt's hash. */
  async outcome(transaction: Transaction, { number, hash, fields }: Allowed, ended: Ended): Promise<string> {
    const { outcome, result = null, context, withheld, corrects, changed } = ended;
    const hidden = { reason: withheld?.privateReason ?? withheld?.reason, context };
    const salts = newSalts({ result, ...hidden });
    const receipt = {
      type: TOOL_CALL,
      ...fields,
      ...(changed && {
        args_changed: true,
        tool_args_hash: saltedHash({ args: changed.args, cwd: changed.cwd }, changed.argSalts),
      }),
      decision_ref: hash,
      outcome,
      result_hash: saltedHash({ result }, salts),
      withheld_by: withheld?.name,
      corrects,
      committed_fields_root: (withheld ?? context) && fieldsRoot(hidden, salts),
    };
    const details = { time: this.#options.now(), decision: number, changed, result, ...hidden, salts };
    return (await this.#append(transaction, receipt, details)).hash;
  }

  /** It lists no receipts, which would tie one person's calls together for good. A conversation's id does so already. */
  async erasure(transaction: Transaction, fields: Erasure): Promise<string> {
    return (await this.#append(transaction, { type: ERASURE, ...fields })).hash;
  }

  /** An approval, kept beside the receipts so that an export, or a restored ledger, has it too. */
  async keep(transaction: Transaction, approval: Entry, conversation: string | undefined): Promise<void> {
    const head = (await transaction.get(HEAD)) ?? { size: 0 };
    this.#place(transaction, head.size, approval.receipt, conversation);
    transaction.put(HEAD, { ...head, size: head.size + 1 });
  }

  async #append(
    transaction: Transaction,
    fields: Record<string, Json | undefined> & Pick<CallFields, "agent_id" | "conversation_id">,
    details?: DecisionDetails | OutcomeDetails,
  ) {
    const { size: number, chain } = (await transaction.get(HEAD)) ?? { size: 0 };
    const link = linkAfter(chain);
    const all = {
      ...fields,
      ...link,
      commitments: details && SALTED,
      timestamp: timestamp(details?.time ?? this.#options.now()),
    };
    const receipt = await signPlain(all, this.#signer).catch((cause: unknown) => {
      // The agent is told of this, and a KMS's own words may name accounts and secrets.
      this.#options.onNotice(`the gateway cannot sign: ${messageOf(cause)}`, "signer_failed");
      throw new CounterfoilError("halted", "the gateway cannot sign; its log says why", { cause });
    });
    const hash = digestOf(receipt);
    this.#place(transaction, number, receipt, fields.conversation_id);
    if (details) transaction.put(DETAILS(number), details);
    transaction.put(HEAD, { size: number + 1, chain: { sequence: link.sequence, receipt_hash: hash } });
    return { number, hash };
  }

  #place(
    transaction: Transaction,
    number: number,
    receipt: JsonObject,
    conversation: string | undefined,
  ): void {
    transaction.put(RECEIPTS(number), receipt);
    if (conversation !== undefined) transaction.put(CONVERSATIONS(digestOf(conversation), number), number);
    this.#options.onAppend();
  }
}
