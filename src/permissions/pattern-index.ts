// Finds, among many patterns, the few that a text could match.

import { matchesAgent } from "../rules/agents.js";

/** Matching the words themselves would overflow the stack on one of some million letters. */
const BETWEEN_WORDS = /[^\p{L}\p{N}]/u;
const KEY = /(?<![\p{L}\p{N}*])[\p{L}\p{N}]+\*?/gu;

export function append<K, V>(map: Map<K, V[]>, key: K, value: V): void {
  const values = map.get(key);
  if (values) values.push(value);
  else map.set(key, [value]);
}

/**
 * A text that matches a pattern holds each of the pattern's words, or a word that starts so where a `*`
 * follows. Each pattern is filed under its rarest word, so a lookup does not grow with their number.
 */
export class PatternIndex<T> {
  readonly #filed = new Map<string, T[]>();
  readonly #wordless: T[] = [];
  readonly #prefixLengths = new Set<number>();

  constructor(entries: readonly (readonly [pattern: string, item: T])[]) {
    const keyed = entries.map(([pattern, item]) => ({ item, keys: pattern.toLowerCase().match(KEY) ?? [] }));
    const counts = new Map<string, number>();
    for (const key of keyed.flatMap(({ keys }) => keys)) counts.set(key, (counts.get(key) ?? 0) + 1);
    for (const { item, keys } of keyed) {
      const [rarest] = keys.toSorted((a, b) => (counts.get(a) ?? 0) - (counts.get(b) ?? 0));
      if (rarest === undefined) this.#wordless.push(item);
      else append(this.#filed, rarest, item);
      if (rarest?.endsWith("*")) this.#prefixLengths.add(rarest.length - 1);
    }
  }

  candidates(text: string): readonly T[] {
    if (this.#filed.size === 0) return this.#wordless;
    const found = new Set(this.#wordless);
    for (const word of new Set(text.toLowerCase().split(BETWEEN_WORDS))) {
      for (const item of this.#filed.get(word) ?? []) found.add(item);
      for (const length of this.#prefixLengths) {
        if (length > word.length) continue;
        for (const item of this.#filed.get(`${word.slice(0, length)}*`) ?? []) found.add(item);
      }
    }
    return [...found];
  }
}

/** For a text that is only known up to some point, where words tell nothing: files patterns by how they start. */
export class StartIndex<T> {
  /** By all the literal words that a pattern starts with, and by each shorter run of them. */
  readonly #at = new Map<string, T[]>();
  readonly #under = new Map<string, T[]>();
  #mostWords = 0;

  add(pattern: string, item: T): void {
    const starts = startsOf(pattern, Infinity);
    this.#mostWords = Math.max(this.#mostWords, starts.length);
    append(this.#at, starts.pop() ?? "", item);
    for (const start of starts) append(this.#under, start, item);
  }

  *candidates(pattern: string): Generator<T> {
    const starts = startsOf(pattern, this.#mostWords);
    for (const start of starts) yield* this.#at.get(start) ?? [];
    yield* this.#under.get(starts.at(-1) ?? "") ?? [];
  }
}

/** "", "git " and "git push " for `git push -*`. */
function startsOf(pattern: string, most: number): string[] {
  const [literal = ""] = pattern.split("*", 1);
  const starts = [""];
  for (let at = literal.indexOf(" "); at >= 0 && starts.length < most; at = literal.indexOf(" ", at + 1))
    starts.push(literal.slice(0, at + 1));
  return starts;
}

/** Whether some text matches both patterns. */
export function overlap(a: string, b: string): boolean {
  if (!a.includes("*")) return matchesAgent(b, a);
  if (!b.includes("*")) return matchesAgent(a, b);
  // A star on each side takes in whatever the other has in the middle, so only the ends can disagree.
  const [headA, headB] = [a.slice(0, a.indexOf("*")), b.slice(0, b.indexOf("*"))];
  const [tailA, tailB] = [a.slice(a.lastIndexOf("*") + 1), b.slice(b.lastIndexOf("*") + 1)];
  return (
    (headA.startsWith(headB) || headB.startsWith(headA)) && (tailA.endsWith(tailB) || tailB.endsWith(tailA))
  );
}
