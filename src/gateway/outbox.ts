import type { Logged } from "../client/appender.js";
import type { LedgerClient } from "../client/client.js";
import { utf8 } from "../crypto/bytes.js";
import { CounterfoilError, isRefusal, messageOf, present } from "../errors.js";
import { canonical, digestOf, type JsonObject } from "../receipt/json.js";
import { DELIVERED, HEAD, RECEIPTS, SET_ASIDE } from "./layout.js";
import type { OnNotice } from "./notices.js";
import type { State } from "./state.js";

/** Receipts wait this long for company: a request to the ledger costs more than a call. */
const LINGER_MS = 100;
const MAX_BACKOFF_MS = 5000;
const PAGE_RECEIPTS = 500;
/** An admin mends these with one command, and until then the order is worth keeping. */
const MENDABLE = ["unknown_key", "wrong_agent"];

interface OutboxOptions {
  state: State;
  ledger: LedgerClient;
  origin: string;
  /** The public key that signs now. */
  currentKey: () => string;
  onNotice: OnNotice;
}

/**
 * Sends the journal to the ledger, in order. The journal is the queue; all that is kept here is how far one log has
 * proved it. So a successor log, which has another origin, is sent everything.
 */
export class Outbox {
  readonly #options: OutboxOptions;
  #last: Promise<void> = Promise.resolve();
  #next: Promise<void> | undefined;
  #timer: NodeJS.Timeout | undefined;
  #backoffMs = 0;
  #stall: string | undefined;
  #isStopped = false;

  constructor(options: OutboxOptions) {
    this.#options = options;
  }

  /** There is something to send. */
  wake(): void {
    if (this.#timer || this.#isStopped) return;
    this.#timer = setTimeout(() => {
      this.#timer = undefined;
      this.flush().catch(() => undefined);
    }, this.#backoffMs || LINGER_MS);
    // A program that has finished is kept for one attempt, and not for a whole outage.
    if (this.#backoffMs > 0) this.#timer.unref();
  }

  /** Resolves once every receipt so far is proved to be in the log, or set aside. */
  flush(): Promise<void> {
    this.#next ??= this.#last.then(() => {
      this.#next = undefined;
      return this.#attempt();
    });
    const round = this.#next;
    this.#last = round.catch(() => undefined);
    return round;
  }

  /** The ledger's answer on one receipt of the journal, as it stands now. */
  async confirm(number: number): Promise<Logged> {
    const { state, ledger } = this.#options;
    await this.flush();
    return ledger.append(present(await state.get(RECEIPTS(number))));
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    clearTimeout(this.#timer);
    await this.#last;
  }

  async #attempt(): Promise<void> {
    const { onNotice } = this.#options;
    try {
      await this.#deliver();
      if (this.#stall !== undefined) onNotice("receipts reach the ledger again", "delivery_resumed");
      [this.#stall, this.#backoffMs] = [undefined, 0];
    } catch (error) {
      const cause = error instanceof CounterfoilError ? error.code : "internal";
      if (this.#stall !== cause)
        onNotice(`receipts are kept until the ledger takes them: ${messageOf(error)}`, "delivery_stalled");
      this.#stall = cause;
      this.#backoffMs = Math.min(this.#backoffMs * 2 || 100, MAX_BACKOFF_MS);
      this.wake();
      throw error;
    }
  }

  async #deliver(): Promise<void> {
    const { state, origin } = this.#options;
    // As a step, so that it sees whatever was being committed when it was woken.
    const [head, delivered] = await state.transact(
      async (rows) => [await rows.get(HEAD), await rows.get(DELIVERED(origin))] as const,
    );
    const size = head?.size ?? 0;
    for (let first = delivered?.size ?? 0; first < size; first += PAGE_RECEIPTS) {
      const count = Math.min(PAGE_RECEIPTS, size - first);
      const receipts = [];
      for await (const [key, receipt] of state.scan(RECEIPTS.prefix, RECEIPTS(first), count)) {
        if (key !== RECEIPTS(first + receipts.length) || receipts.push(receipt) === count) break;
      }
      if (receipts.length < count)
        throw new CounterfoilError(
          "damaged",
          `receipt ${first + receipts.length} is missing from the gateway's store`,
        );
      await this.#send(first, receipts);
    }
  }

  /** A crash before the commit here only has them sent again, and the ledger knows a duplicate. */
  async #send(first: number, receipts: readonly JsonObject[]): Promise<void> {
    const { state, ledger, origin, onNotice } = this.#options;
    const answers = await Promise.allSettled(
      receipts.map((receipt) => ledger.appendLeaf(utf8(canonical(receipt)))),
    );
    const errors = answers.map((answer) =>
      answer.status === "rejected" ? (answer.reason as CounterfoilError) : undefined,
    );
    const held = errors.findIndex((error, i) => error && !this.#isFinal(error, present(receipts[i])));
    const done = held < 0 ? receipts.length : held;
    const refused = errors.slice(0, done).flatMap((error, i) => {
      if (!error) return [];
      return {
        number: first + i,
        receipt_hash: digestOf(present(receipts[i])),
        code: error.code,
        message: error.message,
      };
    });

    if (done > 0) {
      await state.transact((rows) => {
        for (const refusal of refused) rows.put(SET_ASIDE(refusal.number), refusal);
        rows.put(DELIVERED(origin), { size: first + done, checkpoint: ledger.checkpoint?.note });
      });
    }
    const [refusal] = refused;
    if (refusal) {
      const message = `the ledger refused ${refused.length} for good, from ${refusal.receipt_hash} on; "counterfoil gateway status" lists them: ${refusal.message}`;
      onNotice(`receipts were set aside: ${message}`, "receipt_set_aside");
    }
    const [finding] = answers.flatMap((answer) =>
      answer.status === "fulfilled" && !answer.value.duplicate ? answer.value.findings : [],
    );
    if (finding)
      onNotice(
        `the ledger has a finding on entry ${finding.index}: [${finding.code}] ${finding.message}`,
        "receipt_finding",
      );
    if (held >= 0) throw present(errors[held]);
  }

  #isFinal(error: CounterfoilError, { signature }: JsonObject): boolean {
    const isCurrent = (signature as JsonObject).public_key === this.#options.currentKey();
    return isRefusal(error) && !(isCurrent && MENDABLE.includes(error.code));
  }
}
