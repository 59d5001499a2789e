import { CounterfoilError, present, quote } from "../errors.js";
import { APPROVAL } from "../receipt/claims.js";
import { type SaltedField, saltedFields } from "../receipt/commitment.js";
import { type Disclosure, disclosuresOf } from "../receipt/disclosure.js";
import type { Entry } from "../receipt/entry.js";
import { partsOf } from "../receipt/exported.js";
import { digestOf } from "../receipt/json.js";
import { HEAD, RECEIPTS } from "./layout.js";
import { policyVersions, recordOf } from "./records.js";
import type { Rows } from "./state.js";

const SUGGESTED = 30;

/** Opens the named fields of a gateway's own receipts. A part's name, such as "args", names all of its fields. */
export class Discloser {
  /** Of the entries that it was shown: its own, and those of them whose values it no longer has. */
  readonly counts = { own: 0, forgotten: 0 };
  /** How often each field was disclosed. */
  readonly disclosed = new Map<string, number>();
  readonly #rows: Rows;
  readonly #names: readonly string[];
  readonly #seen = new Set<string>();
  /** By id. A policy is disclosed once, with the first receipt that names it. */
  #policies: Map<string, SaltedField[]> | undefined;
  /** How many approvals stood before the last receipt that was found. */
  #offset = 0;

  constructor(rows: Rows, names: readonly string[]) {
    this.#rows = rows;
    this.#names = names;
  }

  async disclosuresFor(entry: Entry): Promise<Disclosure[]> {
    const number = await this.#numberOf(entry);
    if (number === undefined) return [];
    this.counts.own++;
    const roots = [await this.#takePolicy(entry.claims.policy), ...(await this.#valuesOf(number, entry))];
    for (const { name } of roots.flat()) this.#seen.add(name);
    const isWanted = (name: string) => this.#names.some((each) => covers(each, name));
    const disclosures = roots.flatMap((fields) => disclosuresOf(entry, fields, isWanted));
    for (const { name } of disclosures) this.disclosed.set(name, (this.disclosed.get(name) ?? 0) + 1);
    return disclosures;
  }

  /** A name that matched nothing is a slip, and must not give a file that looks complete. */
  requireAllFound(): void {
    if (this.counts.own === 0)
      throw new CounterfoilError("not_found", "no receipt in the bundle is this gateway's");
    const missed = this.#names.find((each) => ![...this.disclosed.keys()].some((name) => covers(each, name)));
    if (missed === undefined) return;
    const known = [...this.#seen].sort();
    const erased =
      this.counts.forgotten > 0 ? "; the values of some were erased, or are past the retention period" : "";
    throw new CounterfoilError(
      "not_found",
      `no receipt in the bundle has the field ${quote(missed)}${erased}. Their fields are: ${known.slice(0, SUGGESTED).map(quote).join(", ")}${known.length > SUGGESTED ? " and more" : ""}`,
    );
  }

  async #takePolicy(id = ""): Promise<SaltedField[]> {
    this.#policies ??= new Map(
      (await policyVersions(this.#rows)).map((each) => [each.id, saltedFields(each.content, each.salts)]),
    );
    const fields = this.#policies.get(id) ?? [];
    this.#policies.delete(id);
    return fields;
  }

  /** One list for each root. */
  async #valuesOf(number: number, { receipt, claims }: Entry): Promise<SaltedField[][]> {
    const record = await recordOf(this.#rows, { number, receipt });
    if (record) return Object.values(partsOf(record)).map((parts) => saltedFields(parts, record.salts));
    if (claims.tool !== undefined) this.counts.forgotten++;
    return [];
  }

  /** A receipt's number is its sequence, plus the approvals that were kept before it. */
  async #numberOf({ hash, claims: { link, type } }: Entry): Promise<number | undefined> {
    const wanted = link?.sequence;
    if (typeof wanted !== "number" || !Number.isSafeInteger(wanted) || type === APPROVAL) return undefined;
    let [low, high] = [wanted, (await this.#rows.get(HEAD))?.size ?? 0];
    for (let guess = wanted + this.#offset; low < high; guess = Math.floor((low + high) / 2)) {
      const start = Math.min(Math.max(guess, low), high - 1);
      let [number, receipt] = [start, await this.#rows.get(RECEIPTS(start))];
      while (receipt?.type === APPROVAL && number + 1 < high)
        receipt = await this.#rows.get(RECEIPTS(++number));
      const sequence = receipt?.type === APPROVAL ? Infinity : Number(receipt?.sequence ?? Infinity);
      if (sequence === wanted) {
        this.#offset = number - wanted;
        return digestOf(present(receipt)) === hash ? number : undefined;
      }
      if (sequence < wanted) low = number + 1;
      else high = start;
    }
    return undefined;
  }
}

/** A member's own name may hold a dot, so only a part stands for others. */
function covers(given: string, name: string): boolean {
  return given === name || given === name.split(".", 1)[0];
}
