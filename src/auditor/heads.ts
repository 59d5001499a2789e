import { formatConflict } from "../audit/conflict.js";
import { LogFault, type LogSource } from "../audit/served-tree.js";
import { type Checkpoint, openCheckpoint, requireFresh, unverifiedHead } from "../checkpoint/checkpoint.js";
import type { Trust } from "../checkpoint/trust.js";
import { poll } from "../client/http.js";
import { type Shown, WitnessClient } from "../client/witness-client.js";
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
  keep: (heads: readonly Signed[]) => Promise<void>;
}

/** What a witness said that it holds. With no `problem`, it cosigned that, and that is of the audited history. */
export interface WitnessView {
  name: string;
  held?: Shown;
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
    const { served, newest } = await this.#read(waitMs);
    const shown = [served, newest].filter((each) => each !== undefined).sort((a, b) => b.size - a.size);
    const [top] = shown;
    if (!top) throw new CounterfoilError("not_found", "there is no checkpoint there, so it is not a log");
    const known = past.notes.map(unverifiedHead);
    const stranger = [...known, ...shown].find(({ origin }) => origin !== top.origin);
    if (stranger)
      throw new CounterfoilError(
        "usage",
        `this audit is of the log ${stranger.origin}, not of ${top.origin}`,
      );

    // Kept before they are checked, so that a log cannot take one back by withholding its tiles.
    for (const head of shown) if (!known.some((each) => isSameTree(each, head))) known.push(head);
    await past.keep(known);
    try {
      await this.#check(past, top, known, newest !== undefined);
    } catch (error) {
      if (isTileFault(error)) return { head: top, doubt: error };
      throw error;
    }
    // A tree stands for all that it extends.
    await past.keep(known.filter(({ size }, i) => i === 0 || size >= top.size));

    const { trust } = this.#options;
    const best = shown.find(({ quorumMet }) => quorumMet) ?? top;
    // A cache may show an older checkpoint than the one that was audited before.
    const head = best.size < past.replayed ? openCheckpoint(present(past.notes[0]), trust) : best;
    this.#requireCurrent(head, newest, past.replayed);
    this.unwitnessed = Math.max(0, (newest?.size ?? 0) - head.size);
    return { head, doubt: undefined };
  }

  /** The served checkpoint and, from a ledger, its newest. */
  async #read(waitMs: number): Promise<Record<"served" | "newest", Checkpoint | undefined>> {
    const { source, trust } = this.#options;
    const note = await source.newest?.();
    const newest = note === undefined ? undefined : openCheckpoint(note, trust);
    async function readServed() {
      const bytes = await source.read("checkpoint");
      return (
        bytes &&
        openCheckpoint(
          within("the checkpoint", () => textOf(bytes)),
          trust,
        )
      );
    }
    const isCaughtUp = (served?: Checkpoint) =>
      !newest || newest.quorumMet || (served?.quorumMet === true && served.size >= newest.size);
    return { served: await poll(readServed, isCaughtUp, waitMs), newest };
  }

  /** Forks come first, since they can be proved. An older checkpoint is no rollback while the log has the newer tree. */
  async #check(past: Past, head: Checkpoint, known: Signed[], isLedger: boolean): Promise<void> {
    const { source } = this.#options;
    let lost: { tree: Signed; whose: string } | undefined;
    for (const tree of known) {
      const whose = "it signed before";
      if (!(await checkOneHistory(source, past, head, tree, whose))) lost ??= { tree, whose };
    }

    await this.#askWitnesses(head.origin);
    for (const view of this.views) {
      const { name, held } = view;
      if (!held) continue;
      const whose = `the witness ${name} shows`;
      const isCompared = await checkOneHistory(source, past, head, held, whose).catch(
        async (error: unknown) => {
          if (failureOf(error).code === "inconsistent_log") await past.keep([...known, held]);
          throw error;
        },
      );
      // A copy of a log may lag. A ledger has no such excuse.
      if (!isCompared && isLedger) lost ??= { tree: held, whose };
      if (!isCompared)
        view.problem = `it shows a tree of ${held.size} entries, which is newer than this copy`;
      else
        view.problem = held.cosignedAt === undefined ? "what it shows lacks its own cosignature" : undefined;
    }

    if (!lost) return;
    const { tree, whose } = lost;
    const message = `the log was rolled back: it has ${head.size} entries, and not the tree of ${tree.size} that ${whose}`;
    throw new LogFault("inconsistent_log", message, head.size, tree.size, formatConflict([head, tree]));
  }

  #requireCurrent(head: Checkpoint, newest: Checkpoint | undefined, replayed: number): void {
    const { trust, maxAge } = this.#options;
    requireFresh(head, trust, maxAge);
    if (head.size < replayed) {
      const message = `no checkpoint with a quorum covers the ${replayed} entries that were audited before`;
      throw new CounterfoilError("quorum_not_met", message);
    }
    // Witnesses will cosign an old tree again for as long as they are shown no newer one.
    const withheld =
      newest && newest.size > head.size ? Math.floor(Date.now() / 1000) - (newest.time ?? Infinity) : 0;
    if (withheld > (maxAge ?? Infinity)) {
      const message = `the log signed newer entries ${withheld} seconds ago, and its quorum has still not cosigned them`;
      throw new CounterfoilError("stale_checkpoint", message);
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
}

function isSameTree(a: Signed, b: Signed): boolean {
  return a.size === b.size && equalBytes(a.root, b.root);
}
