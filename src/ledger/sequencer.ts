import { equalBytes } from "../crypto/bytes.js";
import { CounterfoilError, failureOf, messageOf, present } from "../errors.js";
import { readEntry } from "../receipt/entry.js";
import { parseJson } from "../receipt/json.js";
import { checkSignature, type Registry } from "../rules/registry.js";
import type { Checked, Refused } from "./check.js";
import type { Indexed } from "./derived.js";
import type { Log } from "./log.js";

export interface Placed {
  index: number;
  hash: string;
  duplicate: boolean;
}

interface Waiting {
  items: readonly (Checked | Refused)[];
  resolve: (results: (Placed | Refused)[]) => void;
  reject: (error: unknown) => void;
}

/**
 * The one place where entries get their order. There is no timer: a commit takes whatever arrived during the
 * last one, so a lone receipt is quick and load batches itself.
 */
export class Sequencer {
  readonly #log: Log;
  readonly #registry: Registry;
  #waiting: Waiting[] = [];
  #running = false;
  #halt: CounterfoilError | undefined;

  constructor(log: Log, registry: Registry) {
    this.#log = log;
    this.#registry = registry;
  }

  /** Why the ledger takes no more entries until it is reopened, if that is so. */
  get halt(): CounterfoilError | undefined {
    return this.#halt;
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
      const group = this.#waiting;
      this.#waiting = [];
      try {
        if (this.#halt) throw this.#halt;
        const results = await this.#commit(group.flatMap(({ items }) => items));
        let start = 0;
        for (const { items, resolve } of group) resolve(results.slice(start, (start += items.length)));
      } catch (cause) {
        // The tree and the registry may now be ahead of the store, and nothing may be signed on top of them.
        this.#halt ??= new CounterfoilError(
          "halted",
          `the ledger has stopped writing until it is restarted, after this failure: ${messageOf(cause)}`,
          { cause },
        );
        for (const { reject } of group) reject(this.#halt);
      }
    }
    this.#running = false;
  }

  async #commit(items: Waiting["items"]): Promise<(Placed | Refused)[]> {
    const checked = await this.#log.withHashRows(items.filter((item): item is Checked => !("error" in item)));
    const known = await this.#findLogged(checked);
    const fresh: Indexed[] = [];

    const placed = checked.map((indexed): Placed | Refused => {
      const { hash, claims } = indexed.entry;
      // Before admission: a resend gets its proof even after its key was revoked.
      const first = known.get(hash);
      if (first !== undefined) return { index: first, hash, duplicate: true };
      const index = this.#log.head.size + fresh.length;
      try {
        this.#registry.admit({ hash, claims, signedBy: this.#signerOf(indexed.entry) }, index);
      } catch (error) {
        return { error: failureOf(error) };
      }
      known.set(hash, index);
      fresh.push(indexed);
      return { index, hash, duplicate: false };
    });

    if (fresh.length > 0) await this.#log.append(fresh);
    let next = 0;
    return items.map((item) => ("error" in item ? item : present(placed[next++])));
  }

  /** A row only suggests a place; the tree says whether the very same bytes are there. */
  async #findLogged(checked: Indexed[]): Promise<Map<string, number>> {
    const known = new Map<string, number>();
    for (const { entry, row } of checked) {
      for (const index of row.indexes) {
        if (index >= this.#log.head.size)
          throw new CounterfoilError("damaged", "the hash index points beyond the log");
        if (equalBytes(await this.#log.tree.leaf(index), entry.leafHash)) known.set(entry.hash, index);
      }
    }
    return known;
  }

  /** Verifies on this thread only in the rare case that the entry's key id gained a key after its check. */
  #signerOf({ signature, claims: { key }, leaf }: Checked): string {
    if (typeof signature === "string") return signature;
    const { keys } = this.#registry;
    if ("id" in key && keys.withId(key.id).length > signature.keysTried) {
      return checkSignature(readEntry(parseJson(leaf)), keys).signedBy;
    }
    throw new CounterfoilError(signature.code, signature.message);
  }
}
