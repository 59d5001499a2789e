import type * as v from "valibot";
import type { Checkpoint } from "../checkpoint/checkpoint.js";
import { concat } from "../crypto/bytes.js";
import { CounterfoilError, present } from "../errors.js";
import { leafHash } from "../merkle/hash.js";
import { checkInclusion, type Memo, type Proof } from "../merkle/verify.js";
import type { Entry } from "../receipt/entry.js";
import { BatchReply, type Finding } from "./api.js";
import type { History } from "./history.js";
import { pause } from "./http.js";
import { errorFrom, type Transport } from "./transport.js";

/** Well inside the server's limits, and small enough that the first answers come soon. */
const BATCH_ENTRIES = 1000;
const BATCH_BYTES = 2 << 20;
const NEWLINE = Uint8Array.of(0x0a);

/** An entry that is proved to be in a tree that the log signed. */
export interface Logged {
  index: number;
  receiptHash: string;
  /** It was in the log already; that includes an attempt of this very call whose reply was lost. */
  duplicate: boolean;
  findings: Finding[];
  proof: Proof;
  checkpoint: Checkpoint;
  /** That of the checkpoint, under the caller's own trust file. */
  status: Checkpoint["status"];
}

interface Queued extends Pick<Entry, "leaf" | "hash"> {
  resolve: (logged: Logged) => void;
  reject: (error: unknown) => void;
}

type Reply = v.InferOutput<typeof BatchReply>;

/** Sends entries in the order given. One request is out at a time, and takes whatever queued during the last. */
export class Appender {
  readonly #transport: Transport;
  readonly #history: History;
  readonly #queue: Queued[] = [];
  #sending = false;

  constructor(transport: Transport, history: History) {
    this.#transport = transport;
    this.#history = history;
  }

  append({ leaf, hash }: Pick<Entry, "leaf" | "hash">): Promise<Logged> {
    return new Promise((resolve, reject) => {
      this.#queue.push({ leaf, hash, resolve, reject });
      if (this.#sending) return;
      this.#sending = true;
      // Calls made in the same turn share the first request.
      queueMicrotask(() => void this.#send());
    });
  }

  async #send(): Promise<void> {
    let settling = Promise.resolve();
    // The size that the next checkpoint will most likely be compared with. Asking now saves a round trip.
    let since = this.#history.newest?.size;
    while (this.#queue.length > 0) {
      const batch = this.#takeBatch();
      try {
        const body = concat(batch.flatMap(({ leaf }) => [leaf, NEWLINE]));
        const path = since === undefined ? "v1/receipts" : `v1/receipts?since=${since}`;
        const reply = await this.#transport.json(BatchReply, { path, body });
        await settling;
        // The ledger works on the next batch while this one's proofs are checked, if that gets to leave first.
        const settle = this.#settle.bind(this, batch, reply, since);
        settling = this.#queue.length >= BATCH_ENTRIES / 2 ? pause(2).then(settle) : settle();
        since = reply.tree_size;
      } catch (error) {
        // Sending what is queued behind would put it ahead of this batch.
        for (const { reject } of [...batch, ...this.#queue.splice(0)]) reject(error);
      }
    }
    this.#sending = false;
  }

  #takeBatch(): Queued[] {
    let bytes = 0;
    const overflow = this.#queue.findIndex(
      ({ leaf }, i) => i === BATCH_ENTRIES || (bytes += leaf.length) > BATCH_BYTES,
    );
    return this.#queue.splice(0, overflow < 0 ? Infinity : overflow);
  }

  async #settle(
    batch: Queued[],
    { checkpoint: note, consistency, results }: Reply,
    since: number | undefined,
  ): Promise<void> {
    let checkpoint;
    try {
      if (results.length !== batch.length) {
        throw new CounterfoilError(
          "bad_reply",
          `the ledger answered ${batch.length} entries with ${results.length} results`,
        );
      }
      checkpoint = await this.#history.accept(note, { from: since, proof: consistency });
    } catch (error) {
      for (const { reject } of batch) reject(error);
      return;
    }
    const memo: Memo = [];
    for (const [i, { leaf, hash, resolve, reject }] of batch.entries()) {
      const result = present(results[i]);
      try {
        // The line of a batch that the caller never saw would only mislead.
        if ("error" in result)
          throw errorFrom({ ...result.error, message: result.error.message.replace(/^line \d+: /, "") });
        const { index, duplicate, findings, proof } = result;
        checkInclusion(leafHash(leaf), index, proof, checkpoint, memo);
        resolve({
          index,
          receiptHash: hash,
          duplicate,
          findings,
          proof,
          checkpoint,
          status: checkpoint.status,
        });
      } catch (error) {
        reject(error);
      }
    }
  }
}
