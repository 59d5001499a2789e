import { type BundleEntry, bundlePlan, formatBundle, type Support } from "../audit/bundle-format.js";
import type { SignedHead } from "../checkpoint/checkpoint.js";
import { present } from "../errors.js";
import type { Claims } from "../receipt/claims.js";
import { HASH_PATTERN } from "../receipt/shape.js";
import { type Grant, groundsOf } from "../rules/keys.js";
import { parseStored } from "./entries.js";
import { indexesOf } from "./facts.js";
import type { Log } from "./log.js";

/** What a bundle about these entries must also hold, in a log of `size` entries. */
export async function supportFor(log: Log, subjects: readonly number[], size: number): Promise<Support> {
  const grants = new Set<Grant>();
  const cited = new Set<number>();
  let lastControl = 0;

  /** Notes what the entries rest on, and returns the new ones that they cite. */
  async function visit(indexes: readonly number[], refsOf: (claims: Claims) => (string | undefined)[]) {
    const hashes = [];
    for (const stored of await log.pick(indexes)) {
      const entry = parseStored(stored);
      // Whether a control entry was in order can depend on any before it.
      if (entry.claims.control) lastControl = Math.max(lastControl, stored.index);
      else grants.add(log.grantOf(entry, stored.index));
      for (const ref of refsOf(entry.claims))
        if (ref !== undefined && HASH_PATTERN.test(ref)) hashes.push(ref);
    }
    const fresh = [];
    for (const index of await indexesOf(log.indexes, hashes)) {
      if (index === undefined || index >= size || cited.has(index)) continue;
      cited.add(index);
      fresh.push(index);
    }
    return fresh;
  }
  // An outcome cites its decision, and that its approval.
  const first = await visit(subjects, ({ decisionRef, approvalRef }) => [decisionRef, approvalRef]);
  await visit(await visit(first, ({ approvalRef }) => [approvalRef]), () => []);

  const earlier = log.registry.controlChain(lastControl).map(({ index }) => index);
  return { control: [...new Set([...earlier, ...[...grants].flatMap(groundsOf)])], cited: [...cited] };
}

export async function bundleOf(
  log: Log,
  head: SignedHead,
  subjects: number[],
  support: Support,
): Promise<string> {
  const plan = bundlePlan(subjects, support);
  const indexes = plan.map(({ index }) => index);
  const [stored, prover] = await Promise.all([log.pick(indexes), log.tree.prover(head.size, indexes)]);
  const entries = plan.map(({ index, as }, i): BundleEntry => ({
    index,
    as,
    leaf: present(stored[i]).leaf,
    proof: prover.inclusion(index),
  }));
  return formatBundle(head.note, entries);
}
