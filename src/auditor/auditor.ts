import { checkHashes, replay, type Replayed } from "../audit/replay.js";
import { LogFault } from "../audit/served-tree.js";
import { type Checkpoint, unverifiedHead } from "../checkpoint/checkpoint.js";
import { base64 } from "../crypto/bytes.js";
import { present } from "../errors.js";
import { tileAbove } from "../merkle/tile.js";
import { CheckPool } from "../pool/pool.js";
import { boundsTime, type Facets, facetsOf, type Filter, isInPeriod, matcherOf } from "../rules/filter.js";
import { Registry, type SignedEntry } from "../rules/registry.js";
import { type Fact, known, Rulebook } from "../rules/rulebook.js";
import type { Scratch, Table } from "../store/scratch.js";
import { Chains } from "./chains.js";
import { Findings } from "./findings.js";
import { type HeadOptions, Heads } from "./heads.js";
import { type Listed, Tallies } from "./tallies.js";

/** Entries whose state is held in memory between writes. */
const FLUSH_EVERY = 4096;

/** It is written with each batch of state, so an audit that is cut off goes on where its state ends. */
interface Progress {
  /**
   * The checkpoints that the next must fit: the last that was audited to its end, and any seen since.
   * So a log cannot take one back by withholding its tiles, and once it has forked no later tree passes.
   */
  notes: string[];
  replayed: number;
  /** Where the next report's list starts, and the filter that it is a list for. */
  listedFrom: number;
  filter: string;
}

export interface AuditOptions extends HeadOptions {
  scratch: Scratch;
  /** It then checks the checkpoints and every hash tile, and reads no entry. */
  hashesOnly?: boolean | undefined;
  /** With one, the entries that match are listed. */
  filter?: Filter | undefined;
  /** Sees each entry that passes the filter. */
  observe?: (entry: Replayed, facets: Facets) => void;
}

/** Replays a log and keeps what it learns on disk. It asks the source for no index, finding or proof. */
export class Auditor {
  readonly facts: Table<Fact>;
  readonly control: Table<SignedEntry & { index: number }>;
  readonly matches: Table<Listed>;
  /** Entries that claim no time, and so may belong among the matches of a period. */
  readonly undated: Table<Listed>;
  readonly findings: Findings;
  readonly chains: Chains;
  readonly tallies: Tallies;
  readonly heads: Heads;
  readonly #options: AuditOptions;
  readonly #progress: Table<Progress>;
  readonly #leafHashes: Table<string>;
  readonly #hasTerms: (facets: Facets) => boolean;
  #session: { registry: Registry; pool: CheckPool } | undefined;
  #hashed = 0;

  constructor(options: AuditOptions) {
    const { scratch } = options;
    this.facts = scratch.table("fact");
    this.control = scratch.table("control");
    this.matches = scratch.table("match");
    this.undated = scratch.table("undated");
    this.findings = new Findings(scratch);
    this.chains = new Chains(scratch);
    this.tallies = new Tallies(scratch, this.facts);
    this.heads = new Heads(options);
    this.#options = options;
    this.#hasTerms = matcherOf({ ...options.filter, since: undefined, until: undefined });
    this.#progress = scratch.table("progress");
    this.#leafHashes = scratch.table("tile");
  }

  /** After `catchUp`. */
  get registry(): Registry {
    return present(this.#session).registry;
  }

  /** The first entry that no report has covered. */
  get listedFrom(): number {
    return this.#progress.get("")?.listedFrom ?? 0;
  }

  /** After a fault, these are the evidence: the log signed them all. */
  get checkpoints(): string[] {
    return this.#progress.get("")?.notes ?? [];
  }

  /**
   * Audits all that is new and has its quorum, for which it waits up to `waitMs`. After an error of kind "false",
   * only close it.
   */
  async catchUp(onProgress: (done: number, total: number) => void, waitMs = 0): Promise<Checkpoint> {
    const { source, scratch, filter } = this.#options;
    const progress = this.#progress.get("") ?? { notes: [], replayed: 0, listedFrom: 0, filter: "" };
    const { notes, replayed: start } = progress;
    const save = async (changes: Partial<Progress>) => {
      this.#progress.set("", Object.assign(progress, changes));
      await scratch.flush({ sync: true });
    };
    const keep = async (heads: readonly { note: string }[]) => {
      const next = heads.map(({ note }) => note);
      if (next.join() !== progress.notes.join()) await save({ notes: next });
    };
    const leafHashes = (tile: number) => base64.decode(this.#leafHashes.peek(tile) ?? "");
    const { head, doubt } = await this.heads.choose({ notes, replayed: start, leafHashes, keep }, waitMs);
    if (this.#options.hashesOnly) {
      if (doubt) throw doubt;
      await checkHashes(source, head, this.#hashed, onProgress);
      this.#hashed = head.size;
      return head;
    }

    if (progress.filter !== JSON.stringify(filter ?? null)) {
      await this.#clearLists();
      await save({ listedFrom: start, filter: JSON.stringify(filter ?? null) });
    }

    const { registry, pool } = (this.#session ??= await this.#startSession(head.origin));
    const rulebook = new Rulebook(this.facts, registry);
    const check = (leaves: Uint8Array[]) => pool.checkAll(leaves);

    for await (const { entries, tile } of replay({ source, head, replayed: start, doubt, registry, check })) {
      for (const entry of entries) this.#take(entry, rulebook);
      this.#leafHashes.set(tileAbove(progress.replayed, 0), base64.encode(tile.hashes()));
      progress.replayed += entries.length;
      this.#progress.set("", progress);
      if (progress.replayed % FLUSH_EVERY === 0) await scratch.flush();
      onProgress(progress.replayed - start, head.size - start);
    }
    await keep([head, ...progress.notes.map(unverifiedHead).filter(({ size }) => size > head.size)]);
    if (progress.replayed > start) await scratch.flush({ sync: true });
    return head;
  }

  /** Call once a report is safely out. A crash before this repeats it, which is better than losing it. */
  async markReported(): Promise<void> {
    const progress = present(this.#progress.get(""));
    this.#progress.set("", { ...progress, listedFrom: progress.replayed });
    await this.#options.scratch.flush();
    await Promise.all([this.findings.markReported(), this.#clearLists()]);
  }

  async close(): Promise<void> {
    await this.#session?.pool.close();
  }

  #take(entry: Replayed, rulebook: Rulebook): void {
    const { index, hash, claims, signer } = entry;
    const earlier = this.facts.get(hash);
    const first = known(earlier);
    if (first)
      throw new LogFault("malformed", `it repeats entry ${first.index}, and a log holds each once`, index);
    if (claims.control) this.control.set(index, { index, hash, claims, signedBy: signer.publicKey });
    for (const ruling of rulebook.judge(entry)) this.findings.add(ruling);

    const facets = facetsOf(entry);
    this.chains.add(entry, earlier !== undefined);
    this.tallies.add(entry, facets);
    const { filter, observe } = this.#options;
    if (!this.#hasTerms(facets)) return;
    if (filter && boundsTime(filter) && !isInPeriod(claims.time ?? NaN, filter)) {
      if (claims.time === undefined) this.undated.set(index, { index, hash, ...facets });
      return;
    }
    if (filter) this.matches.set(index, { index, hash, ...facets });
    observe?.(entry, facets);
  }

  async #clearLists(): Promise<void> {
    await Promise.all([this.matches.clear(), this.undated.clear()]);
  }

  async #startSession(origin: string): Promise<{ registry: Registry; pool: CheckPool }> {
    const registry = new Registry(origin);
    for await (const entry of this.control.values()) registry.admit(entry, entry.index);
    return { registry, pool: new CheckPool(registry.keys) };
  }
}
