import { createRequire } from "node:module";
import { availableParallelism } from "node:os";
import type { MessagePort, Worker } from "node:worker_threads";
import type { Signed } from "./binding.js";

/** Starting the threads takes as long as this many signatures do, so they wait until that many have come. */
const WORTH_THREADS = 1000;
/** About as many as one thread can read receipts for. */
const MAX_THREADS = 4;
const JOB_SIZE = 256;

/** Each signature, message and key in turn. Cloning a view would copy the whole buffer under it. */
export interface Job {
  bytes: Uint8Array<ArrayBuffer>;
  lengths: number[];
}

interface Thread {
  worker: Worker;
  /** Answers are matched by their order, and Node itself may send messages on a worker's own port. */
  port: MessagePort;
  /** Oldest first. */
  waiting: { resolve: (verdicts: boolean[]) => void; reject: (error: Error) => void }[];
}

let asked = 0;
let threads: Set<Thread> | undefined;

export async function verifyOnThreads(all: readonly Signed[]): Promise<boolean[]> {
  if ((asked += all.length) < WORTH_THREADS) return [];
  const jobs = Array.from({ length: Math.ceil(all.length / JOB_SIZE) }, (_, i) =>
    send(all.slice(i * JOB_SIZE, (i + 1) * JOB_SIZE)),
  );
  return (await Promise.all(jobs)).flat();
}

async function send(all: readonly Signed[]): Promise<boolean[]> {
  const [thread] = [...(threads ??= start())].sort((a, b) => a.waiting.length - b.waiting.length);
  if (!thread) throw new Error("no thread is left");
  const parts = all.flat();
  const job: Job = {
    bytes: new Uint8Array(Buffer.concat(parts)),
    lengths: parts.map(({ length }) => length),
  };
  thread.port.postMessage(job, [job.bytes.buffer]);
  thread.worker.ref();
  return new Promise((resolve, reject) => thread.waiting.push({ resolve, reject }));
}

/** Idle threads keep no process alive. */
function start(): Set<Thread> {
  const started = new Set<Thread>();
  const require = createRequire(import.meta.url);
  const { MessageChannel, Worker } = process.getBuiltinModule("node:worker_threads");
  while (started.size < Math.min(availableParallelism(), MAX_THREADS)) {
    const { port1: port, port2 } = new MessageChannel();
    const worker = new Worker(require.resolve("#verify-worker"), {
      workerData: port2,
      transferList: [port2],
      // The host program's flags, such as --input-type, are not meant for this file.
      execArgv: [],
      // By default it reserves enough address space to end a process whose own is limited.
      resourceLimits: { codeRangeSizeMb: 16 },
    });
    const thread: Thread = { worker, port, waiting: [] };
    port.on("message", (verdicts: boolean[]) => {
      thread.waiting.shift()?.resolve(verdicts);
      if (thread.waiting.length === 0) worker.unref();
    });
    worker.on("error", () => undefined);
    worker.on("exit", () => {
      started.delete(thread);
      for (const { reject } of thread.waiting) reject(new Error("the thread ended"));
    });
    port.unref();
    worker.unref();
    started.add(thread);
  }
  return started;
}
