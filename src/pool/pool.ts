import { createRequire } from "node:module";
import { availableParallelism } from "node:os";
import { MessageChannel, type MessagePort, Worker } from "node:worker_threads";
import { CounterfoilError, messageOf, present } from "../errors.js";
import type { KeyTable } from "../rules/keys.js";
import type { Checked, Refused } from "../rules/check.js";
import { packJob, type Results, unpackResults } from "./messages.js";

/** A slice is a few milliseconds of work, which bounds how far one request can get ahead of the next. */
const SLICE_ENTRIES = 50;
const SLICE_BYTES = 128 << 10;
const SLICES_PER_BUSY_JOB = 4;
const SLICES_AT_ONCE = 16;
/** One running and one at hand, so a thread never waits for the main one. */
const JOBS_PER_THREAD = 2;
/** The pool is crowded once this many times its capacity waits. */
const CROWDED = 12;
/** About as many as one main thread can serve. */
const MAX_THREADS = 8;

interface Slice {
  items: readonly Uint8Array[];
  resolve: (results: (Checked | Refused)[]) => void;
  reject: (error: unknown) => void;
}

interface Sent {
  slices: Slice[];
  outcome?: (Checked | Refused)[] | CounterfoilError;
}

interface Thread {
  worker: Worker;
  /** Answers are matched by their order, and Node itself may send messages on a worker's own port. */
  port: MessagePort;
  /** Unanswered, oldest first. */
  jobs: Sent[];
  keysSent: number;
}

export function slicesOf(items: readonly Uint8Array[]): Uint8Array[][] {
  const slices: Uint8Array[][] = [];
  let bytes = 0;
  for (const item of items) {
    const last = slices.at(-1);
    if (last && last.length < SLICE_ENTRIES && bytes < SLICE_BYTES) {
      last.push(item);
      bytes += item.length;
    } else {
      slices.push([item]);
      bytes = item.length;
    }
  }
  return slices;
}

/**
 * Parses, hashes and verifies entries on worker threads. Calls settle in the order they were made: if threads could
 * overtake each other, so would a chain's receipts, and each would open a gap for the next commit to close.
 */
export class CheckPool {
  /** How many slices keep every thread busy. */
  readonly #capacity: number;
  readonly #keys: KeyTable;
  /** A thread that died leaves a hole, which the next job fills. */
  readonly #threads: (Thread | undefined)[];
  readonly #waiting: Slice[] = [];
  readonly #unsettled: Sent[] = [];
  #isClosed = false;

  constructor(keys: KeyTable, threads = Math.min(availableParallelism(), MAX_THREADS)) {
    if (!Number.isInteger(threads) || threads < 1)
      throw new CounterfoilError("usage", "threads must be 1 or more");
    this.#capacity = threads * JOBS_PER_THREAD;
    this.#keys = keys;
    this.#threads = Array.from({ length: threads }, (_, slot) => this.#start(slot));
  }

  /** How many slices a caller should have here at once: one, when so many wait that a newcomer would wait long. */
  get share(): number {
    return this.#waiting.length > CROWDED * this.#capacity ? 1 : this.#capacity;
  }

  check(items: readonly Uint8Array[]): Promise<(Checked | Refused)[]> {
    return new Promise((resolve, reject) => {
      const waiting = this.#waiting.push({ items, resolve, reject });
      // After this turn of the event loop, which may bring more. In a long turn, the threads start before it ends.
      if (waiting === 1) setImmediate(() => this.#dispatch());
      else if (waiting % SLICES_AT_ONCE === 0) this.#dispatch();
    });
  }

  /** Any number at once, for a caller that has the pool to itself. */
  async checkAll(items: readonly Uint8Array[]): Promise<(Checked | Refused)[]> {
    return (await Promise.all(slicesOf(items).map((slice) => this.check(slice)))).flat();
  }

  /** Work that comes later is never answered: it would start new threads, which keep the process alive. */
  async close(): Promise<void> {
    this.#isClosed = true;
    await Promise.all(this.#threads.map(async (thread) => thread?.worker.terminate()));
  }

  #dispatch(): void {
    while (this.#waiting.length > 0 && !this.#isClosed) {
      const loads = this.#threads.map((thread) => thread?.jobs.length ?? 0);
      const least = Math.min(...loads);
      if (least >= JOBS_PER_THREAD) return;
      const slot = loads.indexOf(least);
      const thread = (this.#threads[slot] ??= this.#start(slot));

      const slices = this.#takeJob();
      const job = packJob(
        slices.flatMap((slice) => slice.items),
        this.#keys.ids.slice(thread.keysSent),
      );
      thread.keysSent = this.#keys.ids.length;
      const sent = { slices };
      thread.jobs.push(sent);
      this.#unsettled.push(sent);
      thread.port.postMessage(job, [job.bytes.buffer]);
    }
  }

  /**
   * Small slices travel together, since a message costs more than parsing an entry. Behind a long queue, full ones
   * do too, which makes for larger commits; behind a short one they are spread over the threads.
   */
  #takeJob(): Slice[] {
    const slices = this.#waiting.length > this.#capacity ? SLICES_PER_BUSY_JOB : 1;
    let entries = 0;
    let bytes = 0;
    const overflow = this.#waiting.findIndex(({ items }, i) => {
      entries += items.length;
      for (const item of items) bytes += item.length;
      return i > 0 && (entries > slices * SLICE_ENTRIES || bytes > slices * SLICE_BYTES);
    });
    return this.#waiting.splice(0, overflow < 0 ? Infinity : overflow);
  }

  #settle(): void {
    for (let outcome; (outcome = this.#unsettled[0]?.outcome);) {
      for (const { items, resolve, reject } of present(this.#unsettled.shift()).slices) {
        if (Array.isArray(outcome)) resolve(outcome.splice(0, items.length));
        else reject(outcome);
      }
    }
  }

  #start(slot: number): Thread {
    const { port1: port, port2 } = new MessageChannel();
    const worker = new Worker(createRequire(import.meta.url).resolve("#check-worker"), {
      workerData: port2,
      transferList: [port2],
      // The host program's flags, such as --input-type, are not meant for this file.
      execArgv: [],
    });
    const thread: Thread = { worker, port, jobs: [], keysSent: 0 };
    let cause: unknown = "it was stopped";

    port.on("message", (message: Results) => {
      const sent = present(thread.jobs.shift());
      this.#dispatch();
      sent.outcome = unpackResults(message);
      this.#settle();
    });
    worker.on("error", (error) => (cause = error));
    worker.on("exit", () => {
      port.removeAllListeners().close();
      this.#threads[slot] = undefined;
      const error = new CounterfoilError(
        "internal",
        `a checking thread died, and is replaced: ${messageOf(cause)}`,
        {
          cause,
        },
      );
      for (const sent of thread.jobs) sent.outcome = error;
      this.#settle();
      this.#dispatch();
    });
    return thread;
  }
}
