import { requireFresh } from "../checkpoint/checkpoint.js";
import type { Trust } from "../checkpoint/trust.js";
import { CounterfoilError, type Failure, failureOf } from "../errors.js";
import { type Step, stepOf, verifiedAhead } from "../receipt/ahead.js";
import { checkDisclosure, isDisclosure } from "../receipt/disclosure.js";
import { type Entry, readReceipt } from "../receipt/entry.js";
import { isSigningFailure } from "../receipt/formats/protect-mcp.js";
import { type Json, parseJson } from "../receipt/json.js";
import type { Chunks, Item } from "../receipt/split.js";
import { peek, receiptItems } from "../receipt/stream.js";
import { type Admitted, BundleReader, type BundleVerdict, type Revealed } from "./bundle.js";
import { isBundleHeader, type Reason } from "./bundle-format.js";
import { isConflict, type ProvedConflict, readConflict } from "./conflict.js";
import { type Expectations, judgeProofFile, type ProofVerdict, startsTlogProof } from "./proof-file.js";
import { checkPinned, keysNamed } from "./receipts.js";
import { type Placement, ReceiptSequence } from "./sequence.js";

export interface Problem extends Failure {
  line?: number;
}

export interface ReceiptsVerdict {
  /** How many receipts had each place in a chain. */
  placed: Record<Placement, number>;
  publicKeys: Set<string>;
  /** Uses, in this file or an earlier one, of an approval that was not given. */
  usesWithoutApproval: number;
}

/** Either what a whole file proves, or everything that is wrong with it. */
export type Verdict =
  | { bundle: BundleVerdict }
  | { receipts: ReceiptsVerdict }
  | { proof: ProofVerdict }
  | { conflict: ProvedConflict }
  | { problems: Problem[] };

/** A receipt that has passed its own checks. It proves nothing unless its file's verdict is good too. */
export type Seen =
  { entry: Entry; line: number } | { entry: Entry; index: number } | (Admitted & { as: "receipt" | "cited" });

interface Judge {
  read(item: Item): Step<void>;
  keyWithId?(id: string): string | undefined;
  finish(): Verdict;
}

interface Reading {
  file: { name: string };
  problems: Problem[];
  see: (seen: Seen) => void;
  reveal: (field: Revealed) => void;
}

/** Judges files of any kind, as streams. Chains may run on from one file to the next. */
export class FileVerifier {
  readonly #expected: Expectations;
  readonly #sequence = new ReceiptSequence();

  constructor(expected: Expectations) {
    this.#expected = expected;
  }

  async verify(
    name: string,
    chunks: Chunks,
    onSeen: Reading["see"] = () => undefined,
    reveal: Reading["reveal"] = () => undefined,
  ): Promise<Verdict> {
    const problems: Problem[] = [];
    const see = (seen: Seen) => {
      const { entry } = seen;
      const about = { receiptHash: entry.hash, index: "index" in seen ? seen.index : undefined };
      onSeen(seen);
      for (const each of this.#expected.disclosures?.take(entry) ?? [])
        reveal({ ...checkDisclosure(entry, each), ...about });
    };
    let judge: Judge | undefined;
    let line: number | undefined;
    try {
      const { start, all } = await peek(chunks, 64);
      if (startsTlogProof(start)) {
        const proof = await judgeProofFile(all, this.#trustFor("a C2SP proof"), this.#expected);
        if (proof.entry) see({ entry: proof.entry, index: proof.index });
        return { proof };
      }
      if (this.#expected.entry)
        throw new CounterfoilError("usage", "--entry goes only with a .tlog-proof file");

      const begin = (first: Item) => {
        line = first.line;
        judge = this.#begin(first, { file: { name }, problems, see, reveal });
        line = undefined;
        return [];
      };
      async function* batches() {
        for await (const items of receiptItems(all))
          yield items.flatMap((item) =>
            judge ? Object.assign(judge.read(item), { line: item.line }) : begin(item),
          );
      }
      for await (const steps of verifiedAhead(batches(), (id) => judge?.keyWithId?.(id))) {
        for (const step of steps) {
          ({ line } = step);
          step.judge();
          line = undefined;
        }
      }
      if (!judge) throw new CounterfoilError("usage", "the file holds no receipt");
      if (problems.length === 0) return judge.finish();
    } catch (error) {
      problems.push({ line, ...failureOf(error) });
    }
    return { problems };
  }

  #begin(first: Item, reading: Reading): Judge {
    let value: Json = null;
    try {
      value = parseJson(first.bytes);
    } catch (error) {
      // With keys, this is one bad line of a receipt file; it is reported below, and the others are judged.
      if (this.#expected.keys.length === 0) throw error;
    }
    if (isBundleHeader(value)) return this.#bundleJudge(value, reading);
    if (isDisclosure(value))
      throw new CounterfoilError(
        "usage",
        "this file holds disclosures; verify their receipts, with --disclosures naming it",
      );
    if (isConflict(value)) return this.#conflictJudge(value);
    if (this.#expected.maxAge !== undefined)
      throw new CounterfoilError(
        "usage",
        "receipts have no checkpoint, so --max-age cannot be checked; get a bundle",
      );
    if (this.#expected.keys.length === 0) {
      throw new CounterfoilError(
        "no_trusted_key",
        'this is a receipt, not a bundle, and the key inside it proves nothing: pass its gateway\'s key with --key, or get a bundle with "counterfoil prove"',
      );
    }
    const judge = this.#receiptJudge(reading);
    judge.read(first).judge();
    return judge;
  }

  /** Stops at the first fault: later entries rest on earlier ones. */
  #bundleJudge(header: Json, { see, reveal }: Reading): Judge {
    const trust = this.#trustFor("an evidence bundle");
    const reader = new BundleReader(header, trust);
    const take = (member: (Admitted & { as: Reason }) | Revealed) => {
      if ("name" in member) {
        reveal(member);
        return;
      }
      if (member.as === "receipt" && this.#expected.keys.length > 0)
        checkPinned(member.entry, this.#expected.keys);
      if (member.as !== "control") see({ ...member, as: member.as });
    };
    return {
      read({ bytes }) {
        const { entry, judge } = reader.read(bytes);
        return { entry, judge: () => take(judge()) };
      },
      keyWithId: (id) => reader.registry.keys.withId(id)[0],
      finish: () => {
        const bundle = reader.finish();
        requireFresh(bundle.checkpoint, trust, this.#expected.maxAge);
        return { bundle };
      },
    };
  }

  #conflictJudge(value: Json): Judge {
    const conflict = readConflict(value, this.#trustFor("a conflict file"));
    // Nothing after it can undo what it proves.
    return { read: () => ({ judge: () => undefined }), finish: () => ({ conflict }) };
  }

  #trustFor(what: string): Trust {
    if (this.#expected.trust) return this.#expected.trust;
    throw new CounterfoilError("no_trusted_key", `this is ${what}: pass the log's trust file with --trust`);
  }

  /** Goes on after a fault, so that every bad line is named. */
  #receiptJudge({ file, problems, see }: Reading): Judge {
    const placed = { starts: 0, follows: 0, continues: 0, unchained: 0, repeats: 0 };
    const publicKeys = new Set<string>();
    const sequence = this.#sequence;
    let opensFile = true;
    const { keys } = this.#expected;
    return {
      read({ line, bytes }) {
        const place = { file, unit: "line", number: line, opensFile };
        opensFile = false;
        let value: Json = null;
        const read = () => ({ entry: readReceipt((value = parseJson(bytes))) });
        const step = stepOf(read, ({ entry }) => {
          const { publicKey } = checkPinned(entry, keys);
          publicKeys.add(publicKey);
          placed[sequence.add(entry, publicKey, place)]++;
          see({ entry, line });
        });
        function judge(): void {
          try {
            if (isSigningFailure(value)) sequence.passThrough(value, place);
            step.judge();
          } catch (error) {
            problems.push({ line, ...failureOf(error) });
          }
        }
        return { entry: step.entry, judge };
      },
      keyWithId: (id) => keysNamed({ id }, keys)[0]?.publicKey,
      finish: () => ({ receipts: { placed, publicKeys, usesWithoutApproval: sequence.usesWithoutApproval } }),
    };
  }
}
