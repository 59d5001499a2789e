import { setTimeout as sleep } from "node:timers/promises";
import { CounterfoilError, messageOf, present } from "../errors.js";
import { createFile } from "../keyfile/files.js";
import type { Store } from "../store/store.js";
import type { Log } from "./log.js";
import type { OnNotice } from "./notices.js";
import { Scrub, walkEntries } from "./scrub.js";

/** In milliseconds. */
export interface UpkeepTiming {
  /** From a failed write to the first try at reopening. It doubles, up to ten times as much. */
  reopen: number;
  /** Between the scrub's passes. */
  scrub: number;
}

interface UpkeepParts {
  log: Log;
  store: Store;
  /** Damage is noted here, since compaction can give it good checksums before the next start. */
  path: string;
  timing: UpkeepTiming;
  onNotice: OnNotice;
}

/** Says whether a ledger may write. It scrubs the store for damage, and reopens it after a failed write. */
export class Upkeep {
  /** Writes that failed. */
  failures = 0;
  readonly #parts: UpkeepParts;
  readonly #closed = new AbortController();
  #scrubs: Scrub[] = [];
  #reopen: (() => Promise<void>) | undefined;
  /** Until the process ends. */
  #stopped: CounterfoilError | undefined;
  /** Until the store is reopened. */
  #paused: CounterfoilError | undefined;
  #recovering: Promise<void> | undefined;
  #noting: Promise<void> | undefined;

  constructor(parts: UpkeepParts) {
    this.#parts = parts;
  }

  get halt(): CounterfoilError | undefined {
    return this.#stopped ?? this.#paused;
  }

  /** When everything had last been checked, in Unix seconds. 0 before that. */
  get scrubbedAt(): number {
    return Math.min(...this.#scrubs.map(({ passedAt }) => passedAt));
  }

  /** `reopen` rejects unless the store has been reopened and checked. */
  start(reopen: () => Promise<void>): void {
    this.#reopen = reopen;
    const { log, store, timing, onNotice } = this.#parts;
    const onError = (error: unknown) => {
      if (!this.distrust(error) && !this.halt)
        onNotice(`the scrub failed: ${messageOf(error)}`, "scrub_failed");
    };
    const parts = { pauseMs: timing.scrub, signal: this.#closed.signal, onError };
    this.#scrubs = [new Scrub(() => store.scrub(), parts), new Scrub(() => walkEntries(log), parts)];
  }

  /** Nothing is signed after this returns. */
  stop(reason: CounterfoilError): void {
    this.#stopped ??= reason;
  }

  /** The tree and the registry may now be ahead of the store, and nothing may be signed on top of them. */
  writeFailed(cause: unknown): void {
    if (this.distrust(cause) || this.halt) return;
    this.failures++;
    const isKey = cause instanceof CounterfoilError && cause.code === "signer_failed";
    const state = `the ledger has stopped writing until ${isKey ? "its key signs again" : "its store is reopened"}`;
    const message = `${state}, after this failure: ${messageOf(cause)}`;
    // Anyone is told of a halt, and a KMS's own words may name accounts and secrets.
    this.#paused = new CounterfoilError("halted", isKey ? state : message, { cause });
    this.#parts.onNotice(message, "write_failed");
    this.#recovering = this.#recover();
  }

  /**
   * Whether the error is damage. Damage anywhere may have hidden rows of an index, and an entry that seems new
   * could then be logged twice. So appends stop, and so do the reads that rest on an index.
   */
  distrust(error: unknown): boolean {
    if (!(error instanceof CounterfoilError && error.code === "damaged")) return false;
    const { log, path, onNotice } = this.#parts;
    if (log.isDamaged) return true;
    log.isDamaged = true;
    this.stop(new CounterfoilError("halted", "the ledger has stopped writing, since its data is damaged"));
    onNotice(
      `the ledger has stopped writing: ${error.message}. Stop it, and run "counterfoil fsck"`,
      "damaged",
    );
    this.#noting = createFile(path, `${error.message}\n`).catch((cause: unknown) => {
      onNotice(`cannot write ${path}, so a restart will not remember this: ${messageOf(cause)}`, "damaged");
    });
    return true;
  }

  async close(): Promise<void> {
    this.#closed.abort();
    await Promise.all([this.#recovering, ...this.#scrubs.map(({ ended }) => ended)]);
    await this.#noting;
  }

  async #recover(): Promise<void> {
    const { timing, onNotice } = this.#parts;
    const { signal } = this.#closed;
    for (let pause = timing.reopen, saidAt = -Infinity; ; pause = Math.min(2 * pause, 10 * timing.reopen)) {
      await sleep(pause, undefined, { signal }).catch(() => undefined);
      if (signal.aborted || this.#stopped) return;
      try {
        await present(this.#reopen)();
        this.#paused = undefined;
        onNotice("the store is reopened and checked, and the ledger takes entries again", "reopened");
        return;
      } catch (error) {
        if (this.distrust(error) || performance.now() - saidAt < 60_000) continue;
        saidAt = performance.now();
        onNotice(`cannot reopen the store yet: ${messageOf(error)}`, "reopen_failed");
      }
    }
  }
}
