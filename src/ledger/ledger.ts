import { setImmediate as nextTurn } from "node:timers/promises";
import type { SignedHead } from "../checkpoint/checkpoint.js";
import { awaitedLater, CounterfoilError, present } from "../errors.js";
import type { Proof } from "../merkle/verify.js";
import { CheckPool, slicesOf } from "../pool/pool.js";
import type { Checked, Refused } from "../rules/check.js";
import type { Finding } from "../rules/rulebook.js";
import { readFindings } from "./findings.js";
import { closeParts, Log, type LogParts } from "./log.js";
import { LedgerReads } from "./reads.js";
import { type Placed, Sequencer } from "./sequencer.js";

/** Work taken on and not yet answered. Each is a few of the largest requests. */
const MAX_PENDING = { entries: 50_000, bytes: 64 << 20 };
/** Proofs built before other requests get a turn. */
const PROOFS_PER_TURN = 256;

export interface LedgerOptions {
  /** Threads that check signatures. The default is one for each core, up to eight. */
  threads?: number;
}

export interface Logged extends Omit<Placed, "mayHaveFindings"> {
  /** Those that are open once the whole request is logged. */
  findings: Finding[];
  proof: Proof;
}

export interface Appended {
  /** The checkpoint that every proof in `results` leads to. */
  head: SignedHead;
  results: (Logged | Refused)[];
}

export class Ledger {
  readonly reads: LedgerReads;
  readonly #parts: LogParts;
  readonly #log: Log;
  readonly #pool: CheckPool;
  readonly #sequencer: Sequencer;
  readonly #appends = new Set<Promise<unknown>>();
  readonly #pending = { entries: 0, bytes: 0 };
  #closing: Promise<void> | undefined;

  private constructor(parts: LogParts, log: Log, threads: number | undefined) {
    this.reads = new LedgerReads(log, parts.now);
    this.#parts = parts;
    this.#log = log;
    this.#pool = new CheckPool(log.registry.keys, threads);
    this.#sequencer = new Sequencer(log);
  }

  /** Takes over the parts: they are closed with the ledger, or at once if it cannot open. */
  static async open(parts: LogParts, options: LedgerOptions = {}): Promise<Ledger> {
    try {
      return new Ledger(parts, await Log.open(parts), options.threads);
    } catch (error) {
      await closeParts(parts);
      throw error;
    }
  }

  /** Why appends fail, if they do. Reads go on. */
  get halt(): CounterfoilError | undefined {
    return this.#closing ? new CounterfoilError("halted", "the ledger is closed") : this.#sequencer.halt;
  }

  /**
   * Logs JSON texts in the order given, and answers each with a proof or its refusal.
   * If it throws, some of them may have been logged; sending them again is always safe.
   */
  async append(items: readonly Uint8Array[]): Promise<Appended> {
    if (this.halt) throw this.halt;
    const pending = this.#pending;
    if (pending.entries >= MAX_PENDING.entries || pending.bytes >= MAX_PENDING.bytes) {
      throw new CounterfoilError("overloaded", "the ledger's queue is full; try again shortly");
    }
    const bytes = items.reduce((sum, item) => sum + item.length, 0);
    const appending = this.#place(items).then((placed) => this.#prove(placed));
    this.#appends.add(appending);
    pending.entries += items.length;
    pending.bytes += bytes;
    try {
      return await appending;
    } finally {
      this.#appends.delete(appending);
      pending.entries -= items.length;
      pending.bytes -= bytes;
    }
  }

  /** Finishes the appends under way, then releases the threads and the store. */
  close(): Promise<void> {
    return (this.#closing ??= (async () => {
      await Promise.allSettled(this.#appends);
      await this.#pool.close();
      await closeParts(this.#parts);
    })());
  }

  /**
   * Slices are checked side by side but handed on in order. A request has only a few in the pool at once,
   * so the slices of other requests come between, and a large one spans many commits.
   */
  async #place(items: readonly Uint8Array[]): Promise<(Placed | Refused)[]> {
    const checking: Promise<void>[] = [];
    const placing: Promise<(Placed | Refused)[]>[] = [];
    // What follows a slice that failed must not be logged ahead of it.
    let hasFailed = false;
    const place = (checked: (Checked | Refused)[]) => {
      if (!hasFailed) placing.push(awaitedLater(this.#sequencer.place(checked)));
    };
    const fail = (error: unknown) => {
      hasFailed = true;
      throw error;
    };
    try {
      for (const slice of slicesOf(items)) {
        if (checking.length === this.#pool.capacity) await checking.shift();
        checking.push(awaitedLater(this.#pool.check(slice).then(place, fail)));
      }
      await Promise.all(checking);
      return (await Promise.all(placing)).flat();
    } catch (error) {
      await Promise.allSettled([...checking, ...placing]);
      throw error;
    }
  }

  async #prove(placed: (Placed | Refused)[]): Promise<Appended> {
    const { head, tree, reads } = this.#log;
    const results: Appended["results"] = [];
    for (let start = 0; start < placed.length; start += PROOFS_PER_TURN) {
      if (start > 0) await nextTurn();
      const part = placed.slice(start, start + PROOFS_PER_TURN);
      const logged = part.filter((each) => "index" in each);
      const indexes = (of: Placed[]) => of.map(({ index }) => index);
      const prover = await tree.prover(head.size, indexes(logged));
      const found = (
        await readFindings(reads, indexes(logged.filter((each) => each.mayHaveFindings)))
      ).reverse();
      for (const each of part) {
        if ("error" in each) {
          results.push(each);
        } else {
          const { index, hash, duplicate, mayHaveFindings } = each;
          const findings = mayHaveFindings ? present(found.pop()) : [];
          results.push({ index, hash, duplicate, findings, proof: prover.inclusion(index) });
        }
      }
    }
    return { head, results };
  }
}
