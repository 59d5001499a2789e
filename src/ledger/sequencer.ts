import { equalBytes } from "../crypto/bytes.js";
import { CounterfoilError, failureOf } from "../errors.js";
import { type Checked, type Refused, signerOf } from "../rules/check.js";
import type { Writable } from "../store/store.js";
import { Draft } from "./derived.js";
import type { Log } from "./log.js";
import type { Upkeep } from "./upkeep.js";

export interface Placed {
  index: number;
  hash: string;
  duplicate: boolean;
  /** False only if it is known to have no findings. */
  mayHaveFindings: boolean;
}

interface Waiting {
  items: readonly (Checked | Refused)[];
  resolve: (results: (Placed | Refused)[]) => void;
  reject: (error: unknown) => void;
}

/** Lends the store while nobody else can commit. Its reads do not queue behind readers. */
export type InTurn = <T>(work: (store: Writable) => Promise<T>) => Promise<T>;

/**
 * The one place where entries get their order. There is no timer: a commit takes whatever arrived during the
 * last one, so a lone receipt is quick and load batches itself.
 */
export class Sequencer {
  readonly #log: Log;
  readonly #upkeep: Upkeep;
  readonly #inTurn: InTurn;
  readonly #waiting: Waiting[] = [];
  #running = false;

  constructor(log: Log, upkeep: Upkeep, inTurn: InTurn) {
    this.#inTurn = inTurn;
    this.#log = log;
    this.#upkeep = upkeep;
  }

  /** Places the items after those of earlier calls. Resolves once the log's head covers them. */
  place(items: Waiting["items"]): Promise<(Placed | Refused)[]> {
    return new Promise((resolve, reject) => {
      this.#waiting.push({ items, resolve, reject });
      if (!this.#running) void this.#run();
    });
  }

  async #run(): Promise<void> {
    this.#running = true;
    while (this.#waiting.length > 0) {
      let group = this.#waiting.splice(0);
      try {
        if (this.#upkeep.halt) throw this.#upkeep.halt;
        const results = await this.#inTurn((store) => {
          // With whatever came while it waited for its turn.
          group = group.concat(this.#waiting.splice(0));
          return this.#commit(
            group.flatMap(({ items }) => items),
            store,
          );
        });
        let start = 0;
        for (const { items, resolve } of group) resolve(results.slice(start, (start += items.length)));
      } catch (cause) {
        this.#upkeep.writeFailed(cause);
        for (const { reject } of group) reject(this.#upkeep.halt);
      }
    }
    this.#running = false;
  }

  async #commit(items: Waiting["items"], store: Writable): Promise<(Placed | Refused)[]> {
    const checked = items.filter((item): item is Checked => !("error" in item));
    const draft = await Draft.begin(store, this.#log, checked);
    await this.#confirmResends(checked, draft);

    const placed = items.map((item): Placed | Refused => {
      if ("error" in item) return item;
      const { hash } = item;
      // Before admission: a resend gets its proof even after its key was revoked.
      const first = draft.indexOf(hash);
      if (first !== undefined) return { index: first, hash, duplicate: true, mayHaveFindings: true };
      try {
        const index = draft.add(item, signerOf(item, this.#log.registry.keys));
        return { index, hash, duplicate: false, mayHaveFindings: draft.ruled.has(index) };
      } catch (error) {
        return { error: failureOf(error) };
      }
    });
    if (this.#upkeep.halt) throw this.#upkeep.halt;
    if (draft.leaves.length > 0) await this.#log.append(draft, store);
    return placed;
  }

  /** The hash index only suggests a place; the tree says whether the very same bytes are there. */
  async #confirmResends(checked: Checked[], draft: Draft): Promise<void> {
    for (const { hash, leafHash } of checked) {
      const index = draft.indexOf(hash);
      if (index === undefined) continue;
      if (!(index < draft.first && equalBytes(await this.#log.tree.leaf(index), leafHash)))
        throw new CounterfoilError("damaged", `the hash index is wrong about ${hash}`);
    }
  }
}
