import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import type { SignedHead } from "../checkpoint/checkpoint.js";
import { CounterfoilError } from "../errors.js";
import type { Board, Sharing, Writable } from "../store/store.js";
import type { Log } from "./log.js";
import type { Upkeep } from "./upkeep.js";

/** How often an idle node looks at the store. */
const POLL_MS = 100;
/**
 * How long a confirmation also stands for "this server is still the primary". Nobody signs this soon after a failover,
 * so a node that is left with the old primary falls silent before its answers could be stale.
 */
const CONFIRMED_MS = 1000;
const LEASE_MS = 3000;
/** A node that cannot reach a quorum lets another try, after trying for this long itself. */
const TRY_MS = 5000;

/** What it needs of the node's dealings with witnesses. */
interface Witnessing {
  readonly statuses: readonly unknown[];
  readonly isStuck: boolean;
  adopt(board: Board): Promise<void>;
  grew(): void;
}

/**
 * Keeps one node's log in step with the others on a shared store. A commit builds on the newest head, and an answer
 * covers all that any node had shown before it was asked for.
 */
export class Peers {
  readonly #shared: Sharing;
  readonly #log: Log;
  readonly #upkeep: Upkeep;
  readonly #oneAtATime = pLimit(1);
  readonly #closed = new AbortController();
  #witnessing: Witnessing | undefined;
  #polling: Promise<void> | undefined;
  #following: Promise<Board> | undefined;
  #confirmedAt = -Infinity;
  #leasedAt = -Infinity;
  /** Memory may be ahead of the store. */
  #needsReopening = false;

  constructor(shared: Sharing, log: Log, upkeep: Upkeep) {
    this.#shared = shared;
    this.#log = log;
    this.#upkeep = upkeep;
  }

  /** One node at a time deals with the witnesses, or each would overtake the others' rounds. */
  get isPushing(): boolean {
    return performance.now() - this.#leasedAt < LEASE_MS && !this.#upkeep.halt;
  }

  /** Takes the lease if it is free, or renews it. */
  async lease(): Promise<void> {
    const now = performance.now();
    if (await this.#shared.lease(LEASE_MS, this.#witnessing?.statuses ?? [])) this.#leasedAt = now;
  }

  start(witnessing: Witnessing): void {
    this.#witnessing = witnessing;
    this.#polling = this.#poll(witnessing);
  }

  /** `work` sees the newest head in memory. When this resolves, the log's head is at least that. */
  inTurn<T>(work: (turn: Writable) => Promise<T>): Promise<T> {
    return this.#shared.inTurn((turn) =>
      this.#alone(async () => {
        const head = await this.#log.catchUp();
        const result = await work(turn);
        // A commit of our own has confirmed all before it. Replies to resends and refusals need that too.
        if (this.#log.head.size <= head.size) await this.#show(head);
        return result;
      }),
    );
  }

  /** Those who call while it is under way share the next one. */
  follow(): Promise<Board> {
    return (this.#following ??= this.#oneAtATime(() => {
      this.#following = undefined;
      return this.#guarded(async () => this.#show(await this.#log.catchUp()));
    }));
  }

  /** `follow`, and the cosignatures too. It throws only why the ledger is halted. */
  async refresh(): Promise<void> {
    try {
      if (this.#upkeep.halt) throw this.#upkeep.halt;
      const board = await this.follow();
      await this.#witnessing?.adopt(board);
    } catch (cause) {
      this.#upkeep.writeFailed(cause);
      throw this.#upkeep.halt ?? cause;
    }
  }

  reopen(): Promise<void> {
    return this.#oneAtATime(async () => {
      await this.#log.reopen();
      this.#needsReopening = false;
    });
  }

  async close(): Promise<void> {
    this.#closed.abort();
    await this.#polling;
    await this.#resign().catch(() => undefined);
  }

  /** So that another need not wait for the lease to end. */
  async #resign(): Promise<void> {
    if (!this.isPushing) return;
    this.#leasedAt = -Infinity;
    await this.#shared.lease(0, this.#witnessing?.statuses);
  }

  async #show(head: SignedHead): Promise<Board> {
    const [now, isNew] = [performance.now(), head !== this.#log.head];
    const confirm = isNew || now - this.#confirmedAt > CONFIRMED_MS;
    const board = await this.#shared.look({ confirm });
    if (confirm) this.#confirmedAt = now;
    if (isNew) await this.#log.show(head);
    return board;
  }

  #alone<T>(work: () => Promise<T>): Promise<T> {
    return this.#oneAtATime(() => this.#guarded(work));
  }

  async #guarded<T>(work: () => Promise<T>): Promise<T> {
    if (this.#needsReopening) throw new CounterfoilError("halted", "the store must be reopened");
    this.#needsReopening = true;
    const result = await work();
    this.#needsReopening = false;
    return result;
  }

  async #poll(witnessing: Witnessing): Promise<void> {
    const { signal } = this.#closed;
    for (let askAt = 0, pushingSince = performance.now(); !signal.aborted;) {
      try {
        await this.refresh();
        const now = performance.now();
        if (!this.isPushing) pushingSince = now;
        if (now - pushingSince > TRY_MS && witnessing.isStuck) {
          askAt = now + LEASE_MS / 2;
          await this.#resign();
        } else if (now >= askAt && witnessing.statuses.length > 0) {
          askAt = now + LEASE_MS / 4;
          await this.lease();
        }
        witnessing.grew();
      } catch {
        // The next refresh meets the same failure, if it lasts, and the upkeep then deals with it.
      }
      await sleep(POLL_MS, undefined, { signal }).catch(() => undefined);
    }
  }
}
