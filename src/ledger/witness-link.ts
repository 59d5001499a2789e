import type { SignedHead } from "../checkpoint/checkpoint.js";
import { formatVerifierKey } from "../checkpoint/note.js";
import type { TrustedWitness } from "../checkpoint/trust.js";
import { WitnessClient } from "../client/witness-client.js";
import { messageOf } from "../errors.js";
import type { ConflictGuard } from "./conflict-guard.js";
import type { Log } from "./log.js";
import type { OnNotice } from "./notices.js";
import type { Peers } from "./peers.js";

/** A witness may correct our idea of its size this often in one push. */
const CORRECTIONS = 2;
/** The longest that a witness can ask to be left alone. */
const MAX_RETRY_AFTER_MS = 600_000;
/** How often in a row a witness may ask for a pause, and still be waited for. */
const PAUSES = 8;

/** All in milliseconds. */
export interface WitnessTiming {
  /** The least time between two checkpoints sent to a witness. */
  interval: number;
  /** How often an idle log's cosignatures are renewed. */
  refresh: number;
  /** For one request. A failing witness is also tried again at least this often. */
  timeout: number;
  /** A witness that takes longer is reported as slow. */
  slow: number;
  /** How long an append may wait to be witnessed. */
  wait: number;
}

export interface WitnessStatus {
  name: string;
  /** Its verifier key. */
  key: string;
  /** In "alarm", it says that it holds a checkpoint which this log does not have. */
  state: "unknown" | "ok" | "slow" | "failing" | "alarm";
  /** Of its last cosignature since the ledger started; 0 before that. */
  size: number;
  time: number;
  /** How long its last push took, or the one under way has taken if that is longer. */
  seconds: number;
  failures: number;
}

export interface LinkParts {
  log: Log;
  peers: Peers | undefined;
  guard: ConflictGuard;
  timing: WitnessTiming;
  onNotice: OnNotice;
}

interface Trouble {
  state: "failing" | "alarm";
  message: string;
  /** Present if it only asks for a pause, which may be of no stated length. */
  retryAfterMs?: number;
}

/** The ledger's dealings with one witness. Times are those of `performance.now()`. */
export class WitnessLink {
  /** The witness's verifier key. */
  readonly key: string;
  readonly witness: TrustedWitness;
  readonly #parts: LinkParts;
  readonly #client: WitnessClient;
  readonly #closed = new AbortController();
  readonly #status: WitnessStatus;
  #old = 0;
  #cosigned: { head: SignedHead; at: number } | undefined;
  #busySince: number | undefined;
  #notBefore = 0;
  #failuresInARow = 0;
  #isPausing = false;
  #lastSaid = "";

  constructor(witness: TrustedWitness, parts: LinkParts) {
    this.key = formatVerifierKey(witness.key);
    this.witness = witness;
    this.#parts = parts;
    this.#client = new WitnessClient(witness, {
      timeoutMs: parts.timing.timeout,
      signal: this.#closed.signal,
    });
    this.#status = {
      name: witness.name,
      key: this.key,
      state: "unknown",
      size: 0,
      time: 0,
      seconds: 0,
      failures: 0,
    };
  }

  get status(): WitnessStatus {
    const waited = (performance.now() - (this.#busySince ?? Infinity)) / 1000;
    return { ...this.#status, seconds: Math.max(this.#status.seconds, waited) };
  }

  /** Whether its cosignature on `head` is worth waiting for. Witnesses that limit their rate would otherwise never meet. */
  isExpected(head: SignedHead): boolean {
    return this.isUp && this.#cosigned?.head !== head;
  }

  get isUp(): boolean {
    return this.#failuresInARow < (this.#isPausing ? PAUSES : 1);
  }

  /** When `head` may next be pushed. */
  dueAt(head: SignedHead): number {
    if (this.#busySince !== undefined) return Infinity;
    const { refresh, interval } = this.#parts.timing;
    const renewal = this.#cosigned?.head === head ? this.#cosigned.at + Math.max(refresh, interval) : 0;
    return Math.max(this.#notBefore, renewal);
  }

  /** A verified cosignature line, or undefined. It never throws. */
  async push(head: SignedHead): Promise<string | undefined> {
    const { timing } = this.#parts;
    const start = (this.#busySince = performance.now());
    const outcome = await this.#ask(head).catch((error: unknown): Trouble => ({
      state: "failing",
      message: messageOf(error),
    }));
    const now = performance.now();
    this.#busySince = undefined;
    if (this.#closed.signal.aborted) return undefined;
    this.#status.seconds = (now - start) / 1000;

    if ("line" in outcome) {
      this.#old = head.size;
      this.#cosigned = { head, at: now };
      this.#failuresInARow = 0;
      Object.assign(this.#status, { size: head.size, time: outcome.time });
      if (now - start > timing.slow)
        this.#enter("slow", `took ${this.#status.seconds.toFixed(1)} s to cosign`);
      // One that limits our rate goes in and out of that all day.
      else if (this.#isPausing) this.#status.state = "ok";
      else this.#enter("ok", "is cosigning");
      return outcome.line;
    }
    const backoff = Math.min(timing.interval * 2 ** this.#failuresInARow++, timing.timeout);
    const asked = Math.min(outcome.retryAfterMs ?? 0, MAX_RETRY_AFTER_MS);
    this.#notBefore = now + Math.max(backoff, timing.interval, asked);
    this.#isPausing = outcome.retryAfterMs !== undefined;
    this.#status.failures++;
    this.#enter(outcome.state, `did not cosign: ${outcome.message}`);
    return undefined;
  }

  /** Asks what it holds. If that is a tree which the log lacks, the ledger stops. */
  async showsConflict(): Promise<boolean> {
    const { guard, log } = this.#parts;
    const held = await this.#client.held(log.head.origin, guard.trust).catch(() => undefined);
    return held !== undefined && !(await guard.check(held, `the witness ${this.witness.name}`));
  }

  close(): void {
    this.#closed.abort();
  }

  async #ask(head: SignedHead): Promise<{ line: string; time: number } | Trouble> {
    const { log, peers } = this.#parts;
    for (let corrections = 0; corrections <= CORRECTIONS; corrections++) {
      const proof = (await log.prefixProver(this.#old, head.size)).consistency(this.#old);
      const answer = await this.#client.addCheckpoint({ old: this.#old, proof, note: head.note });
      if ("line" in answer) return answer;
      if ("status" in answer) {
        const { status, message, retryAfterMs } = answer;
        // Some witnesses say that two roots differ by a 409 with no size.
        if (status === 422 || status === 409)
          return this.#suspect(`it cannot fit our tree to its own: ${message}`);
        if (status === 429 || retryAfterMs > 0)
          return {
            state: "failing",
            message: `${message}; it is asked again when it allows, and --witness-interval can lower the rate`,
            retryAfterMs,
          };
        const advice = status === 403 || status === 404 ? "; its operator must add this log's key" : "";
        return { state: "failing", message: message + advice };
      }
      if (answer.size > log.head.size) await peers?.follow();
      if (answer.size > log.head.size)
        return this.#suspect(
          `it claims to hold a tree of ${answer.size} entries, which is more than this log has`,
        );
      // Anyone can hand a witness our newest checkpoint.
      if (answer.size > head.size)
        return { state: "failing", message: "it has a newer checkpoint of ours already" };
      this.#old = answer.size;
    }
    return { state: "failing", message: "it keeps changing the size that it says it holds" };
  }

  /** A witness's word is only an alarm. A checkpoint that it shows under our own signature can stop the ledger. */
  async #suspect(claim: string): Promise<Trouble> {
    const isProved = await this.showsConflict();
    const verdict = isProved
      ? "It has shown the checkpoint"
      : "It shows no checkpoint that proves this, so the ledger goes on; find out whether this folder was rolled back, or its key is in use elsewhere";
    return { state: "alarm", message: `${claim}. ${verdict}` };
  }

  /** Says each change once. Messages that differ only in their numbers are no change. */
  #enter(state: WitnessStatus["state"], message: string): void {
    this.#status.state = state;
    const gist = state + message.replace(/\d/g, "");
    if (gist === this.#lastSaid) return;
    this.#lastSaid = gist;
    const said = `the witness ${this.witness.name} ${message}`;
    if (state === "alarm") this.#parts.onNotice(`ALARM: ${said}`, "witness_alarm");
    else this.#parts.onNotice(said, state === "ok" ? "witness_ok" : "witness_trouble");
  }
}
