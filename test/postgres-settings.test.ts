import { expect, test } from "vitest";
import { addressesIn } from "../src/store/postgres-connection.js";
import { standbysOf } from "../src/store/postgres-standing.js";

test.each([
  ["a", ["a", "b"], ["a"]],
  ["A", ["a"], ["a"]],
  ["*", ["walreceiver"], ["walreceiver"]],
  ["*", ["a", "b"], []],
  ["a, b", ["a", "b"], []],
  ["a, b", ["b"], ["b"]],
  ["a", ["a", "a"], []],
  ["2 (a, b)", ["a", "b", "c"], ["a", "b"]],
  ["FIRST 1 (a, b)", ["a", "b"], []],
  ["any 2(a,b,c)", ["a", "b", "c"], []],
  ['ANY 1 ("pg-2, ""east""")', ['pg-2, "east"', "pg-3"], ['pg-2, "east"']],
  ["a", ["b"], undefined],
  ["", [], undefined],
])(
  "under synchronous_standby_names = '%s', of %j no commit ends without %j",
  (standbyNames, connected, sure) => {
    expect(standbysOf({ standbyNames, connected })).toEqual(sure);
  },
);

test.each([
  ["postgres://u:p@db.example/log", [["db.example", "verify-full"]]],
  ["postgresql://u@db.example/log?sslmode=disable", [["db.example", "disable"]]],
  ["postgres://u@localhost/log?host=db.example", [["localhost", "verify-full"]]],
  ["postgres://u@/log?host=/run/postgresql", [["localhost", null]]],
  [
    "postgres://u:p,@@[::1]:5433,10.0.0.2/log",
    [
      ["[::1]:5433", null],
      ["10.0.0.2", "verify-full"],
    ],
  ],
])(
  "a database beyond loopback is reached by verified TLS unless its URL says otherwise: %s",
  (url, expected) => {
    expect(addressesIn(url).map(({ host, searchParams }) => [host, searchParams.get("sslmode")])).toEqual(
      expected,
    );
  },
);
