import { requireQuorum } from "../checkpoint/checkpoint.js";
import type { Trust } from "../checkpoint/trust.js";
import { CounterfoilError, type Failure, failureOf } from "../errors.js";
import { readEntry } from "../receipt/entry.js";
import { type Json, parseJson } from "../receipt/json.js";
import type { PinnedKey } from "../receipt/keys.js";
import { type Chunks, type Item, splitStream } from "../receipt/split.js";
import { Chains, type Placement } from "../rules/chain.js";
import { BundleReader, isBundleHeader, type VerifiedBundle } from "./bundle.js";
import { checkPinned, type VerifiedReceipt } from "./receipts.js";

export interface Problem extends Failure {
  line?: number;
}

export interface VerifiedReceipts {
  /** How many receipts had each place in a chain. */
  placed: Record<Placement, number>;
  publicKeys: Set<string>;
  last: VerifiedReceipt;
}

/** Either what a whole file proves, or everything that is wrong with it. */
export type Verdict = { bundle: VerifiedBundle } | { receipts: VerifiedReceipts } | { problems: Problem[] };

interface Judge {
  add(item: Item): void;
  finish(): Verdict;
}

/** Judges files of either kind, receipts or a bundle, as streams. Chains may run on from one file to the next. */
export class FileVerifier {
  readonly #trust: Trust | undefined;
  readonly #keys: readonly PinnedKey[];
  readonly #chains = new Chains();

  /** With both, a bundle's receipts must also be signed by one of `keys`. */
  constructor(trust: Trust | undefined, keys: readonly PinnedKey[]) {
    this.#trust = trust;
    this.#keys = keys;
  }

  async verify(chunks: Chunks): Promise<Verdict> {
    const problems: Problem[] = [];
    let judge: Judge | undefined;
    let line: number | undefined;
    try {
      for await (const items of splitStream(chunks)) {
        for (const item of items) {
          line = item.line;
          if (judge) judge.add(item);
          else judge = this.#begin(item, problems);
        }
        line = undefined;
      }
      if (!judge) throw new CounterfoilError("usage", "the file holds no receipt");
      if (problems.length === 0) return judge.finish();
    } catch (error) {
      problems.push({ line, ...failureOf(error) });
    }
    return { problems };
  }

  #begin(first: Item, problems: Problem[]): Judge {
    let value: Json = null;
    try {
      value = parseJson(first.bytes);
    } catch (error) {
      // With keys, this is one bad line of a receipt file; it is reported below, and the others are judged.
      if (this.#keys.length === 0) throw error;
    }
    if (isBundleHeader(value)) return this.#bundleJudge(value);
    if (this.#keys.length === 0) {
      throw new CounterfoilError(
        "no_trusted_key",
        'this is a receipt, not a bundle, and the key inside it proves nothing: pass its gateway\'s key with --key, or get a bundle with "counterfoil prove"',
      );
    }
    const judge = this.#receiptJudge(problems);
    judge.add(first);
    return judge;
  }

  /** Stops at the first fault: later entries rest on earlier ones. */
  #bundleJudge(header: Json): Judge {
    if (!this.#trust) {
      throw new CounterfoilError(
        "no_trusted_key",
        "this is an evidence bundle: pass the log's trust file with --trust",
      );
    }
    const reader = new BundleReader(header, this.#trust);
    return {
      add: (item) => {
        const entry = reader.add(item);
        if (entry && this.#keys.length > 0) checkPinned(entry, this.#keys);
      },
      finish() {
        const bundle = reader.finish();
        requireQuorum(bundle.checkpoint);
        return { bundle };
      },
    };
  }

  /** Goes on after a fault, so that every bad line is named. */
  #receiptJudge(problems: Problem[]): Judge {
    const placed = { starts: 0, follows: 0, continues: 0, unchained: 0, repeats: 0 };
    const publicKeys = new Set<string>();
    let last: VerifiedReceipt;
    let isFirst = true;
    return {
      add: ({ line, bytes }) => {
        try {
          const entry = readEntry(parseJson(bytes));
          last = checkPinned(entry, this.#keys);
          publicKeys.add(last.publicKey);
          placed[this.#chains.add(entry, isFirst)]++;
        } catch (error) {
          problems.push({ line, ...failureOf(error) });
        }
        isFirst = false;
      },
      finish: () => ({ receipts: { placed, publicKeys, last } }),
    };
  }
}
