import canonicalize from "canonicalize";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { CounterfoilError } from "../src/errors.js";
import { canonical, digest, type Json, parseJson, toJson } from "../src/receipt/json.js";
import { Splitter } from "../src/receipt/split.js";
import { parseTime } from "../src/receipt/time.js";
import { range, thrownBy } from "./support/receipts.js";

const parse = (text: string | Buffer) => parseJson(Buffer.from(text));
const nested = (depth: number) => "[".repeat(depth) + "]".repeat(depth);

describe("strict JSON", () => {
  test.each([
    ["duplicate_name", '{"a":1,"b":2,"a":1}', 'duplicate name "a", at column 14'],
    [
      "duplicate_name",
      '{"x":[{"a":1,\n "\\u0061":2}]}',
      'duplicate name "a", at line 2, column 2 of the value',
    ],
    ["duplicate_name", '{"a\\\\":{"a":1},"a\\\\":2}', "column 16"],
    ["duplicate_name", '{"__proto__":1,"__proto__":1}', "__proto__"],
    ["duplicate_name", '{"a" :1,"a"\t\r\n:1}', "column 9"],
    ["duplicate_name", '{"a":":","b":"\\":","a":1}', "column 20"],
    ["duplicate_name", '{"toJSON":1,"toJSON":1}', "toJSON"],
    ["lone_surrogate", '{"a":"\\ud83d"}', "lone surrogate, at column 6"],
    ["lone_surrogate", '{"\\uDE00\\uD83D":1}', "lone surrogate"],
    ["unsafe_number", '{"n":9007199254740992}', "unsafe integer"],
    ["unsafe_number", "[-9007199254740993]", "unsafe integer"],
    ["unsafe_number", "[1e16]", "unsafe integer"],
    ["unsafe_number", "[1000000000000000000000001]", "unsafe integer"],
    ["unsafe_number", "[1e400]", "overflows"],
    ["too_deep", nested(65), "deeper than 64"],
    ["too_deep", nested(400_000), "deeper than 64"],
    ["invalid_json", '{"a":\n NaN}', "invalid JSON: invalid symbol, at line 2, column 2"],
    ["invalid_json", "[1,] // no", "invalid JSON: value expected, at column 4"],
    ["too_deep", "[".repeat(400_000), "deeper than 64"],
    ["invalid_json", "", "invalid JSON"],
    ["invalid_utf8", Buffer.from('{"a":"\xe9"}', "latin1"), "as UTF-8; see column 7"],
    ["invalid_utf8", Buffer.from('"\xed\xa0\xbd"', "latin1"), "invalid UTF-8"],
    ["entry_too_large", `"${"a".repeat(1 << 20)}"`, "1 MiB"],
  ])("%s: case %#", (code, text, message) => {
    expect(thrownBy(() => parse(text))).toMatchObject({
      code,
      message: expect.stringContaining(message) as string,
    });
  });

  test.each([
    ['{"b":{"a":1},"a":{"a":"a:a"},"c":["a","a"]}', '{"a":{"a":"a:a"},"b":{"a":1},"c":["a","a"]}'],
    ["[9007199254740991, -0, 1.0, 1E30, 2e-3]", "[9007199254740991,0,1,1e+30,0.002]"],
    ['"\\ud83d\\ude00 \\\\ud83d"', '"😀 \\\\ud83d"'],
    ['{"9":1,"10":2,"__proto__":3}', '{"10":2,"9":1,"__proto__":3}'],
    ['\ufeff {"a": "9007199254740993"}\r\n', '{"a":"9007199254740993"}'],
    [nested(64), nested(64)],
  ])("accepts %s", (text, expected) => {
    expect(canonical(parse(text))).toBe(expected);
  });

  test("what is accepted has the library's canonical form, which is accepted too and stays as it is", () => {
    fc.assert(
      fc.property(fc.json({ stringUnit: "binary" }), (text) => {
        fc.pre(!(thrownBy(() => parse(text)) instanceof CounterfoilError));
        const form = canonical(parse(text));
        expect(form).toBe(canonicalize(JSON.parse(text)));
        expect(canonical(parse(form))).toBe(form);
      }),
    );
  });

  test.each([
    NaN,
    new Map([[1, 2]]),
    new Set([1]),
    new Uint8Array(1),
    Buffer.of(1),
    new Date(NaN),
    { list: [undefined] },
    1n,
    () => 1,
    new Error("no"),
    Math,
  ])("a value that JSON would flatten has no digest: case %#", (value) => {
    expect(thrownBy(() => digest({ value }))).toMatchObject({ code: "malformed" });
  });

  test("a program's value is read as JSON.stringify would write it", () => {
    expect(toJson({ when: new Date(0), gone: undefined })).toEqual({ when: "1970-01-01T00:00:00.000Z" });
    expect(thrownBy(() => toJson({ n: 2 ** 53 }))).toMatchObject({ code: "unsafe_number" });
    expect(thrownBy(() => toJson("\ud83d"))).toMatchObject({ code: "lone_surrogate" });
  });

  test("a digest has the value that the lesson publishes", () => {
    const action = {
      policy_id: "refunds-v3",
      action_type: "refund.issue",
      params: { to: "acct_88", order_id: "A-1029", amount_usd: 4200 },
    };
    expect(digest(action)).toBe("sha256:fba342ad8447b491a089d7a09d4ac58f1a835c504e58f8d832db04f65bb62a25");
  });
});

/** Each item's line, and its value or the code of its fault. */
function split(text: string | Uint8Array, chunkSize = Infinity, lines = false): [number, Json][] {
  const bytes = Buffer.from(text);
  const splitter = new Splitter({ lines });
  const items = [];
  for (let at = 0; at < bytes.length; at += chunkSize)
    items.push(...splitter.push(bytes.subarray(at, at + chunkSize)));
  items.push(...splitter.end());
  splitter.checkClosed();
  return items.map(({ line, bytes: item }) => {
    const error = thrownBy(() => parseJson(item));
    return [line, error instanceof CounterfoilError ? error.code : parseJson(item)];
  });
}

describe("splitting", () => {
  const awkward = fc.string({ unit: fc.constantFrom(...'"\\{}[],:\né a'.split("")) });
  const objects = fc.array(
    fc.dictionary(awkward, fc.oneof(awkward, fc.array(fc.dictionary(awkward, awkward)))),
    { maxLength: 5 },
  );
  const layouts: ((values: unknown[]) => string)[] = [
    (values) => JSON.stringify(values),
    (values) => JSON.stringify(values, null, 2),
    (values) => values.map((value) => JSON.stringify(value)).join("\n"),
    (values) => values.map((value) => JSON.stringify(value)).join(""),
    (values) =>
      values.map((value) => JSON.stringify(value, null, "\t").replace(/\n\t*(?=[^\t{])|\t/g, "")).join("\n"),
    (values) => `\ufeff\r\n${values.map((value) => `${JSON.stringify(value)}\r\n\r\n`).join("")}`,
    (values) => values.map((value) => JSON.stringify(value, null, "\t")).join("\n"),
    (values) => values.map((value) => JSON.stringify(value, null, "\t").replaceAll("\t", "")).join("\n"),
  ];

  test("every layout gives the same values, wherever the chunks end", () => {
    fc.assert(
      fc.property(
        objects,
        fc.constantFrom(...layouts),
        fc.integer({ min: 3, max: 40 }),
        (values, layout, chunkSize) => {
          expect(JSON.stringify(split(layout(values), chunkSize).map(([, value]) => value))).toBe(
            JSON.stringify(values),
          );
        },
      ),
    );
  });

  test("a line cut off anywhere costs its neighbours nothing", () => {
    const line = '{"a":"x\\"{","b":[{"c":1},2],"d":{"e":null}}';
    for (const length of range(line.length - 1, 1)) {
      for (const lines of [false, true]) {
        const text = `{"n":1}\n${line.slice(0, length)}\n{"n":3}\n[oops\n{"n":5}`;
        expect(split(text, 7, lines)).toEqual([
          [1, { n: 1 }],
          [2, "invalid_json"],
          [3, { n: 3 }],
          [4, "invalid_json"],
          [5, { n: 5 }],
        ]);
      }
    }
  });

  test("stray pieces of a byte-order mark are invalid UTF-8", () => {
    expect(split(Buffer.from("\xbf\xbb{}\n\xef\n{}", "latin1"))).toEqual([
      [1, "invalid_utf8"],
      [2, "invalid_utf8"],
      [3, {}],
    ]);
  });

  test("a bad element of an array costs its neighbours nothing", () => {
    expect(split('[{"a":1,"a":1},\n{oops},\n"x,]",\n,{"n":1}]')).toEqual([
      [1, "duplicate_name"],
      [2, "invalid_json"],
      [3, "x,]"],
      [4, "invalid_json"],
      [4, { n: 1 }],
    ]);
  });

  test("an array that is cut off says so", () => {
    expect(thrownBy(() => split('[{"n":1},\n{"n":2}'))).toMatchObject({
      code: "invalid_json",
      message: expect.stringMatching(/line 2.*never closed/) as string,
    });
  });

  test("an endless item is not kept", () => {
    const splitter = new Splitter();
    splitter.push(Buffer.from('{"a":"'));
    for (const chunk of Array<Buffer>(100).fill(Buffer.alloc(1 << 16, "a"))) splitter.push(chunk);
    const [huge, next] = splitter.push(Buffer.from('"}\n{"n":1}'));
    expect(huge?.bytes.length).toBeLessThan(1.1 * 2 ** 20);
    expect(thrownBy(() => parseJson(huge?.bytes ?? new Uint8Array()))).toMatchObject({
      code: "entry_too_large",
    });
    expect(next?.line).toBe(2);
  });

  test("any bytes give items or a coded error, the same in any chunks", () => {
    fc.assert(
      fc.property(awkward, fc.integer({ min: 1, max: 5 }), (text, chunkSize) => {
        const error = thrownBy(() => split(text));
        if (error instanceof Error)
          expect(thrownBy(() => split(text, chunkSize))).toMatchObject({
            code: "invalid_json",
            message: error.message,
          });
        else expect(split(text, chunkSize)).toEqual(split(text));
      }),
    );
  });
});

test("times are instants, in any RFC 3339 spelling and no other", () => {
  const spellings = [
    "2027-01-02T03:04:05Z",
    "2027-01-02t03:04:05.000999z",
    "2027-01-02 00:04:05-03:00",
    "2027-01-02T08:34:05+05:30",
  ];
  expect(spellings.map(parseTime)).toEqual(spellings.map(() => Date.UTC(2027, 0, 2, 3, 4, 5)));
  expect(parseTime("2027-01-02T03:04:05.5Z")).toBe(Date.UTC(2027, 0, 2, 3, 4, 5, 500));
  expect(parseTime("2016-12-31T23:59:60Z")).toBe(Date.UTC(2017, 0) - 1);
  const others = [
    "2027-01-02T03:04:05",
    "2027-02-30T00:00:00Z",
    "2027-13-01T00:00:00Z",
    "2027-01-00T00:00:00Z",
    "2027-01-02T24:00:00Z",
    "2027-01-02",
  ];
  expect(others.filter((text) => parseTime(text) !== undefined)).toEqual([]);
});
