import pLimit from "p-limit";
import { type Checkpoint, requireQuorum } from "../checkpoint/checkpoint.js";
import { textOf } from "../crypto/bytes.js";
import { CounterfoilError } from "../errors.js";
import { checkInclusion } from "../merkle/verify.js";
import { InclusionReply } from "./api.js";
import type { Logged } from "./appender.js";
import type { History } from "./history.js";
import { poll, POLL_MS } from "./http.js";
import type { Transport } from "./transport.js";

export type Included = Pick<Logged, "index" | "proof" | "checkpoint">;

/** Waits for the caller's own quorum, which may not be the ledger's. It never holds up the queue of appends. */
export class WitnessWait {
  readonly #transport: Transport;
  readonly #history: History;
  readonly #waitMs: number;
  readonly #fewAtOnce = pLimit(8);
  /** One request serves all who wait. */
  #reading: { reply: Promise<Checkpoint | undefined>; expires: number } | undefined;

  constructor(transport: Transport, history: History, waitMs: number) {
    this.#transport = transport;
    this.#history = history;
    this.#waitMs = waitMs;
  }

  /** A checkpoint that meets the quorum and has at least `size` entries. With one `otherwise`, there is no wait. */
  async covering(size: number, otherwise?: Checkpoint): Promise<Checkpoint> {
    const covers = (each?: Checkpoint) => each !== undefined && each.quorumMet && each.size >= size;
    const checkpoint = await poll(() => this.published(), covers, otherwise ? 0 : this.#waitMs);
    if (checkpoint && covers(checkpoint)) return checkpoint;
    if (otherwise) return otherwise;
    if (checkpoint && checkpoint.size >= size) requireQuorum(checkpoint);
    throw new CounterfoilError(
      "quorum_not_met",
      `entry ${size - 1} is logged, but the quorum has not cosigned it yet`,
    );
  }

  /** The entry under such a checkpoint. If that cannot be had it stays as it was, since it is logged all the same. */
  async upgrade(logged: Included, leafHash: Uint8Array): Promise<Included> {
    const { index } = logged;
    try {
      const checkpoint = await this.covering(index + 1);
      const path = `v1/proofs/inclusion?index=${index}&tree_size=${checkpoint.size}`;
      const { proof } = await this.#fewAtOnce(() => this.#transport.json(InclusionReply, { path }));
      checkInclusion(leafHash, index, proof, checkpoint);
      return { index, proof, checkpoint };
    } catch (error) {
      if (error instanceof CounterfoilError && error.kind === "unchecked") return logged;
      throw error;
    }
  }

  /** What `/checkpoint` has now. */
  published(): Promise<Checkpoint | undefined> {
    if (this.#reading && performance.now() < this.#reading.expires) return this.#reading.reply;
    const reply = this.#transport
      .bytesIfThere({ path: "checkpoint" })
      .then((bytes) => bytes && this.#history.accept(textOf(bytes)));
    const reading = (this.#reading = { reply, expires: Infinity });
    const expire = () => (reading.expires = performance.now() + POLL_MS / 2);
    reply.then(expire, expire);
    return reply;
  }
}
