/** Each is a few of the largest requests. */
const MAX_ENTRIES = 50_000;
const MAX_BYTES = 64 << 20;

/** Work that was taken on and is not yet answered. */
export class Workload {
  readonly #jobs = new Set<Promise<unknown>>();
  #entries = 0;
  #bytes = 0;

  get isFull(): boolean {
    return this.#entries >= MAX_ENTRIES || this.#bytes >= MAX_BYTES;
  }

  async run<T>(entries: number, bytes: number, work: () => Promise<T>): Promise<T> {
    const job = work();
    this.#jobs.add(job);
    this.#entries += entries;
    this.#bytes += bytes;
    try {
      return await job;
    } finally {
      this.#jobs.delete(job);
      this.#entries -= entries;
      this.#bytes -= bytes;
    }
  }

  async settled(): Promise<void> {
    await Promise.allSettled(this.#jobs);
  }
}
