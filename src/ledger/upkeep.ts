import { setTimeout as sleep } from "node:timers/promises";
import { codeOf, CounterfoilError, messageOf, present } from "../errors.js";
import { createFile } from "../keyfile/files.js";
import type { Stop, Store } from "../store/store.js";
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
  /** Unless the store is shared, damage is noted here, since compaction can give it good checksums before the next start. */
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
  readonly #noting: Promise<void>[] = [];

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

  /** This node signs nothing after this returns, and any others soon after. */
  stopForConflict(cause: string): void {
    this.#stopped ??= new CounterfoilError("halted", `the ledger has stopped signing: ${cause}`);
    this.#noting.push(this.#stopOthers({ kind: "conflict", reason: cause }));
  }

  /** The tree and the registry may now be ahead of the store, and nothing may be signed on top of them. */
  writeFailed(cause: unknown): void {
    if (this.distrust(cause) || this.halt) return;
    this.failures++;
    const isKey = cause instanceof CounterfoilError && cause.code === "signer_failed";
    const state = `the ledger has stopped writing until ${isKey ? "its key signs again" : "its store is reopened"}`;
    const message = `${state}, after this failure: ${messageOf(cause)}`;
    // Anyone is told of a halt, and the words of a KMS or a database may name accounts and secrets.
    const isPrivate = isKey || this.#parts.store.shared !== undefined;
    this.#paused = new CounterfoilError("halted", isPrivate ? state : message, { cause });
    this.#parts.onNotice(message, "write_failed");
    this.#recovering = this.#recover();
  }

  /**
   * Whether the error is damage. Damage anywhere may have hidden rows of an index, and an entry that seems new
   * could then be logged twice. So appends stop, and so do the reads that rest on an index.
   */
  distrust(error: unknown): boolean {
    if (!(error instanceof CounterfoilError && error.code === "damaged")) return false;
    const { log, store, path, onNotice } = this.#parts;
    if (log.isDamaged) return true;
    log.isDamaged = true;
    this.#stopped ??= new CounterfoilError(
      "halted",
      "the ledger has stopped writing, since its data is damaged",
    );
    onNotice(
      `the ledger has stopped writing: ${error.message}. Stop it, and run "counterfoil fsck"`,
      "damaged",
    );
    this.#noting.push(
      store.shared
        ? this.#stopOthers({ kind: "damaged", reason: `a node found that ${error.message}` })
        : createFile(path, `${error.message}\n`).catch((cause: unknown) => {
            onNotice(
              `cannot write ${path}, so a restart will not remember this: ${messageOf(cause)}`,
              "damaged",
            );
          }),
    );
    return true;
  }

  async close(): Promise<void> {
    this.#closed.abort();
    await Promise.all([this.#recovering, ...this.#scrubs.map(({ ended }) => ended)]);
    await Promise.all(this.#noting);
  }

  /** It never reopens: what it found says nothing of a server that has replaced this one. */
  async #stopOthers(stop: Stop & { kind: "conflict" | "damaged" }): Promise<void> {
    const { store, onNotice } = this.#parts;
    const { signal } = this.#closed;
    for (let attempt = 0; attempt === 0 || !signal.aborted; attempt++) {
      try {
        return await store.shared?.stop(stop);
      } catch (error) {
        if (attempt === 0) onNotice(`cannot stop the other nodes yet: ${messageOf(error)}`, stop.kind);
        await sleep(1000, undefined, { signal }).catch(() => undefined);
      }
    }
  }

  async #recover(): Promise<void> {
    const { timing, onNotice } = this.#parts;
    const { signal } = this.#closed;
    let said = { code: "", at: 0 };
    for (let pause = timing.reopen; ; pause = Math.min(2 * pause, 10 * timing.reopen)) {
      await sleep(pause, undefined, { signal }).catch(() => undefined);
      if (signal.aborted || this.#stopped) return;
      try {
        await present(this.#reopen)();
        this.#paused = undefined;
        if (this.halt) return;
        onNotice("the store is reopened and checked, and the ledger takes entries again", "reopened");
        return;
      } catch (error) {
        // Once a minute, or when it is of another kind: a database that was down may now be refused.
        const code = codeOf(error) ?? "internal";
        if (this.distrust(error) || (code === said.code && performance.now() - said.at < 60_000)) continue;
        said = { code, at: performance.now() };
        onNotice(`cannot reopen the store yet: ${messageOf(error)}`, "reopen_failed");
      }
    }
  }
}
