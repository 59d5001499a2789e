import { type Finding, findingsOf, type Ruling, TOPICS } from "../rules/rulebook.js";
import type { Scratch, Table } from "../store/scratch.js";

/** One entry's findings on one topic: as the last report gave them, and as they are. */
interface Change {
  before: Finding[];
  now: Finding[];
}

/** The audit's own findings, and which of them a report has yet to give. */
export class Findings {
  readonly #open: Table<Finding[]>;
  readonly #changes: Table<Change>;
  readonly #count: Table<number>;

  constructor(scratch: Scratch) {
    this.#open = scratch.table("finding");
    this.#changes = scratch.table("finding-change");
    this.#count = scratch.table("finding-count");
  }

  /** Reported or not. */
  get openCount(): number {
    return this.#count.get("") ?? 0;
  }

  add(ruling: Ruling): void {
    const key = ruling.index * TOPICS.length + TOPICS.indexOf(ruling.topic);
    const [replaced, now] = [this.#open.get(key) ?? [], findingsOf(ruling)];
    const before = this.#changes.get(key)?.before ?? replaced;
    this.#open.set(key, now.length > 0 ? now : undefined);
    this.#changes.set(key, now.length + before.length > 0 ? { before, now } : undefined);
    this.#count.set("", this.openCount + now.length - replaced.length);
  }

  async *opened(): AsyncGenerator<Finding> {
    for await (const { before, now } of this.#changes.values()) yield* onlyIn(now, before);
  }

  async *closed(): AsyncGenerator<Finding> {
    for await (const { before, now } of this.#changes.values()) yield* onlyIn(before, now);
  }

  markReported(): Promise<void> {
    return this.#changes.clear();
  }
}

function onlyIn(findings: Finding[], others: Finding[]): Finding[] {
  return findings.filter(({ code }) => !others.some((other) => other.code === code));
}
