import { replay, type Replayed } from "../audit/replay.js";
import { LogFault, type LogSource } from "../audit/served-tree.js";
import {
  type Checkpoint,
  openCheckpoint,
  parseCheckpointText,
  requireQuorum,
} from "../checkpoint/checkpoint.js";
import { parseNote } from "../checkpoint/note.js";
import type { Trust } from "../checkpoint/trust.js";
import { base64, textOf } from "../crypto/bytes.js";
import { CounterfoilError, present, within } from "../errors.js";
import { tileAbove } from "../merkle/tile.js";
import { CheckPool, slicesOf } from "../pool/pool.js";
import { type Facets, facetsOf, type Filter, matcherOf } from "../rules/filter.js";
import { Registry, type SignedEntry } from "../rules/registry.js";
import { type Fact, known, Rulebook } from "../rules/rulebook.js";
import type { Scratch, Table } from "../store/scratch.js";
import { Chains } from "./chains.js";
import { Findings } from "./findings.js";
import { type Listed, Tallies } from "./tallies.js";

/** Entries whose state is held in memory between writes. */
const FLUSH_EVERY = 4096;

/** It is written with each batch of state, so an audit that is cut off goes on where its state ends. */
interface Progress {
  /** The newest checkpoint that was shown to extend all before it. */
  note: string;
  replayed: number;
  /** Where the next report's list starts, and the filter that it is a list for. */
  listedFrom: number;
  filter: string;
}

export interface AuditOptions {
  source: LogSource;
  trust: Trust;
  scratch: Scratch;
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
  readonly findings: Findings;
  readonly chains: Chains;
  readonly tallies: Tallies;
  readonly #options: AuditOptions;
  readonly #progress: Table<Progress>;
  readonly #leafHashes: Table<string>;
  #session: { registry: Registry; pool: CheckPool } | undefined;

  constructor(options: AuditOptions) {
    const { scratch } = options;
    this.facts = scratch.table("fact");
    this.control = scratch.table("control");
    this.matches = scratch.table("match");
    this.findings = new Findings(scratch);
    this.chains = new Chains(scratch);
    this.tallies = new Tallies(scratch, this.facts);
    this.#options = options;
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

  /** Audits all that is new, up to the source's checkpoint. After an error of kind "false", only close it. */
  async catchUp(onProgress: (done: number, total: number) => void): Promise<Checkpoint> {
    const { source, scratch, filter } = this.#options;
    const head = await this.#readCheckpoint();
    const saved = this.#progress.get("");
    const earlier = saved && {
      head: parseCheckpointText(parseNote(saved.note).text),
      replayed: saved.replayed,
      leafHashes: (tile: number) => base64.decode(this.#leafHashes.get(tile) ?? ""),
    };
    if (earlier && earlier.head.origin !== head.origin)
      throw new CounterfoilError(
        "usage",
        `this state is of the log ${earlier.head.origin}, not of ${head.origin}`,
      );

    const start = saved?.replayed ?? 0;
    const progress = {
      listedFrom: 0,
      ...saved,
      note: head.note,
      replayed: start,
      filter: JSON.stringify(filter ?? null),
    };
    if (progress.filter !== saved?.filter) {
      await this.matches.clear();
      progress.listedFrom = start;
    }

    const { registry, pool } = (this.#session ??= await this.#startSession(head.origin));
    const rulebook = new Rulebook(this.facts, registry);
    const isMatch = matcherOf(filter ?? {});
    const check = async (leaves: Uint8Array[]) =>
      (await Promise.all(slicesOf(leaves).map((slice) => pool.check(slice)))).flat();

    for await (const { entries, tile } of replay({ source, head, earlier, registry, check })) {
      for (const entry of entries) this.#take(entry, rulebook, isMatch);
      this.#leafHashes.set(tileAbove(progress.replayed, 0), base64.encode(tile.hashes()));
      progress.replayed += entries.length;
      this.#progress.set("", progress);
      if (progress.replayed % FLUSH_EVERY === 0) await scratch.flush();
      onProgress(progress.replayed - start, head.size - start);
    }
    this.#progress.set("", progress);
    await scratch.flush({ sync: true });
    return head;
  }

  /** Call once a report is safely out. A crash before this repeats it, which is better than losing it. */
  async markReported(): Promise<void> {
    const progress = present(this.#progress.get(""));
    this.#progress.set("", { ...progress, listedFrom: progress.replayed });
    await this.#options.scratch.flush();
    await Promise.all([this.findings.markReported(), this.matches.clear()]);
  }

  async close(): Promise<void> {
    await this.#session?.pool.close();
  }

  #take(entry: Replayed, rulebook: Rulebook, isMatch: (facets: Facets) => boolean): void {
    const { index, hash, claims, signer } = entry;
    const first = known(this.facts.get(hash));
    if (first)
      throw new LogFault("malformed", `it repeats entry ${first.index}, and a log holds each once`, index);
    if (claims.control) this.control.set(index, { index, hash, claims, signedBy: signer.publicKey });
    for (const ruling of rulebook.judge(entry)) this.findings.add(ruling);

    const facets = facetsOf(entry);
    this.chains.add(entry);
    this.tallies.add(entry, facets);
    if (!isMatch(facets)) return;
    if (this.#options.filter) this.matches.set(index, { index, hash, ...facets });
    this.#options.observe?.(entry, facets);
  }

  async #readCheckpoint(): Promise<Checkpoint> {
    const bytes = await this.#options.source.read("checkpoint");
    if (!bytes) throw new CounterfoilError("not_found", "there is no checkpoint there, so it is not a log");
    const checkpoint = openCheckpoint(
      within("the checkpoint", () => textOf(bytes)),
      this.#options.trust,
    );
    requireQuorum(checkpoint);
    return checkpoint;
  }

  async #startSession(origin: string): Promise<{ registry: Registry; pool: CheckPool }> {
    const registry = new Registry(origin);
    for await (const entry of this.control.values()) registry.admit(entry, entry.index);
    return { registry, pool: new CheckPool(registry.keys) };
  }
}
