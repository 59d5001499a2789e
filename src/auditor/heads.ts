import { formatConflict } from "../audit/conflict.js";
import { LogFault, type LogSource } from "../audit/served-tree.js";
import { parseCheckpointText } from "../checkpoint/body.js";
import * as checkpoints from "../checkpoint/checkpoint.js";
import type { Checkpoint } from "../checkpoint/checkpoint.js";
import { parseNote } from "../checkpoint/note.js";
import type { Trust } from "../checkpoint/trust.js";
import { poll } from "../client/http.js";
import { WitnessClient } from "../client/witness-client.js";
import { equalBytes, textOf } from "../crypto/bytes.js";
import { CounterfoilError, failureOf, present, within } from "../errors.js";
import { checkOneHistory, isTileFault, type Replayed, type Signed } from "./one-history.js";

const WITNESS_TIMEOUT_MS = 5000;
/** While following, witnesses are asked no more often than this. */
const ASK_EVERY_MS = 10_000;

export interface HeadOptions {
  source: LogSource;
  trust: Trust;
  /** In seconds. */
  maxAge?: number | undefined;
}

/** What earlier audits saw. */
export interface Past extends Replayed {
  /** The first is the last that was audited to its end, if any was. */
  notes: readonly string[];
  /** Replaces them, durably. */
  keep: (notes: string[]) => Promise<void>;
}

/** What a witness said that it holds. With no `problem`, that is of the audited history. */
export interface WitnessView {
  name: string;
  held?: Signed;
  problem?: string;
}

/** Chooses the checkpoint to audit, once all that the log, its witnesses and earlier audits show is one history. */
export class Heads {
  views: WitnessView[] = [];
  /** Entries that the ledger has signed beyond the chosen checkpoint, and its quorum has not. */
  unwitnessed = 0;
  readonly #options: HeadOptions;
  #askedAt = -Infinity;

  constructor(options: HeadOptions) {
    this.#options = options;
  }

  /** It waits up to `waitMs` for the quorum to reach what is logged. A `doubt` is a fault among the tiles. */
  async choose(past: Past, waitMs: number): Promise<{ head: Checkpoint; doubt: LogFault | undefined }> {
    const { source, trust, maxAge } = this.#options;
    const newestNote = await source.newest?.();
    const newest = newestNote === undefined ? undefined : checkpoints.openCheckpoint(newestNote, trust);
    let known = past.notes.map(readHead);
    let doubt: LogFault | undefined;

    /** Remembers before it checks, so that a log cannot take a checkpoint back by withholding its tiles. */
    const show = async (served: Checkpoint | undefined): Promise<Checkpoint[]> => {
      const shown = [served, newest].filter((each) => each !== undefined);
      const top = largest(shown) ?? noCheckpoint();
      const stranger = [...known, ...shown].find(({ origin }) => origin !== top.origin);
      if (stranger)
        throw new CounterfoilError(
          "usage",
          `this audit is of the log ${stranger.origin}, not of ${top.origin}`,
        );
      for (const head of shown) if (!known.some((each) => isSameTree(each, head))) known.push(head);
      await past.keep(known.map(({ note }) => note));
      try {
        for (const other of known) await this.#checkShown(past, top, other);
        await this.#checkWitnesses(past, top, known, newest !== undefined);
        known = known.filter(({ size }, i) => i === 0 || size >= top.size);
      } catch (error) {
        if (!isTileFault(error)) throw error;
        doubt ??= error;
      }
      return shown;
    };

    const isCaughtUp = (served?: Checkpoint) =>
      !newest || newest.quorumMet || (served?.quorumMet === true && served.size >= newest.size);
    const first = await this.#served();
    let shown = await show(first);
    if (!isCaughtUp(first) && waitMs > 0)
      shown = await show(await poll(() => this.#served(), isCaughtUp, waitMs));

    // A cache may show an older checkpoint than one that was audited before.
    const best = largest(shown.filter(({ quorumMet }) => quorumMet));
    const [audited] = known;
    const head =
      best && audited && best.size < past.replayed
        ? checkpoints.openCheckpoint(audited.note, trust)
        : (best ?? present(shown[0]));
    if (doubt) return { head, doubt };
    checkpoints.requireQuorum(head);
    if (head.size < past.replayed)
      throw new CounterfoilError(
        "quorum_not_met",
        `no checkpoint with a quorum covers the ${past.replayed} entries that were audited before`,
      );
    checkpoints.requireFresh(head, trust, maxAge);
    this.unwitnessed = Math.max(0, (newest?.size ?? 0) - head.size);
    await past.keep(known.map(({ note }) => note));
    return { head, doubt };
  }

  /** An older checkpoint is no rollback, as long as the log still has the tree that it showed before. */
  async #checkShown(past: Past, head: Signed, before: Signed): Promise<void> {
    if (await checkOneHistory(this.#options.source, past, head, before, "it signed before")) return;
    const message = `the log was rolled back: it signed a tree of ${before.size} entries before, and now has one of ${head.size}`;
    throw new LogFault("inconsistent_log", message, head.size, before.size, formatConflict([head, before]));
  }

  async #checkWitnesses(past: Past, head: Checkpoint, known: Signed[], isLedger: boolean): Promise<void> {
    const { source } = this.#options;
    await this.#askWitnesses(head.origin);
    for (const view of this.views) {
      const { name, held } = view;
      if (!held) continue;
      const whose = `the witness ${name} holds`;
      const isCompared = await checkOneHistory(source, past, head, held, whose).catch(
        async (error: unknown) => {
          if (failureOf(error).code === "inconsistent_log")
            await past.keep([...known, held].map(({ note }) => note));
          throw error;
        },
      );
      const beyond = `${whose} a tree of ${held.size} entries that the log signed, but this has only ${head.size}`;
      view.problem = isCompared
        ? undefined
        : `it holds a tree of ${held.size} entries, which is newer than this copy`;
      // A folder is known to be a copy. A server of files may be one that lags, and a ledger has no excuse.
      if (isCompared || !source.newest) continue;
      if (!isLedger) throw new CounterfoilError("not_found", `${beyond}; it may be a copy that lags`);
      const message = `the log was rolled back, or hides entries: ${beyond}`;
      throw new LogFault("inconsistent_log", message, head.size, held.size, formatConflict([head, held]));
    }
  }

  /** A witness that cannot be asked is no fault of the log: older ones have no such endpoint. */
  async #askWitnesses(origin: string): Promise<void> {
    if (performance.now() - this.#askedAt < ASK_EVERY_MS) return;
    const { trust } = this.#options;
    const views = trust.witnesses.map(async (witness): Promise<WitnessView> => {
      const { name } = witness;
      try {
        const held = await new WitnessClient(witness, { timeoutMs: WITNESS_TIMEOUT_MS }).held(origin, trust);
        return held ? { name, held } : { name, problem: "it shows no checkpoint of this log" };
      } catch (error) {
        return { name, problem: failureOf(error).message };
      }
    });
    this.views = await Promise.all(views);
    this.#askedAt = performance.now();
  }

  /** Undefined if there is none, as while a ledger waits for its first quorum. */
  async #served(): Promise<Checkpoint | undefined> {
    const bytes = await this.#options.source.read("checkpoint").catch((error: unknown) => {
      if (failureOf(error).code !== "quorum_not_met") throw error;
    });
    return bytes
      ? checkpoints.openCheckpoint(
          within("the checkpoint", () => textOf(bytes)),
          this.#options.trust,
        )
      : undefined;
  }
}

/** For a note that was verified before it was kept. */
export function readHead(note: string): Signed & { origin: string } {
  return { ...parseCheckpointText(parseNote(note).text), note };
}

/** Of two as large, the first. */
function largest(heads: Checkpoint[]): Checkpoint | undefined {
  return heads.toSorted((a, b) => b.size - a.size)[0];
}

function isSameTree(a: Signed, b: Signed): boolean {
  return a.size === b.size && equalBytes(a.root, b.root);
}

function noCheckpoint(): never {
  throw new CounterfoilError("not_found", "there is no checkpoint there, so it is not a log");
}
