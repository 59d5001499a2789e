import { quote } from "../errors.js";
import type { ReaderChange } from "../receipt/control.js";
import { parseTime } from "../receipt/time.js";
import { conflict } from "./keys.js";

export interface Reader {
  readonly name: string;
  /** Unix milliseconds. */
  readonly expiresAt: number | undefined;
  /** The control entries that granted and ended it. */
  readonly index: number;
  endedAt?: number;
}

/** Who may read entries. A name has one token at a time. */
export class ReaderTable {
  readonly #byTokenHash = new Map<string, Reader>();
  readonly #current = new Map<string, Reader>();

  /** Changes nothing if it throws. */
  apply(change: ReaderChange, index: number): void {
    const { name } = change;
    const current = this.#current.get(name);
    if (change.action === "add") {
      if (current)
        throw conflict(`the reader ${quote(name)} already has a token; revoke it first, or use another name`);
      if (this.#byTokenHash.has(change.token_hash))
        throw conflict("this token was granted before; make a new one");
      const reader = { name, expiresAt: parseTime(change.expires_at ?? ""), index };
      this.#byTokenHash.set(change.token_hash, reader);
      this.#current.set(name, reader);
    } else {
      if (!current) throw conflict(`there is no reader ${quote(name)}`);
      current.endedAt = index;
      this.#current.delete(name);
    }
  }

  /** The holder of a token at time `now`, in a log of `size` entries. */
  find(tokenHash: string, size: number, now: number): Reader | undefined {
    const reader = this.#byTokenHash.get(tokenHash);
    if (!reader || reader.index >= size || (reader.endedAt ?? Infinity) < size) return undefined;
    return now < (reader.expiresAt ?? Infinity) ? reader : undefined;
  }

  /** Those not revoked, expired or not. */
  list(): Reader[] {
    return [...this.#current.values()];
  }
}
