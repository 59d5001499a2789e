import type { Logged } from "../client/appender.js";
import type { LedgerClient } from "../client/client.js";
import { utf8 } from "../crypto/bytes.js";
import { CounterfoilError, failureOf, isRefusal, messageOf, present, rethrowIfBug } from "../errors.js";
import { APPROVAL } from "../receipt/claims.js";
import { canonical, digestOf, type JsonObject } from "../receipt/json.js";
import { DELIVERED, HEAD, RECEIPTS, SET_ASIDE, type SetAside } from "./layout.js";
import type { OnNotice } from "./notices.js";
import type { State } from "./state.js";

/** Receipts wait this long for company: a request to the ledger costs more than a call. */
const LINGER_MS = 100;
const MAX_BACKOFF_MS = 5000;
const PAGE_RECEIPTS = 500;
/** A revoked key may have left very many, and new receipts wait meanwhile. */
const MAX_FAILED_RETRIES = 100;
/** An admin mends these with one command, and until then the order is worth keeping. */
const MENDABLE = ["unknown_key", "wrong_agent"];

/** Logged, perhaps with findings; set aside; or to be sent again, with all that follow it. */
interface Fate {
  findings?: Logged["findings"];
  refusal?: SetAside;
  hold?: CounterfoilError;
}

interface OutboxOptions {
  state: State;
  ledger: LedgerClient;
  origin: string;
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
  #hasRetried = false;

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
      if (!this.#hasRetried) await this.#retrySetAside();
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
    for (let first = delivered?.size ?? 0; first < size; first += PAGE_RECEIPTS)
      await this.#send(Array.from({ length: Math.min(PAGE_RECEIPTS, size - first) }, (_, i) => first + i));
  }

  /** A crash before the commit here only has them sent again, and the ledger knows a duplicate. */
  async #send(numbers: readonly number[]): Promise<void> {
    const { state, ledger, origin, onNotice } = this.#options;
    // All are read before any is sent, so that they go in order.
    const receipts = await Promise.all(numbers.map((number) => state.get(RECEIPTS(number)).catch(ifDamaged)));
    const fates = await Promise.all(receipts.map((receipt, i) => this.#fateOf(present(numbers[i]), receipt)));
    const held = fates.find((fate) => fate.hold);
    const settled = held ? fates.slice(0, fates.indexOf(held)) : fates;
    const refused = settled.flatMap(({ refusal }) => refusal ?? []);

    if (settled.length > 0) {
      await state.transact((rows) => {
        for (const refusal of refused) rows.put(SET_ASIDE(refusal.number), refusal);
        rows.put(DELIVERED(origin), {
          size: present(numbers[0]) + settled.length,
          checkpoint: ledger.checkpoint?.note,
        });
      });
    }
    if (refused[0])
      onNotice(
        `receipts set aside, as "counterfoil gateway status" lists: ${refused.length}; ${refused[0].message}`,
        "receipt_set_aside",
      );
    const [finding] = fates.flatMap(({ findings = [] }) => findings);
    if (finding)
      onNotice(
        `the ledger has a finding on entry ${finding.index}: [${finding.code}] ${finding.message}`,
        "receipt_finding",
      );
    if (held?.hold) throw held.hold;
  }

  /** Once at each start: the cause may have been mended, or the receipts submitted by hand. */
  async #retrySetAside(): Promise<void> {
    const { state } = this.#options;
    let failures = 0;
    for await (const [key, { number }] of state.scan(SET_ASIDE.prefix)) {
      const { hold, refusal } = await this.#fateOf(
        number,
        await state.get(RECEIPTS(number)).catch(ifDamaged),
      );
      if (hold && !isRefusal(hold)) throw hold;
      if (!hold && !refusal) await state.transact((rows) => rows.delete(key));
      else if (++failures === MAX_FAILED_RETRIES) break;
    }
    this.#hasRetried = true;
  }

  async #fateOf(number: number, receipt: JsonObject | undefined): Promise<Fate> {
    if (!receipt)
      return {
        refusal: { number, code: "damaged", message: `the gateway's store has lost receipt ${number}` },
      };
    try {
      const { duplicate, findings } = await this.#options.ledger.appendLeaf(utf8(canonical(receipt)));
      return duplicate ? {} : { findings };
    } catch (error) {
      rethrowIfBug(error);
      // An approval is in no chain, so nothing need wait for it.
      if (!isRefusal(error) || (receipt.type !== APPROVAL && MENDABLE.includes(error.code)))
        return { hold: error };
      return { refusal: { number, receipt_hash: digestOf(receipt), ...failureOf(error) } };
    }
  }
}

function ifDamaged(error: unknown): undefined {
  if (error instanceof CounterfoilError && error.code === "damaged") return undefined;
  throw error;
}
