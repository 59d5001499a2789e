import { CounterfoilError, quote } from "../errors.js";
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

  /** With `mayContinue`, a link to a receipt that was not given is no fault. */
  add({ hash, receipt }: Entry, mayContinue: boolean): Placement {
    if (this.#seen.has(hash)) return "repeats";
    const { sequence, previous_receipt_hash: link } = receipt;
    // Kept even if it is out of place, so that one fault is reported once.
    this.#seen.set(hash, { sequence, followed: false });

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
    if (!previous) {
      if (!mayContinue) {
        throw new CounterfoilError(
          "chain_gap",
          `broken chain: it links to ${link}, which is no earlier receipt; one was removed, changed or moved`,
        );
      }
      return "continues";
    }
    if (previous.followed)
      throw new CounterfoilError("chain_fork", `forked chain: another receipt already follows ${link}`);
    previous.followed = true;
    const expected = typeof previous.sequence === "number" ? previous.sequence + 1 : undefined;
    checkSequence(sequence, expected, "the receipt after its predecessor");
    return "follows";
  }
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
