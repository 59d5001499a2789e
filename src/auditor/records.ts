import type { Replayed } from "../audit/replay.js";
import { CounterfoilError, present } from "../errors.js";
import { DECISION } from "../receipt/claims.js";
import { readEntry } from "../receipt/entry.js";
import { MAX_RECORD_BYTES, openRecord, sealOf, startsRecord } from "../receipt/exported.js";
import { digestOf, isObject, type JsonObject, MAX_DEPTH, parseJson } from "../receipt/json.js";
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
  #hasRecords = false;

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
      const line = startsRecord(bytes) ? readLine(bytes) : {};
      const { argsHash, resultHash } = openRecord(line) ?? {};
      if (argsHash === undefined || resultHash === undefined) return;
      this.#opened.set(argsHash, digestOf(line.arguments ?? null));
      this.#opened.set(resultHash, digestOf(line.result ?? null));
    });
  }

  load(reader: OwnFiles, files: readonly OwnFile[]): Promise<void> {
    return reader.read(files, (bytes, origin, number) => {
      const line = readLine(bytes);
      // An export has its receipts between its records.
      if ("signature" in line && !("arguments" in line || "args" in line)) return;
      const record = openRecord(line);
      const { tool, seal: call } = record ?? readRow(line);
      this.#hasRecords ||= record !== undefined;
      const queue = this.#queues.get(call) ?? { length: 0, taken: 0 };
      this.#queued.set(`${call} ${queue.length++}`, number);
      this.#queues.set(call, queue);
      this.rowsWithoutReceipt.set(number, { ...origin, tool });
    });
  }

  observe({ index, hash, claims, signer, leaf }: Replayed, facets: Facets): void {
    const { type, tool, decision = "allow" } = claims;
    // Only a call that ran leaves a row, though every decision has a record.
    const hasRun = type !== DECISION && decision === "allow";
    if (signer.role !== "gateway" || tool === undefined || !(hasRun || this.#hasRecords)) return;
    const { receipt, digests: stated } = readEntry(parseJson(leaf));
    if (stated?.args === undefined) return;
    let number = stated.areSalted ? this.#take(sealOf(hash, receipt)) : undefined;
    if (hasRun) {
      const plain = (each: string) => (stated.areSalted ? this.#opened.get(each) : undefined) ?? each;
      const [args, result] = [plain(stated.args), stated.result && plain(stated.result)];
      number ??= this.#take(callKey(tool, args, result)) ?? this.#take(callKey(tool, args, undefined));
    }
    if (number !== undefined) {
      this.matched.set(number, { ...present(this.rowsWithoutReceipt.get(number)), index, hash });
      this.rowsWithoutReceipt.delete(number);
    } else if (hasRun) {
      this.receiptsWithoutRow.set(index, { index, hash, ...facets });
    }
  }

  #take(call: string): number | undefined {
    const queue = this.#queues.get(call);
    if (!queue || queue.taken === queue.length) return undefined;
    this.#queues.set(call, { ...queue, taken: queue.taken + 1 });
    return this.#queued.get(`${call} ${queue.taken}`);
  }
}

function readLine(bytes: Uint8Array): JsonObject {
  const value = parseJson(bytes, MAX_DEPTH + 1, MAX_RECORD_BYTES);
  return isObject(value) ? value : {};
}

function readRow(row: JsonObject): { tool: string; seal: string } {
  const { arguments: args = row.args, result } = row;
  const tool = row.tool ?? row.tool_name;
  if (typeof tool === "string" && args !== undefined)
    return { tool, seal: callKey(tool, digestOf(args), result === undefined ? undefined : digestOf(result)) };
  throw new CounterfoilError(
    "malformed",
    'a row is a JSON object with "tool", "arguments" and, if known, "result"',
  );
}

function callKey(tool: string, args: string, result: string | undefined): string {
  return digestOf([tool, args, result ?? null]);
}
