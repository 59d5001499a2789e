import { setImmediate as nextTurn } from "node:timers/promises";
import type { SignedHead } from "../checkpoint/checkpoint.js";
import { ED25519, noteKey } from "../checkpoint/note.js";
import { awaitedLater, CounterfoilError, present } from "../errors.js";
import type { Proof } from "../merkle/verify.js";
import { CheckPool, slicesOf } from "../pool/pool.js";
import type { Checked, Refused } from "../rules/check.js";
import type { Finding } from "../rules/rulebook.js";
import { ConflictGuard } from "./conflict-guard.js";
import { readFindings } from "./findings.js";
import { closeParts, Log, type LogParts } from "./log.js";
import { PolicyFile } from "./policy.js";
import { LedgerReads } from "./reads.js";
import { type Placed, Sequencer } from "./sequencer.js";
import type { WitnessTiming } from "./witness-link.js";
import { Witnessing } from "./witnessing.js";
import { Workload } from "./workload.js";

/** Proofs built before other requests get a turn. */
const PROOFS_PER_TURN = 256;

const WITNESS_TIMING: WitnessTiming = {
  interval: 250,
  refresh: 60_000,
  timeout: 10_000,
  slow: 2000,
  wait: 10_000,
};

export interface LedgerOptions {
  /** Threads that check signatures. The default is one for each core, up to eight. */
  threads?: number;
  /** Replaces some of the defaults. */
  witnessTiming?: Partial<WitnessTiming>;
  /** Told when a witness or the trust file changes its state, and of alarms. */
  onNotice?: (message: string) => void;
}

export interface LedgerParts extends LogParts {
  paths: Record<"trust" | "cosigned" | "conflict", string>;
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
  /** Witnessed only if the ledger has a quorum, and `head` meets it. */
  status: "logged" | "witnessed";
}

export class Ledger {
  readonly reads: LedgerReads;
  readonly #parts: LogParts;
  readonly #log: Log;
  readonly #pool: CheckPool;
  readonly #sequencer: Sequencer;
  readonly #witnessing: Witnessing;
  readonly #appends = new Workload();
  /** Apart from the appends, so that those who wait for a slow witness never crowd out those who do not. */
  readonly #waits = new Workload();
  #closing: Promise<void> | undefined;

  private constructor(
    parts: LogParts,
    log: Log,
    sequencer: Sequencer,
    witnessing: Witnessing,
    threads?: number,
  ) {
    this.reads = new LedgerReads(log, witnessing, parts.now);
    this.#parts = parts;
    this.#log = log;
    this.#pool = new CheckPool(log.registry.keys, threads);
    this.#sequencer = sequencer;
    this.#witnessing = witnessing;
  }

  /** Takes over the parts: they are closed with the ledger, or at once if it cannot open. */
  static async open(parts: LedgerParts, options: LedgerOptions = {}): Promise<Ledger> {
    const { paths, signer } = parts;
    const { threads, witnessTiming, onNotice = () => undefined } = options;
    try {
      const log = await Log.open(parts);
      const policy = new PolicyFile(paths.trust, onNotice);
      const sequencer = new Sequencer(log);
      const key = noteKey(log.head.origin, ED25519, signer.publicKey);
      const stop = (reason: CounterfoilError) => sequencer.stop(reason);
      const guard = await ConflictGuard.open({ log, key, path: paths.conflict, stop, onNotice });
      const timing = { ...WITNESS_TIMING, ...witnessTiming };
      const witnessing = await Witnessing.start({
        log,
        policy,
        guard,
        timing,
        path: paths.cosigned,
        onNotice,
      });
      return new Ledger(parts, log, sequencer, witnessing, threads);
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
    if (this.#appends.isFull)
      throw new CounterfoilError("overloaded", "the ledger's queue is full; try again shortly");
    const bytes = items.reduce((sum, item) => sum + item.length, 0);
    return this.#appends.run(items.length, bytes, async () => {
      const placed = await this.#place(items);
      this.#witnessing.grew();
      const { head } = this.#log;
      return { head, results: await this.#prove(placed, head), status: "logged" };
    });
  }

  /**
   * The same results under a checkpoint that meets the quorum. Undefined if none comes within the wait, or too
   * many are waiting already. `bytes` is the memory that the caller holds meanwhile.
   */
  async witnessed({ results }: Appended, bytes = 0): Promise<Appended | undefined> {
    if (this.#waits.isFull || this.#closing) return undefined;
    const size = results.reduce((most, each) => ("index" in each ? Math.max(most, each.index + 1) : most), 0);
    return this.#waits.run(results.length, bytes, async () => {
      const head = await this.#witnessing.covering(size);
      if (!head) return undefined;
      const status = this.#witnessing.hasQuorum ? "witnessed" : "logged";
      // A gap may have closed meanwhile.
      const placed = results.map((each) =>
        "error" in each ? each : { ...each, mayHaveFindings: each.findings.length > 0 },
      );
      return { head, results: await this.#prove(placed, head), status };
    });
  }

  /** Answers those who are waiting to be witnessed, now. */
  endWaits(): void {
    this.#witnessing.release();
  }

  /** Finishes the appends under way, then releases the threads and the store. */
  close(): Promise<void> {
    return (this.#closing ??= (async () => {
      await this.#appends.settled();
      await this.#witnessing.close();
      await this.#waits.settled();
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

  async #prove(placed: (Placed | Refused)[], head: SignedHead): Promise<Appended["results"]> {
    const { tree, reads } = this.#log;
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
    return results;
  }
}
