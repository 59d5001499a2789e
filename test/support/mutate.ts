import fc from "fast-check";
import { expect } from "vitest";
import { rethrowIfBug } from "../../src/errors.js";
import type { Json, JsonObject } from "../../src/receipt/json.js";
import { at } from "./receipts.js";

// Valid samples with up to three edits each. Random input would seldom pass a parser's first check.

/** Wraps around what it picks from. Without bias, the end of a sample is edited as often as its start. */
const place = fc.noBias(fc.nat(1 << 20));
const pick = <T>(items: readonly T[], n: number) => at(items, n % items.length);
const few = <T>(edit: fc.Arbitrary<T>) => fc.array(edit, { maxLength: 3 });

const INHERITED = ["__proto__", "constructor", "toString", "toJSON", "length"];
const NUMBERS = [0, 1, 2, -1, 0.5, 255, 256, 2 ** 32, 2 ** 53 - 1, 2 ** 53, 1e21, -1e300];
const TIMES = ["0000-01-01T00:00:00+23:59", "9999-12-31T23:59:60.9999-23:59", "2026-02-30T00:00:00Z"];
const MARKS = [
  "",
  "\0",
  "\t",
  "\n",
  "\r\n",
  "\u2028",
  "\ufeff",
  "\ud800",
  "😀",
  ...'—+=/*#%"\\ ,:[]{}'.split(""),
];

const word = fc.oneof(
  fc.constantFrom(...MARKS),
  fc.constantFrom(...INHERITED, ...TIMES, ...NUMBERS.map(String), "00", "9".repeat(400)),
  fc.string({ unit: "binary", maxLength: 4 }),
);

/** Repeats, replaces or edits a line, a word or a character. What comes in may be from any of the samples. */
export function textMutants(samples: readonly string[]): fc.Arbitrary<string> {
  const unit = fc.constantFrom(/(?<=\n)/, /([\s+/,:"-])/, /(?:)/u);
  const edit = fc.record({ unit, place, cut: fc.nat(1), put: fc.oneof(word, place) });
  return fc.tuple(fc.constantFrom(...samples), few(edit)).map(([sample, edits]) =>
    edits.reduce((text, { unit, place, cut, put }) => {
      const parts = text.split(unit);
      const piece = typeof put === "string" ? put : pick(pick(samples, place).split(unit), put);
      return parts.toSpliced(place % (parts.length + 1), cut, piece).join("");
    }, sample),
  );
}

/** The same as UTF-8, now and then with one byte overwritten. */
export function byteMutants(samples: readonly string[]): fc.Arbitrary<Uint8Array> {
  const damage = fc.oneof({ arbitrary: fc.constant(undefined), weight: 4 }, fc.tuple(place, fc.nat(255)));
  return fc.tuple(textMutants(samples), damage).map(([text, damage]) => {
    const bytes = Buffer.from(text);
    if (damage) bytes[damage[0] % bytes.length] = damage[1];
    return bytes;
  });
}

type Member = [name: string, value: Json];

function membersOf(value: Json): Member[] {
  return typeof value === "object" && value !== null ? Object.entries(value) : [];
}

/** Every member and element at any depth, with the names that lead to its parent. */
function walk(value: Json, path: string[] = []): { path: string[]; member: Member; position: number }[] {
  return membersOf(value).flatMap((member, position) => [
    { path, member, position },
    ...walk(member[1], [...path, member[0]]),
  ]);
}

function rebuilt(value: Json, [step, ...rest]: string[], change: (members: Member[]) => Member[]): Json {
  const members =
    step === undefined
      ? change(membersOf(value))
      : membersOf(value).map(([name, each]): Member => [
          name,
          name === step ? rebuilt(each, rest, change) : each,
        ]);
  // Unlike an assignment, fromEntries makes "__proto__" a member, as JSON.parse does.
  return Array.isArray(value) ? members.map(([, each]) => each) : Object.fromEntries(members);
}

/** Drops, replaces or adds members and elements. Names and values may come from the `donors`. */
export function jsonMutants<T extends JsonObject | Json[]>(
  sample: T,
  donors: Json = sample,
): fc.Arbitrary<T> {
  const donated = fc.noBias(fc.constantFrom(...walk(donors).map(({ member }) => member)));
  const value = fc.oneof(
    word,
    fc.constantFrom<Json>(...NUMBERS, null, true, [], {}, [[null]], { toString: null, toJSON: 0 }),
    donated.map(([, each]) => each),
  );
  const edit = fc.record({
    place,
    how: fc.constantFrom("drop", "replace", "replace", "add"),
    member: fc.oneof(donated, fc.tuple(fc.constantFrom(...INHERITED), value)),
    value,
  });
  return few(edit).map((edits) =>
    edits.reduce((json, { place, how, member: added, value }) => {
      const all = walk(json);
      if (all.length === 0) return json;
      const { path, member, position } = pick(all, place);
      const put: Member[] = how === "drop" ? [] : how === "add" ? [member, added] : [[member[0], value]];
      return rebuilt(json, path, (members) => members.toSpliced(position, 1, ...put)) as T;
    }, sample),
  );
}

/** `read` accepts by returning and refuses with a coded error. Inputs that never do both test nothing. */
export async function survives<T>(inputs: fc.Arbitrary<T>, read: (input: T) => unknown): Promise<void> {
  let [accepted, refused] = [0, 0];
  await fc.assert(
    fc.asyncProperty(inputs, async (input) => {
      try {
        await read(input);
        accepted++;
      } catch (error) {
        rethrowIfBug(error);
        refused++;
      }
    }),
  );
  expect(Math.min(accepted, refused) / (accepted + refused)).toBeGreaterThan(0.05);
}
