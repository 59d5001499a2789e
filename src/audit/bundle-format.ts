import * as v from "valibot";
import { textOf } from "../crypto/bytes.js";
import { CounterfoilError } from "../errors.js";
import type { Proof } from "../merkle/verify.js";
import { checkVersion, isOfFormat } from "../receipt/document.js";
import { type Entry, readEntry } from "../receipt/entry.js";
import type { Json } from "../receipt/json.js";
import { Count, shaped } from "../receipt/shape.js";

// An evidence bundle is a JSON array: a header, then entries in log order, each followed by any disclosures of its
// fields. It holds nothing that goes unchecked.

const FORMAT = "counterfoil.bundle";
/** A bundle says 2 only if it may hold disclosures, so that earlier releases still read the rest. */
const BUNDLE_VERSION = 2;

const Header = v.strictObject({
  format: v.literal(FORMAT),
  version: v.picklist([1, BUNDLE_VERSION]),
  checkpoint: v.string(),
});

export function readHeader(value: Json): v.InferOutput<typeof Header> {
  if (!isBundleHeader(value))
    throw new CounterfoilError("unsupported_format", "this is not an evidence bundle: it has no header");
  checkVersion(value, "the bundle", BUNDLE_VERSION);
  return shaped(Header, value, "the bundle's header");
}

/** Why an entry is there: the bundle is about it, one of those cites it, or a key rests on it. */
const REASONS = ["receipt", "cited", "control"] as const;
export type Reason = (typeof REASONS)[number];

const entry = v.optional(v.unknown());
const Member = v.strictObject({
  index: Count,
  receipt: entry,
  cited: entry,
  control: entry,
  proof: v.array(v.string()),
});

export function readMember(value: Json): { index: number; entry: Entry; proof: Proof; as: Reason } {
  const member = shaped(Member, value, "the bundle's entry");
  const [as, other] = REASONS.filter((reason) => reason in member);
  if (!as || other)
    throw new CounterfoilError("malformed", 'a bundle\'s entry has one of "receipt", "cited" and "control"');
  return { index: member.index, entry: readEntry(member[as] as Json), proof: member.proof, as };
}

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

export function bundleHeader(checkpoint: string, { discloses = false } = {}): v.InferOutput<typeof Header> {
  return { format: FORMAT, version: discloses ? BUNDLE_VERSION : 1, checkpoint };
}

export function bundleStart(checkpoint: string, options?: { discloses: boolean }): string {
  return `[\n${JSON.stringify(bundleHeader(checkpoint, options))}`;
}

/** The entry stands in the very bytes that the log holds. */
export function bundleLine({ index, as, leaf, proof }: BundleEntry): string {
  return `{"index":${index},"${as}":${textOf(leaf)},"proof":${JSON.stringify(proof)}}`;
}

export function isBundleHeader(value: Json): boolean {
  return isOfFormat(value, FORMAT);
}
