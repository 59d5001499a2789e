import type { Support } from "../audit/bundle-format.js";
import type { SignedHead } from "../checkpoint/checkpoint.js";
import type { Trust } from "../checkpoint/trust.js";
import type { Activity } from "../client/api.js";
import { CounterfoilError, present } from "../errors.js";
import { joinEntries, TILE_WIDTH, type TileId, tileWidth } from "../merkle/tile.js";
import type { Proof } from "../merkle/verify.js";
import { type ChainHead, tokenHash } from "../receipt/control.js";
import { openKeyToken } from "../receipt/key-token.js";
import type { Grant } from "../rules/keys.js";
import type { Finding } from "../rules/rulebook.js";
import { countActivity } from "./activity.js";
import { parseStored, readStored, type StoredEntry } from "./entries.js";
import { bundleOf, supportFor } from "./evidence.js";
import { knownUnder } from "./facts.js";
import { listFindings, readFindings } from "./findings.js";
import type { Log } from "./log.js";
import type { Peers } from "./peers.js";
import { findMatches, firstOf, type Matches, type Search } from "./search.js";
import type { WitnessStatus } from "./witness-link.js";
import type { Witnessing } from "./witnessing.js";

/** A page of entries ends early once it is this large. It is read a few at a time, to find out. */
const PAGE_BYTES = 4 << 20;
const PAGE_STEP = 64;

export interface Item extends StoredEntry {
  findings: Finding[];
}

/** An index, or a `receipt_hash`. */
export type EntryReference = number | string;

/** Everything that can be asked of a ledger. No answer reaches past the head, though a commit may be under way. */
export class LedgerReads {
  readonly #log: Log;
  readonly #witnessing: Witnessing;
  readonly #peers: Peers | undefined;
  readonly #now: () => number;

  constructor(log: Log, witnessing: Witnessing, peers: Peers | undefined, now: () => number) {
    this.#peers = peers;
    this.#log = log;
    this.#witnessing = witnessing;
    this.#now = now;
  }

  /** On a shared store, answers after this cover all that any node had shown before it. Otherwise they always do. */
  refresh(): Promise<void> | undefined {
    return this.#peers?.refresh();
  }

  get head(): SignedHead {
    return this.#log.head;
  }

  /** The newest checkpoint that meets the trust file's quorum, with its cosignatures. */
  get witnessed(): SignedHead | undefined {
    return this.#witnessing.checkpoint;
  }

  get trust(): Trust {
    return this.#witnessing.trust;
  }

  get witnesses(): WitnessStatus[] {
    return this.#witnessing.statuses;
  }

  async entry(reference: EntryReference, size = this.head.size): Promise<StoredEntry> {
    if (typeof reference === "number") return this.#log.entry(existing(reference, size));
    const entry = await this.#log.find(reference, size);
    if (!entry)
      throw new CounterfoilError("not_found", `no entry among the first ${size} has the hash ${reference}`);
    return entry;
  }

  async item(reference: EntryReference): Promise<Item> {
    return present((await this.#withFindings([await this.entry(reference)]))[0]);
  }

  async provedItems(indexes: number[], size: number): Promise<(Item & { proof: Proof })[]> {
    this.#checkIndexes(indexes, size);
    const items = await this.#withFindings(await this.#log.pick(indexes));
    const prover = await this.#log.tree.prover(size, indexes);
    return items.map((item) => ({ ...item, proof: prover.inclusion(item.index) }));
  }

  async matches(search: Search, size = this.head.size): Promise<Matches> {
    this.#checkSize(size);
    return findMatches(this.#log, search, size);
  }

  async search(search: Search, size?: number): Promise<{ items: Item[]; next: number | undefined }> {
    const { indexes, next } = await this.matches(search, size);
    const entries = [];
    for (let bytes = 0; entries.length < indexes.length && bytes < PAGE_BYTES;) {
      for (const entry of await this.#log.pick(indexes.slice(entries.length, entries.length + PAGE_STEP))) {
        entries.push(entry);
        bytes += entry.leaf.length;
      }
    }
    const rest = entries.length < indexes.length ? firstOf(indexes, entries.length, search).next : next;
    return { items: await this.#withFindings(entries), next: rest };
  }

  activity(bounds: readonly number[]): Promise<Activity[]> {
    return countActivity(this.#log, bounds, this.head.size);
  }

  /** In its chain. After a fork, the next is the one that was logged first. */
  async neighbours(index: number): Promise<Record<"previous" | "next", number | undefined>> {
    const { size } = this.head;
    const { hash, claims } = parseStored(await this.entry(index, size));
    if (claims.control) {
      const [chain, { sequence }] = [this.#log.registry.controlChain(size), claims.control];
      return { previous: chain[sequence - 1]?.index, next: chain[sequence + 1]?.index };
    }
    const link = claims.link?.previous;
    const [own, previous] = await knownUnder(this.#log.indexes, link ? [hash, link] : [hash]);
    const inTree = (each = Infinity) => (each < size ? each : undefined);
    return { previous: inTree(previous?.index), next: inTree(own?.successor) };
  }

  findings(from: number, limit: number): Promise<{ items: Finding[]; next: number | undefined }> {
    return listFindings(this.#log.indexes, from, this.head.size, limit);
  }

  async loggedTimes(from: number, to: number): Promise<number[]> {
    this.#checkSize(to);
    return (await readStored(this.#log.reads, from, to)).map(({ loggedAt }) => loggedAt);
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
    return (await this.#log.prefixProver(first, second)).consistency(first);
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

  async support(indexes: number[], size: number): Promise<Support> {
    this.#checkIndexes(indexes, size);
    return supportFor(this.#log, indexes, size);
  }

  /**
   * An evidence bundle for one entry, with the decision and approval that it cites and what their keys rest on.
   * Its checkpoint is the witnessed one, if that holds the entry.
   */
  async evidence(reference: EntryReference): Promise<string> {
    const { index } = await this.entry(reference);
    const { witnessed } = this;
    const head = witnessed && index < witnessed.size ? witnessed : this.head;
    const subjects = [index];
    return bundleOf(this.#log, head, subjects, await supportFor(this.#log, subjects, head.size));
  }

  /** An evidence bundle of every control entry. */
  controlEvidence(): Promise<string> {
    const { head } = this;
    const subjects = this.#log.registry.controlChain(head.size).map(({ index }) => index);
    return bundleOf(this.#log, head, subjects, { control: [], cited: [] });
  }

  controlHead(): ChainHead {
    const { sequence, receipt_hash } = present(this.#log.registry.controlChain(this.head.size).at(-1));
    return { sequence, receipt_hash };
  }

  /** Only these may vouch for a receipt: not approvers' or admins' keys, and not revoked ones. */
  gatewayKeys(): Grant[] {
    return this.#log.registry.keys
      .listAt(this.head.size)
      .filter((key) => key.role === "gateway" && key.revokedAt === undefined);
  }

  /** Throws unless a gateway's or an admin's key that is not revoked signed the token for this log. */
  requireGateway(token: string): void {
    const publicKey = openKeyToken(token, [this.head.origin], this.#now());
    const { keys } = this.#log.registry;
    const role = keys.grantAt(publicKey, this.head.size)?.role;
    if ((role !== "gateway" && role !== "admin") || keys.get(publicKey)?.revokedAt !== undefined)
      throw new CounterfoilError(
        "unauthorized",
        `the key ${publicKey} is not a gateway's here, or was revoked`,
      );
  }

  isReader(token: string): boolean {
    return this.#log.registry.readers.find(tokenHash(token), this.head.size, this.#now()) !== undefined;
  }

  async #withFindings(entries: StoredEntry[]): Promise<Item[]> {
    const findings = await readFindings(
      this.#log.indexes,
      entries.map(({ index }) => index),
    );
    return entries.map((entry, i) => ({ ...entry, findings: present(findings[i]) }));
  }

  #checkIndexes(indexes: number[], size: number): void {
    this.#checkSize(size);
    for (const index of indexes) existing(index, size);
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
