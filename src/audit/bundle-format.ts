import * as v from "valibot";
import { textOf } from "../crypto/bytes.js";
import type { Proof } from "../merkle/verify.js";
import { isOfFormat } from "../receipt/document.js";
import type { Json } from "../receipt/json.js";
import { Count } from "../receipt/shape.js";

// An evidence bundle is a JSON array: a header, then entries in log order. It holds nothing that goes unchecked.

const FORMAT = "counterfoil.bundle";
export const BUNDLE_VERSION = 1;

export const Header = v.strictObject({
  format: v.literal(FORMAT),
  version: v.literal(BUNDLE_VERSION),
  checkpoint: v.string(),
});

/** Why an entry is there: the bundle is about it, one of those cites it, or a key rests on it. */
export const REASONS = ["receipt", "cited", "control"] as const;
export type Reason = (typeof REASONS)[number];

const entry = v.optional(v.unknown());
export const Member = v.strictObject({
  index: Count,
  receipt: entry,
  cited: entry,
  control: entry,
  proof: v.array(v.string()),
});

export interface BundleEntry {
  index: number;
  leaf: Uint8Array;
  proof: Proof;
  as: Reason;
}

/** The indexes of what a bundle holds besides its subjects. */
export interface Support {
  control: Iterable<number>;
  cited: Iterable<number>;
}

/** Each entry once, in log order, for the weightiest of its reasons. */
export function bundlePlan(
  subjects: Iterable<number>,
  support: Support,
): Pick<BundleEntry, "index" | "as">[] {
  const wanted = { ...support, receipt: subjects };
  const reasons = new Map<number, Reason>();
  for (const reason of REASONS.toReversed()) for (const index of wanted[reason]) reasons.set(index, reason);
  return Array.from(reasons, ([index, as]) => ({ index, as })).sort((a, b) => a.index - b.index);
}

export function formatBundle(checkpoint: string, entries: readonly BundleEntry[]): string {
  return bundleStart(checkpoint) + entries.map((each) => SEPARATOR + bundleLine(each)).join("") + BUNDLE_END;
}

export const SEPARATOR = ",\n";
export const BUNDLE_END = "\n]\n";

export function bundleHeader(checkpoint: string): v.InferOutput<typeof Header> {
  return { format: FORMAT, version: BUNDLE_VERSION, checkpoint };
}

export function bundleStart(checkpoint: string): string {
  return `[\n${JSON.stringify(bundleHeader(checkpoint))}`;
}

/** The entry stands in the very bytes that the log holds. */
export function bundleLine({ index, as, leaf, proof }: BundleEntry): string {
  return `{"index":${index},"${as}":${textOf(leaf)},"proof":${JSON.stringify(proof)}}`;
}

export function isBundleHeader(value: Json): boolean {
  return isOfFormat(value, FORMAT);
}
