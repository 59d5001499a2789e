/** Each is a few of the largest requests. */
const MAX_ENTRIES = 50_000;
const MAX_BYTES = 64 << 20;

/** Work that was taken on and is not yet answered. */
export class Workload {
  readonly #jobs = new Set<Promise<unknown>>();
  #entries = 0;
  #bytes = 0;

  /** 1 when it is full. */
  get load(): number {
    return shareOf(this.#entries, this.#bytes);
  }

  /** Once it is full, there is as much room again for jobs of under half the mean size: a flood cannot keep them out. */
  hasRoomFor(entries: number, bytes: number): boolean {
    const { load } = this;
    return load < 1 || (load < 2 && shareOf(entries, bytes) < load / this.#jobs.size / 2);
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

function shareOf(entries: number, bytes: number): number {
  return Math.max(entries / MAX_ENTRIES, bytes / MAX_BYTES);
}
