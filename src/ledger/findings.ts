import { type Finding, findingsOf, type Ruling, TOPICS } from "../rules/rulebook.js";
import type { Reads, Write } from "../store/store.js";
import { decodeJson, encodeJson, rulingKey } from "./layout.js";

export function rulingWrite(ruling: Ruling): Write {
  const { index, topic, findings } = ruling;
  return { key: rulingKey(index, topic), value: findings.length > 0 ? encodeJson(ruling) : undefined };
}

/** The open findings of each of these entries. */
export async function readFindings(store: Reads, indexes: readonly number[]): Promise<Finding[][]> {
  if (indexes.length === 0) return [];
  const values = await store.get(indexes.flatMap((index) => TOPICS.map((topic) => rulingKey(index, topic))));
  return indexes.map((_, i) => values.slice(i * TOPICS.length, (i + 1) * TOPICS.length).flatMap(decode));
}

/**
 * The open findings of the entries `from` up to `to`, in log order, and the index to go on from.
 * A page ends between entries, so it may have a few more than `limit` if that is less than one entry has.
 */
export async function listFindings(
  store: Reads,
  from: number,
  to: number,
  limit: number,
): Promise<{ items: Finding[]; next: number | undefined }> {
  const rows = await store.scan({ from: rulingKey(from), to: rulingKey(to), limit: limit + TOPICS.length });
  const found = rows.flatMap(([, value]) => decode(value));
  const beyond = found[limit]?.index;
  if (beyond === undefined) return { items: found, next: undefined };
  const next = beyond === found[0]?.index ? beyond + 1 : beyond;
  return { items: found.filter(({ index }) => index < next), next };
}

function decode(value: Uint8Array | undefined): Finding[] {
  return value ? findingsOf(decodeJson(value) as Ruling) : [];
}
