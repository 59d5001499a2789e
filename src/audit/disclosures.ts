import { utf8 } from "../crypto/bytes.js";
import { CounterfoilError, quote, within } from "../errors.js";
import type { SaltedField } from "../receipt/commitment.js";
import {
  checkDisclosure,
  type DisclosedField,
  type Disclosure,
  disclosuresOf,
  isDisclosure,
  parentOf,
  readDisclosure,
  ShownFields,
} from "../receipt/disclosure.js";
import { type Entry, readReceipt } from "../receipt/entry.js";
import { MAX_DEPTH, MAX_TEXT_BYTES, parseJson, toJson } from "../receipt/json.js";
import { type Chunks, splitStream } from "../receipt/split.js";
import { BUNDLE_END, bundleStart, readHeader, readMember, SEPARATOR } from "./bundle-format.js";
import { checkPinned, type Keys, pin } from "./receipts.js";

/** Disclosures of the named fields of any receipt. `fields` are all that its `committed_fields_root` commits to. */
export function disclose(
  receipt: unknown,
  fields: readonly SaltedField[],
  names: readonly string[],
): Disclosure[] {
  const absent = names.find((name) => !fields.some((field) => field.name === name));
  if (absent !== undefined) throw new CounterfoilError("usage", `there is no field ${quote(absent)}`);
  return disclosuresOf(readReceipt(toJson(receipt)), fields, (name) => names.includes(name));
}

/** Proves that one of `keys` signed the receipt, and that it commits to the disclosed field. */
export function verifyDisclosure(receipt: unknown, disclosure: unknown, keys: Keys): DisclosedField {
  const entry = readReceipt(toJson(receipt));
  checkPinned(entry, pin(keys));
  return checkDisclosure(entry, readDisclosure(toJson(disclosure)));
}

/** Checks an entry's disclosures, and returns them without repeats. */
export function checkAll(entry: Entry, disclosures: readonly Disclosure[]): Disclosure[] {
  const shown = new ShownFields();
  return disclosures.filter((each) => shown.add(entry.hash, checkDisclosure(entry, each)));
}

/** Disclosures that travel apart from their receipts. */
export class LooseDisclosures {
  readonly #byParent = new Map<string, Disclosure[]>();

  /** Takes those in a file of any kind, such as a bundle. */
  async read(name: string, chunks: Chunks): Promise<void> {
    let hasAny = false;
    for await (const items of splitStream(chunks)) {
      for (const { line, bytes } of items) {
        const place = `${name}, line ${line}`;
        const value = within(place, () => parseJson(bytes, MAX_DEPTH + 1));
        if (!isDisclosure(value)) continue;
        this.add(within(place, () => readDisclosure(value)));
        hasAny = true;
      }
    }
    if (!hasAny) throw new CounterfoilError("usage", `${name} holds no disclosure`);
  }

  add(disclosure: Disclosure): void {
    const others = this.#byParent.get(parentOf(disclosure));
    if (others) others.push(disclosure);
    else this.#byParent.set(parentOf(disclosure), [disclosure]);
  }

  /** Those of this entry, unchecked. They are given out once. */
  take({ hash }: Pick<Entry, "hash">): Disclosure[] {
    const own = this.#byParent.get(hash) ?? [];
    this.#byParent.delete(hash);
    return own;
  }

  /** What was never taken was never checked. */
  requireNoneLeft(): void {
    const [parent] = this.#byParent.keys();
    if (parent !== undefined)
      throw new CounterfoilError(
        "usage",
        `a disclosure is for the receipt ${parent}, which is not among those given`,
      );
  }
}

interface Adding {
  /** For an entry that the bundle is about, or that those cite. */
  disclosuresFor: (entry: Entry) => Disclosure[] | Promise<Disclosure[]>;
  /** Told of each that the bundle has already, which stays. */
  onEarlier?: (disclosure: Disclosure) => void;
}

/** The text of a bundle with more disclosures, in pieces. It checks those, and leaves the rest to whoever verifies it. */
export async function* withDisclosures(
  bundle: Chunks,
  { disclosuresFor, onEarlier }: Adding,
): AsyncGenerator<string> {
  let hasHeader = false;
  let added = new Set<string>();
  for await (const items of splitStream(bundle)) {
    let text = "";
    for (const { line, bytes } of items) {
      const value = within(`line ${line}`, () => parseJson(bytes, MAX_DEPTH + 1));
      if (!hasHeader) {
        text += bundleStart(readHeader(value).checkpoint, { discloses: true });
        hasHeader = true;
      } else if (isDisclosure(value)) {
        const earlier = readDisclosure(value);
        onEarlier?.(earlier);
        if (!added.has(earlier.name)) text += lineOf(earlier);
      } else {
        const { index, entry, as } = within(`line ${line}`, () => readMember(value));
        const more = as === "control" ? [] : await disclosuresFor(entry);
        const lines = within(`entry ${index}`, () => checkAll(entry, more).map(lineOf));
        added = new Set(more.map(({ name }) => name));
        text += SEPARATOR + JSON.stringify(value) + lines.join("");
      }
    }
    yield text;
  }
  if (!hasHeader) readHeader(null);
  yield BUNDLE_END;
}

/** Returns the text of an evidence bundle with these added. */
export async function addDisclosures(bundle: string, disclosures: readonly unknown[]): Promise<string> {
  const loose = new LooseDisclosures();
  for (const each of disclosures) loose.add(readDisclosure(toJson(each)));
  let text = "";
  for await (const piece of withDisclosures([utf8(bundle)], { disclosuresFor: (entry) => loose.take(entry) }))
    text += piece;
  loose.requireNoneLeft();
  return text;
}

function lineOf(disclosure: Disclosure): string {
  const line = JSON.stringify(disclosure);
  if (utf8(line).length <= MAX_TEXT_BYTES) return SEPARATOR + line;
  throw new CounterfoilError(
    "usage",
    `the field ${quote(disclosure.name)} is over 1 MiB, which a bundle cannot hold`,
  );
}
