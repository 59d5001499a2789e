import { parseDecimal } from "../checkpoint/body.js";
import { openSignedHead, type SignedHead } from "../checkpoint/checkpoint.js";
import { cosignedAt, isCosigner } from "../checkpoint/cosignature.js";
import { lineOf, parseNote } from "../checkpoint/note.js";
import type { Trust, TrustedWitness } from "../checkpoint/trust.js";
import * as protocol from "../checkpoint/witness-protocol.js";
import { CounterfoilError, quote, rethrowIfBug, within } from "../errors.js";
import { type Answer, exchange, httpPrefix } from "./http.js";

export type WitnessAnswer =
  /** A cosignature line that has been verified. */
  | { line: string; time: number }
  /** The size that the witness says it cosigned last. Nothing vouches for it. */
  | { size: number }
  | { status: number; message: string; retryAfterMs: number };

/** A checkpoint that the log is proved to have signed. It is evidence of that, whoever showed it. */
export interface Shown extends SignedHead {
  /** Undefined unless the witness is proved to have cosigned it too. */
  cosignedAt: number | undefined;
}

/** Talks to one witness without believing it. Its errors are all of the kind "unchecked". */
export class WitnessClient {
  readonly #witness: TrustedWitness;
  readonly #limits: { timeoutMs: number; signal?: AbortSignal };

  constructor(witness: TrustedWitness, limits: { timeoutMs: number; signal?: AbortSignal }) {
    this.#witness = witness;
    this.#limits = limits;
  }

  async addCheckpoint(submission: protocol.Submission): Promise<WitnessAnswer> {
    const { key } = this.#witness;
    if (!isCosigner(key)) throw new CounterfoilError("usage", `its key has the unknown type ${key.type}`);
    const { status, text, retryAfterMs } = await this.#ask(
      "add-checkpoint",
      protocol.formatSubmission(submission),
    );
    const size = status === 409 ? parseDecimal(text.trim()) : undefined;
    if (size !== undefined) return { size };
    if (status !== 200) return { status, message: describe(status, text), retryAfterMs };

    const verified = () => {
      const signed = parseNote(submission.note).text;
      const note = parseNote(`${signed}\n${text}`);
      // An empty line in the reply would move the end of the text, and the witness would have signed another.
      const time = note.text === signed ? cosignedAt(note, key) : undefined;
      if (!time) throw new CounterfoilError("bad_reply", "it has no dated line of the key in the trust file");
      return { line: lineOf(note, key), time };
    };
    return within("its answer is no cosignature", verified, "bad_reply");
  }

  /** Undefined if it shows none. */
  async held(origin: string, trust: Pick<Trust, "logs">): Promise<Shown | undefined> {
    const { status, text } = await this.#ask(`${protocol.originHash(origin)}/checkpoint`);
    if (status === 404) return undefined;
    if (status !== 200) throw new CounterfoilError("bad_reply", describe(status, text));
    const head = within(
      "what it shows is no checkpoint of this log",
      () => openSignedHead(text, trust),
      "bad_reply",
    );
    if (head.origin !== origin)
      throw new CounterfoilError("bad_reply", `it shows a checkpoint of ${quote(head.origin)}`);
    try {
      return { ...head, cosignedAt: cosignedAt(parseNote(text), this.#witness.key) };
    } catch (error) {
      rethrowIfBug(error);
      return { ...head, cosignedAt: undefined };
    }
  }

  async #ask(path: string, body?: string): Promise<Answer & { text: string }> {
    const { url } = this.#witness;
    if (url === undefined) throw new CounterfoilError("usage", "the trust file has no URL for it");
    const prefix = httpPrefix(url, "its URL");
    const options = { peer: prefix.href, body, maxBytes: protocol.MAX_MESSAGE_BYTES, ...this.#limits };
    const answer = await exchange(new URL(path, prefix), options);
    // Signatures are checked over this text, so bytes that were no UTF-8 cannot pass.
    return { ...answer, text: new TextDecoder().decode(answer.body) };
  }
}

function describe(status: number, text: string): string {
  return `it answered ${status}${text.trim() && ` ${quote(text.trim())}`}`;
}
