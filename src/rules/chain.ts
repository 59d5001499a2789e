import { base64 } from "../crypto/bytes.js";
import { CounterfoilError, quote, within } from "../errors.js";
import type { Entry } from "../receipt/entry.js";
import type { Json } from "../receipt/json.js";
import { HASH_PATTERN } from "../receipt/shape.js";

/**
 * What adding a receipt did: it `starts` a chain, `follows` an earlier receipt, `continues` a chain whose start
 * was not given, is `unchained` (it has no link or sequence), or `repeats` an earlier receipt.
 */
export type Placement = "starts" | "follows" | "continues" | "unchained" | "repeats";

/** Follows chains by hash link, through receipts in the order given. They have no id, and may interleave. */
export class Chains {
  readonly #seen = new Map<string, { sequence: Json | undefined; followed: boolean }>();
  /** What the first receipts of files link to, where that has not been seen. */
  readonly #awaited = new Map<string, { file: number; sequence: Json | undefined }>();
  /** Of the receipts that name their key by id. A bare pinned key accepts any id, which allows a second spelling. */
  readonly #signatures = new Set<string>();
  #file = 0;

  /** A receipt that `opensFile` may link to one that was not given. Files may come in any order. */
  add({ hash, receipt, claims, signature }: Entry, opensFile: boolean): Placement {
    if (opensFile) this.#file++;
    if (this.#seen.has(hash)) return "repeats";
    if ("id" in claims.key && this.#signatures.size === this.#signatures.add(base64.encode(signature)).size) {
      throw new CounterfoilError(
        "respelled_signature",
        'respelled signature: an earlier receipt, under another "key_id"',
      );
    }
    const { sequence, previous_receipt_hash: link } = receipt;
    const successor = this.#awaited.get(hash);
    // Kept even if it is out of place, so that one fault is reported once.
    this.#seen.set(hash, { sequence, followed: successor !== undefined });
    if (successor?.file === this.#file) {
      throw new CounterfoilError(
        "chain_gap",
        "broken chain: the file's first receipt follows this one, so one of them was moved",
      );
    }
    if (successor)
      within("its successor in an earlier file", () => checkFollows(successor.sequence, sequence));

    if (link === undefined && sequence === undefined) return "unchained";
    if (link === undefined || link === null) {
      checkSequence(sequence, sequence === undefined ? undefined : 0, "a first receipt");
      return "starts";
    }
    if (typeof link !== "string" || !HASH_PATTERN.test(link)) {
      throw new CounterfoilError(
        "chain_gap",
        'broken chain: "previous_receipt_hash" is not null or a receipt hash',
      );
    }

    const previous = this.#seen.get(link);
    if (previous ? previous.followed : this.#awaited.has(link)) {
      throw new CounterfoilError("chain_fork", `forked chain: another receipt already follows ${link}`);
    }
    if (previous) {
      previous.followed = true;
      checkFollows(sequence, previous.sequence);
      return "follows";
    }
    if (!opensFile) {
      throw new CounterfoilError(
        "chain_gap",
        `broken chain: it links to ${link}, which is no earlier receipt; one was removed, changed or moved`,
      );
    }
    this.#awaited.set(link, { file: this.#file, sequence });
    return "continues";
  }
}

function checkFollows(sequence: Json | undefined, previous: Json | undefined): void {
  checkSequence(
    sequence,
    typeof previous === "number" ? previous + 1 : undefined,
    "the receipt after its predecessor",
  );
}

function checkSequence(sequence: Json | undefined, expected: number | undefined, whose: string): void {
  if (sequence === expected) return;
  const found =
    typeof sequence === "number"
      ? sequence
      : sequence === undefined
        ? "none"
        : quote(JSON.stringify(sequence));
  throw new CounterfoilError(
    "chain_sequence",
    `wrong sequence: it has ${found}, where ${whose} has ${expected ?? "none"}`,
  );
}
