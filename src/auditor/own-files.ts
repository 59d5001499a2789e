import { CounterfoilError, type Failure, failureOf } from "../errors.js";
import type { Item } from "../receipt/split.js";
import type { Scratch, Table } from "../store/scratch.js";

/** One of the auditor's files, a chunk's worth of items at a time. */
export interface OwnFile {
  name: string;
  items: AsyncIterable<Item[]>;
}

export interface Origin {
  file: string;
  line: number;
}

export type Unread = Failure & Partial<Origin>;

/** Reads the files that a log is compared with. A bad line is noted, and the others proceed. */
export class OwnFiles {
  readonly unread: Table<Unread>;
  readonly #scratch: Scratch;
  #count = 0;

  constructor(scratch: Scratch) {
    this.unread = scratch.table("unread");
    this.#scratch = scratch;
  }

  /** `number` counts items across all files, so that lists keep their order. */
  async read(
    files: readonly OwnFile[],
    take: (bytes: Uint8Array, origin: Origin, number: number) => void,
  ): Promise<void> {
    for (const { name: file, items: chunks } of files) {
      const before = this.#count;
      try {
        for await (const items of chunks) {
          for (const { line, bytes } of items) {
            try {
              take(bytes, { file, line }, ++this.#count);
            } catch (error) {
              this.unread.set(this.#count, { file, line, ...failureOf(error) });
            }
          }
          await this.#scratch.flush();
        }
        if (this.#count === before) throw new CounterfoilError("usage", "the file is empty");
      } catch (error) {
        const { code, message } = failureOf(error);
        // Comparing with nothing would list the whole log as unaccounted for.
        if (this.#count === before) throw new CounterfoilError(code, `${file}: ${message}`);
        this.unread.set(++this.#count, { file, code, message });
      }
    }
    await this.#scratch.flush();
  }
}
