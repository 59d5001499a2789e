import type { Replayed } from "../audit/replay.js";
import { CounterfoilError, present } from "../errors.js";
import { DECISION } from "../receipt/claims.js";
import { saltedHash } from "../receipt/commitment.js";
import { readEntry } from "../receipt/entry.js";
import { MAX_RECORD_BYTES, openingIn, startsRecord } from "../receipt/exported.js";
import { digestOf, isObject, type Json, MAX_DEPTH, parseJson } from "../receipt/json.js";
import type { Facets } from "../rules/filter.js";
import type { Scratch, Table } from "../store/scratch.js";
import type { Origin, OwnFile, OwnFiles } from "./own-files.js";
import type { Listed } from "./tallies.js";

export interface Row extends Origin {
  tool: string;
}

/** Pairs the auditor's own rows with receipts, one to one: two like bookings need two receipts. */
export class RecordCheck {
  /** These two are by the row's number. */
  readonly matched: Table<Row & { index: number; hash: string }>;
  readonly rowsWithoutReceipt: Table<Row>;
  readonly receiptsWithoutRow: Table<Listed>;
  /** For each call, a queue of the rows that describe it, and the row at each place in that queue. */
  readonly #queues: Table<{ length: number; taken: number }>;
  readonly #queued: Table<number>;
  /** For each salted commitment that a record opens, the plain digest of its value. */
  readonly #opened: Table<string>;

  constructor(scratch: Scratch) {
    this.matched = scratch.table("record-matched");
    this.rowsWithoutReceipt = scratch.table("record");
    this.receiptsWithoutRow = scratch.table("record-missing");
    this.#queues = scratch.table("record-queue");
    this.#queued = scratch.table("record-queued");
    this.#opened = scratch.table("record-opened");
  }

  /** These two come before the log is replayed. This one takes from gateways' exports only what opens commitments. */
  loadSalts(reader: OwnFiles, files: readonly OwnFile[]): Promise<void> {
    return reader.read(files, (bytes) => {
      if (startsRecord(bytes)) this.#read(bytes);
    });
  }

  load(reader: OwnFiles, files: readonly OwnFile[]): Promise<void> {
    return reader.read(files, (bytes, origin, number) => {
      const row = this.#read(bytes);
      if (!row) return;
      const { tool, args, result } = row;
      const call = callKey(tool, args, result);
      const queue = this.#queues.get(call) ?? { length: 0, taken: 0 };
      this.#queued.set(`${call} ${queue.length++}`, number);
      this.#queues.set(call, queue);
      this.rowsWithoutReceipt.set(number, { ...origin, tool });
    });
  }

  observe({ index, hash, claims, signer, leaf }: Replayed, facets: Facets): void {
    const { type, tool, decision = "allow" } = claims;
    // Only a call that ran leaves a row.
    if (signer.role !== "gateway" || tool === undefined || type === DECISION || decision !== "allow") return;
    const stated = readEntry(parseJson(leaf)).digests;
    if (stated?.args === undefined) return;
    const plain = (hash: string) => (stated.areSalted ? this.#opened.get(hash) : undefined) ?? hash;
    const [args, result] = [plain(stated.args), stated.result && plain(stated.result)];
    const number = this.#take(callKey(tool, args, result)) ?? this.#take(callKey(tool, args, undefined));
    if (number === undefined) {
      this.receiptsWithoutRow.set(index, { index, hash, ...facets });
    } else {
      this.matched.set(number, { ...present(this.rowsWithoutReceipt.get(number)), index, hash });
      this.rowsWithoutReceipt.delete(number);
    }
  }

  /** A row's digests, or undefined for a line of an export that is not a call's record. */
  #read(bytes: Uint8Array): { tool: string; args: string; result: string | undefined } | undefined {
    const line = parseJson(bytes, MAX_DEPTH + 1, MAX_RECORD_BYTES);
    const opening = openingIn(line);
    if (opening === "other") return undefined;
    const { tool, args, result } = readRow(line);
    const row = { tool, args: digestOf(args), result: result === undefined ? undefined : digestOf(result) };
    if (opening) {
      // Computed, and not taken from the file: an edited value opens no receipt's commitment.
      this.#opened.set(saltedHash({ args, cwd: opening.cwd }, opening.salts), row.args);
      if (row.result !== undefined) this.#opened.set(saltedHash({ result }, opening.salts), row.result);
    }
    return row;
  }

  #take(call: string): number | undefined {
    const queue = this.#queues.get(call);
    if (!queue || queue.taken === queue.length) return undefined;
    this.#queues.set(call, { ...queue, taken: queue.taken + 1 });
    return this.#queued.get(`${call} ${queue.taken}`);
  }
}

function readRow(row: Json): { tool: string; args: Json; result: Json | undefined } {
  if (isObject(row)) {
    const tool = row.tool ?? row.tool_name;
    const args = "arguments" in row ? row.arguments : row.args;
    if (typeof tool === "string" && args !== undefined) return { tool, args, result: row.result };
  }
  throw new CounterfoilError(
    "malformed",
    'a row is a JSON object with "tool", "arguments" and, if known, "result"',
  );
}

function callKey(tool: string, args: string, result: string | undefined): string {
  return digestOf([tool, args, result ?? null]);
}
