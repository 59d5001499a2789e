import { type BundleEntry, formatBundle } from "../audit/bundle.js";
import type { SignedHead } from "../checkpoint/checkpoint.js";
import { CounterfoilError, present } from "../errors.js";
import { joinEntries, TILE_WIDTH, type TileId, tileWidth } from "../merkle/tile.js";
import type { Proof } from "../merkle/verify.js";
import { type ChainHead, tokenHash } from "../receipt/control.js";
import { type Grant, groundsOf } from "../rules/keys.js";
import { checkSignature, type Registry } from "../rules/registry.js";
import { parseStored, type StoredEntry } from "./entries.js";
import type { Log } from "./log.js";

/** An index, or a `receipt_hash`. */
export type EntryReference = number | string;

/** Everything that can be asked of a ledger. No answer reaches past the head, though a commit may be under way. */
export class LedgerReads {
  readonly #log: Log;
  readonly #registry: Registry;
  readonly #now: () => number;

  constructor(log: Log, registry: Registry, now: () => number) {
    this.#log = log;
    this.#registry = registry;
    this.#now = now;
  }

  get head(): SignedHead {
    return this.#log.head;
  }

  async entry(reference: EntryReference, size = this.head.size): Promise<StoredEntry> {
    if (typeof reference === "number") return this.#log.entry(existing(reference, size));
    const entry = await this.#log.find(reference, size);
    if (!entry)
      throw new CounterfoilError("not_found", `no entry among the first ${size} has the hash ${reference}`);
    return entry;
  }

  async inclusion(reference: EntryReference, size: number): Promise<{ index: number; proof: Proof }> {
    this.#checkSize(size);
    const index =
      typeof reference === "number" ? existing(reference, size) : (await this.entry(reference, size)).index;
    return { index, proof: (await this.#log.tree.prover(size, [index])).inclusion(index) };
  }

  async consistency(first: number, second: number): Promise<Proof> {
    this.#checkSize(second);
    if (first > second)
      throw new CounterfoilError("usage", `first (${first}) must not exceed second (${second})`);
    return (await this.#log.tree.prover(second, [Math.max(first - 1, 0)])).consistency(first);
  }

  async tile(id: TileId): Promise<Uint8Array> {
    this.#checkTile(id);
    return (await this.#log.tree.tile(id.level, id.index)).hashes(id.width).slice();
  }

  async entryBundle({ index, width }: Omit<TileId, "level">): Promise<Uint8Array> {
    this.#checkTile({ level: 0, index, width });
    const entries = await this.#log.entries(index * TILE_WIDTH, index * TILE_WIDTH + width);
    return joinEntries(entries.map(({ leaf }) => leaf));
  }

  /** An evidence bundle for one entry, with genesis and the control entries that its key rests on. */
  async evidence(reference: EntryReference): Promise<string> {
    const { head } = this;
    const entry = await this.entry(reference, head.size);
    const grounds = this.#groundsOf(entry);
    return this.#bundle(head, [...grounds, entry.index], (index) =>
      index === entry.index ? "receipt" : "control",
    );
  }

  /** An evidence bundle of every control entry. */
  controlEvidence(): Promise<string> {
    const { head } = this;
    return this.#bundle(
      head,
      this.#registry.controlChain(head.size).map(({ index }) => index),
      () => "receipt",
    );
  }

  controlHead(): ChainHead {
    const { sequence, receipt_hash } = present(this.#registry.controlChain(this.head.size).at(-1));
    return { sequence, receipt_hash };
  }

  /** Only these may vouch for a receipt: not approvers' or admins' keys, and not revoked ones. */
  gatewayKeys(): Grant[] {
    return this.#registry.keys
      .listAt(this.head.size)
      .filter((key) => key.role === "gateway" && key.revokedAt === undefined);
  }

  isReader(token: string): boolean {
    return this.#registry.readers.find(tokenHash(token), this.head.size, this.#now()) !== undefined;
  }

  #groundsOf(stored: StoredEntry): number[] {
    const entry = parseStored(stored);
    // Whether a control entry was in order can depend on any before it.
    if (entry.claims.control) return this.#registry.controlChain(stored.index).map(({ index }) => index);
    const { keys } = this.#registry;
    return groundsOf(present(keys.grantAt(checkSignature(entry, keys).signedBy, stored.index)));
  }

  async #bundle(
    head: SignedHead,
    indexes: number[],
    as: (index: number) => BundleEntry["as"],
  ): Promise<string> {
    const entries = [];
    for (const index of indexes) {
      const [{ leaf }, { proof }] = await Promise.all([
        this.#log.entry(index),
        this.inclusion(index, head.size),
      ]);
      entries.push({ index, leaf, proof, as: as(index) });
    }
    return formatBundle(head.note, entries);
  }

  #checkSize(size: number): void {
    if (size > this.head.size)
      throw new CounterfoilError("beyond_tree", `the log has ${this.head.size} entries, not ${size}`);
  }

  #checkTile({ level, index, width }: TileId): void {
    if (width > tileWidth(this.head.size, level, index)) {
      throw new CounterfoilError("not_found", `a log of ${this.head.size} entries has no such tile`);
    }
  }
}

function existing(index: number, size: number): number {
  if (Number.isInteger(index) && index >= 0 && index < size) return index;
  throw new CounterfoilError("not_found", `a log of ${size} entries has no entry ${index}`);
}
