import { setImmediate as nextTurn } from "node:timers/promises";
import type { SignedHead } from "../checkpoint/checkpoint.js";
import { ED25519, noteKey } from "../checkpoint/note.js";
import { awaitedLater, CounterfoilError, present } from "../errors.js";
import { trySigning } from "../keyfile/outside.js";
import type { Proof } from "../merkle/verify.js";
import { CheckPool, slicesOf } from "../pool/pool.js";
import { LARGE_ENTRY_BYTES } from "../receipt/entry.js";
import type { Checked, Refused } from "../rules/check.js";
import type { Finding } from "../rules/rulebook.js";
import { ConflictGuard } from "./conflict-guard.js";
import { cosignedCache } from "./cosigned.js";
import { readFindings } from "./findings.js";
import { Log, type LogParts } from "./log.js";
import type { OnNotice } from "./notices.js";
import { Peers } from "./peers.js";
import { PolicyFile } from "./policy.js";
import { LedgerReads } from "./reads.js";
import { type Placed, Sequencer } from "./sequencer.js";
import { Upkeep, type UpkeepTiming } from "./upkeep.js";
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

const UPKEEP_TIMING: UpkeepTiming = { reopen: 1000, scrub: 30_000 };
/** A node must be back soon after its database, to object in time if that has lost anything. */
const SHARED_REOPEN_MS = 50;

export interface LedgerOptions {
  /** Threads that check signatures. The default is one for each core, up to eight. */
  threads?: number;
  /** Replaces some of the defaults. */
  witnessTiming?: Partial<WitnessTiming>;
  upkeepTiming?: Partial<UpkeepTiming>;
  /** Told when a witness, the trust file or the store changes its state. */
  onNotice?: OnNotice;
}

export interface LedgerParts extends LogParts {
  paths: Record<"trust" | "cosigned" | "conflict" | "damage", string>;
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

/** Sees a request's results a slice at a time. If it throws, the rest of the request is given up. */
export type Watch = (results: readonly (Placed | Refused)[], texts: readonly Uint8Array[]) => void;

export interface Health {
  /** How full the queue of appends is; it refuses large requests at 1, and all at 2. */
  load: number;
  isDamaged: boolean;
  writeFailures: number;
  /** When the scrub had last checked everything, in Unix seconds. 0 before that. */
  scrubbedAt: number;
}

interface Opened {
  log: Log;
  upkeep: Upkeep;
  peers: Peers | undefined;
  witnessing: Witnessing;
}

export class Ledger {
  readonly reads: LedgerReads;
  readonly #parts: LogParts;
  readonly #log: Log;
  readonly #upkeep: Upkeep;
  readonly #peers: Peers | undefined;
  readonly #sequencer: Sequencer;
  readonly #witnessing: Witnessing;
  readonly #appends = new Workload();
  /** Apart from the appends, so that those who wait for a slow witness never crowd out those who do not. */
  readonly #waits = new Workload();
  #pool: CheckPool;
  /** For requests with a large entry, as any with a post-quantum signature is, so that no other waits behind them. */
  #slowPool: CheckPool | undefined;
  readonly #threads: number | undefined;
  #closing: Promise<void> | undefined;

  private constructor(parts: LogParts, { log, upkeep, peers, witnessing }: Opened, threads?: number) {
    this.reads = new LedgerReads(log, witnessing, peers, parts.now);
    this.#peers = peers;
    this.#parts = parts;
    this.#log = log;
    this.#upkeep = upkeep;
    this.#pool = new CheckPool(log.registry.keys, threads);
    this.#threads = threads;
    this.#sequencer = new Sequencer(log, upkeep, (work) => peers?.inTurn(work) ?? work(parts.store));
    this.#witnessing = witnessing;
    upkeep.start(async () => {
      await this.#appends.settled();
      await trySigning(parts.signer);
      await (peers ?? log).reopen();
      // The threads may know keys that the failed commit added.
      await this.#closePools();
      this.#pool = new CheckPool(log.registry.keys, threads);
      await witnessing.consult();
      witnessing.grew();
    });
    peers?.start(witnessing);
  }

  /** Takes over the store: it is closed with the ledger, or at once if that cannot open. */
  static async open(parts: LedgerParts, options: LedgerOptions = {}): Promise<Ledger> {
    const { paths, signer, store } = parts;
    const { shared } = store;
    const { threads, witnessTiming, upkeepTiming, onNotice = () => undefined } = options;
    try {
      const { isWhole } = await parts.record.read();
      const log = await Log.open(parts);
      if (!isWhole)
        onNotice("one of the two slots of last-checkpoint was spoiled, and is written anew", "slot_spoiled");
      const caveat = await shared?.caveat();
      if (caveat !== undefined) onNotice(caveat, "failover_unready");
      const policy = new PolicyFile(paths.trust, onNotice);
      const upkeep = new Upkeep({
        log,
        store,
        path: paths.damage,
        timing: { ...UPKEEP_TIMING, ...(shared && { reopen: SHARED_REOPEN_MS }), ...upkeepTiming },
        onNotice,
      });
      const key = noteKey(log.head.origin, ED25519, signer.publicKey);
      const peers = shared && new Peers(shared, log, upkeep);
      const stop = (reason: string) => upkeep.stopForConflict(reason);
      const guard = await ConflictGuard.open({ log, peers, key, path: paths.conflict, stop, onNotice });
      const timing = { ...WITNESS_TIMING, ...witnessTiming };
      const cache = cosignedCache(paths.cosigned, shared);
      await peers?.lease();
      const witnessing = await Witnessing.start({ log, peers, policy, guard, timing, cache, onNotice });
      return new Ledger(parts, { log, upkeep, peers, witnessing }, threads);
    } catch (error) {
      await store.close();
      throw error;
    }
  }

  /** Why appends fail, if they do. Reads go on. */
  get halt(): CounterfoilError | undefined {
    return this.#closing ? new CounterfoilError("halted", "the ledger is closed") : this.#upkeep.halt;
  }

  get health(): Health {
    const { failures: writeFailures, scrubbedAt } = this.#upkeep;
    return { load: this.#appends.load, isDamaged: this.#log.isDamaged, writeFailures, scrubbedAt };
  }

  /** Give it what a read threw. If that is damage, the ledger stops now, and not when its scrub gets there. */
  distrust(error: unknown): void {
    this.#upkeep.distrust(error);
  }

  /** Throws as `append` would for a request of this size. */
  requireRoom(entries: number, bytes: number): void {
    if (this.halt) throw this.halt;
    if (!this.#appends.hasRoomFor(entries, bytes))
      throw new CounterfoilError("overloaded", "the ledger's queue is full; try again shortly");
  }

  /**
   * Logs JSON texts in the order given, and answers each with a proof or its refusal.
   * If it throws, some of them may have been logged; sending them again is always safe.
   */
  async append(items: readonly Uint8Array[], watch?: Watch): Promise<Appended> {
    const bytes = items.reduce((sum, item) => sum + item.length, 0);
    this.requireRoom(items.length, bytes);
    return this.#appends.run(items.length, bytes, async () => {
      const placed = await this.#place(items, watch).finally(() => this.#witnessing.grew());
      const { head } = this.#log;
      return { head, results: await this.#prove(placed, head), status: "logged" };
    });
  }

  /**
   * The same results under a checkpoint that meets the quorum. Undefined if none comes within the wait, or too
   * many are waiting already. `bytes` is the memory that the caller holds meanwhile.
   */
  async witnessed({ results }: Appended, bytes = 0): Promise<Appended | undefined> {
    if (!this.#waits.hasRoomFor(results.length, bytes) || this.#closing) return undefined;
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
      await this.#peers?.close();
      await this.#upkeep.close();
      await this.#witnessing.close();
      await this.#waits.settled();
      await this.#closePools();
      await this.#parts.store.close();
    })());
  }

  async #closePools(): Promise<void> {
    await Promise.all([this.#pool.close(), this.#slowPool?.close()]);
    this.#slowPool = undefined;
  }

  /**
   * Slices are checked side by side but handed on in order. A request has only a few in the pool at once,
   * so the slices of other requests come between, and a large one spans many commits.
   */
  async #place(items: readonly Uint8Array[], watch?: Watch): Promise<(Placed | Refused)[]> {
    const pool = items.some(({ length }) => length > LARGE_ENTRY_BYTES)
      ? (this.#slowPool ??= new CheckPool(this.#log.registry.keys, this.#threads))
      : this.#pool;
    const checking: Promise<void>[] = [];
    const placing: Promise<(Placed | Refused)[]>[] = [];
    // What follows a slice that failed must not be logged ahead of it.
    const failed: unknown[] = [];
    const fail = (error: unknown) => {
      failed.push(error);
      throw error;
    };
    const place = (slice: Uint8Array[]) => (checked: (Checked | Refused)[]) => {
      if (failed.length > 0) throw failed[0];
      const watched = (results: (Placed | Refused)[]) => (watch?.(results, slice), results);
      placing.push(awaitedLater(this.#sequencer.place(checked).then(watched).catch(fail)));
    };
    try {
      for (const slice of slicesOf(items)) {
        while (checking.length >= pool.share) await checking.shift();
        checking.push(awaitedLater(pool.check(slice).then(place(slice), fail)));
      }
      await Promise.all(checking);
      return (await Promise.all(placing)).flat();
    } catch (error) {
      await Promise.allSettled([...checking, ...placing]);
      throw error;
    }
  }

  async #prove(placed: (Placed | Refused)[], head: SignedHead): Promise<Appended["results"]> {
    const { tree, indexes: stored } = this.#log;
    const results: Appended["results"] = [];
    for (let start = 0; start < placed.length; start += PROOFS_PER_TURN) {
      if (start > 0) await nextTurn();
      const part = placed.slice(start, start + PROOFS_PER_TURN);
      const logged = part.filter((each) => "index" in each);
      const indexes = (of: Placed[]) => of.map(({ index }) => index);
      const prover = await tree.prover(head.size, indexes(logged));
      const found = (
        await readFindings(stored, indexes(logged.filter((each) => each.mayHaveFindings)))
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
