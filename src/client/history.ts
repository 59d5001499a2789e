import { areInConflict, formatConflict } from "../audit/conflict.js";
import { ServedTree } from "../audit/served-tree.js";
import { type Checkpoint, openCheckpoint } from "../checkpoint/checkpoint.js";
import type { Trust } from "../checkpoint/trust.js";
import { CounterfoilError, failureOf, rethrowIfBug } from "../errors.js";
import { checkConsistency, type Proof } from "../merkle/verify.js";
import { ConsistencyReply } from "./api.js";
import { httpSource } from "./log-source.js";
import type { Transport } from "./transport.js";

/** A proof that came with a checkpoint: that it extends the tree of size `from`. */
interface Offered {
  from?: number | undefined;
  proof?: Proof | undefined;
}

/** Holds a ledger to one history: every checkpoint it shows must be consistent with all it showed before. */
export class History {
  readonly #transport: Transport;
  readonly #trust: Trust;
  #newest: Checkpoint | undefined;

  constructor(transport: Transport, trust: Trust, remembered: string | undefined) {
    this.#transport = transport;
    this.#trust = trust;
    this.#newest = remembered === undefined ? undefined : openCheckpoint(remembered, trust);
  }

  get newest(): Checkpoint | undefined {
    return this.#newest;
  }

  /** Replies overtake each other, so an older checkpoint is fine if the newest extends it. */
  async accept(note: string, offered: Offered = {}): Promise<Checkpoint> {
    const checkpoint = note === this.#newest?.note ? this.#newest : openCheckpoint(note, this.#trust);
    // If another call moved the newest meanwhile, the two have not been compared yet.
    for (let known; known !== this.#newest;) {
      known = this.#newest;
      if (!known) break;
      if (checkpoint.size <= known.size) {
        await this.#checkExtends(checkpoint, known);
        return checkpoint;
      }
      await this.#checkExtends(known, checkpoint, offered.from === known.size ? offered.proof : undefined);
    }
    return (this.#newest = checkpoint);
  }

  async #checkExtends(older: Checkpoint, newer: Checkpoint, offered?: Proof): Promise<void> {
    if (older.origin !== newer.origin) {
      throw new CounterfoilError(
        "inconsistent_log",
        `this address has answered as both ${older.origin} and ${newer.origin}`,
      );
    }
    const proof = older.size === newer.size ? [] : (offered ?? (await this.#fetchProof(older, newer)));
    try {
      checkConsistency(older, newer, proof);
    } catch (cause) {
      const conflict = formatConflict([older, newer], await this.#proofOfConflict(older, newer, proof));
      const message = `the ledger has shown two histories: ${failureOf(cause).message}`;
      throw new CounterfoilError("inconsistent_log", message, { cause, conflict });
    }
  }

  /** The ledger's own proof usually shows what its tree holds in place of the older one. Its tiles always do. */
  async #proofOfConflict(older: Checkpoint, newer: Checkpoint, offered: Proof): Promise<Proof> {
    if (areInConflict(older, newer, offered) || older.size === 0) return offered;
    try {
      return await (await ServedTree.open(httpSource(this.#transport), newer)).prefix(older.size);
    } catch (error) {
      rethrowIfBug(error);
      return [];
    }
  }

  async #fetchProof(older: Checkpoint, newer: Checkpoint): Promise<Proof> {
    try {
      const path = `v1/proofs/consistency?first=${older.size}&second=${newer.size}`;
      return (await this.#transport.json(ConsistencyReply, { path })).proof;
    } catch (cause) {
      if (!(cause instanceof CounterfoilError && cause.code === "beyond_tree")) throw cause;
      const message = `the ledger was rolled back: it signed a tree of ${newer.size} entries, and now says that ${cause.message}`;
      throw new CounterfoilError("inconsistent_log", message, {
        cause,
        conflict: formatConflict([older, newer]),
      });
    }
  }
}
