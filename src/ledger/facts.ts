import {
  type Fact,
  type Known,
  known,
  needs,
  type Ruled,
  type RuleState,
  waiterKeys,
} from "../rules/rulebook.js";
import type { Reads, Write } from "../store/store.js";
import { decodeJson, encodeJson, factKey } from "./layout.js";

interface Row {
  key: Uint8Array;
  fact: Fact | undefined;
  isChanged: boolean;
}

/** The part of the rulebook's state that one commit reads, and what it changes there. */
export class Facts implements RuleState {
  readonly #rows = new Map<string, Row>();

  static async neededBy(store: Reads, entries: readonly Pick<Ruled, "hash" | "claims">[]): Promise<Facts> {
    const facts = new Facts();
    await facts.#load(store, entries.map(needs));
    await facts.#load(
      store,
      Array.from(new Set(entries.map(({ hash }) => hash)), (hash) => waiterKeys(hash, facts)),
    );
    return facts;
  }

  get(key: string): Fact | undefined {
    return this.#rows.get(key)?.fact;
  }

  set(key: string, fact: Fact | undefined): void {
    const row = this.#rowOf(key);
    row.fact = fact;
    row.isChanged = true;
  }

  delete(key: string): void {
    this.set(key, undefined);
  }

  writes(): Write[] {
    const writes = [];
    for (const { key, fact, isChanged } of this.#rows.values()) {
      if (isChanged) writes.push({ key, value: fact && encodeFact(fact) });
    }
    return writes;
  }

  async #load(store: Reads, needed: string[][]): Promise<void> {
    const rows: Row[] = [];
    for (const keys of needed) for (const key of keys) if (!this.#rows.has(key)) rows.push(this.#rowOf(key));
    if (rows.length === 0) return;
    const values = await store.get(rows.map(({ key }) => key));
    rows.forEach((row, i) => (row.fact = decodeFact(values[i])));
  }

  #rowOf(key: string): Row {
    let row = this.#rows.get(key);
    if (!row) this.#rows.set(key, (row = { key: factKey(key), fact: undefined, isChanged: false }));
    return row;
  }
}

/** What the store says of the entries with these receipt hashes. */
export async function knownUnder(store: Reads, hashes: readonly string[]): Promise<(Known | undefined)[]> {
  return (await store.get(hashes.map(factKey))).map((value) => known(decodeFact(value)));
}

export async function indexesOf(store: Reads, hashes: readonly string[]): Promise<(number | undefined)[]> {
  return (await knownUnder(store, hashes)).map((entry) => entry?.index);
}

type Plain = [index: number, signer: string, sequence: Known["sequence"] | null, successor: number | null];

/** Nearly every row is a plain receipt's. Without member names it is half the size, and compaction rewrites it often. */
function encodeFact(fact: Fact): Uint8Array {
  const entry = known(fact);
  return encodeJson(
    entry && !entry.approval ? [entry.index, entry.signer, entry.sequence, entry.successor] : fact,
  );
}

function decodeFact(value: Uint8Array | undefined): Fact | undefined {
  const stored = value && (decodeJson(value) as Fact | Plain);
  if (!Array.isArray(stored)) return stored;
  const [index, signer, sequence, successor] = stored;
  return { index, signer, sequence: sequence ?? undefined, successor: successor ?? undefined };
}
