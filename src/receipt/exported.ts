import * as v from "valibot";
import { newerFormat } from "../errors.js";
import { fieldsRoot, saltedHash, type Salts } from "./commitment.js";
import { digestOf, type Json, type JsonObject } from "./json.js";
import { Count, Hash, shaped } from "./shape.js";

// A gateway's export is JSON Lines: each receipt, and after it a record of what its commitments hide.
// Whatever reads receipts passes over the records, so those never travel to a ledger.

const VERSION = 1;
const START = /^\s*\{\s*"counterfoil_record"\s*:/;
/** Arguments and a result of the largest size. */
export const MAX_RECORD_BYTES = 64 << 20;

interface Hidden {
  arguments: JsonObject;
  cwd?: string | undefined;
  result?: Json;
  rule?: string | null;
  reason?: string | undefined;
  context?: JsonObject | undefined;
  salts: Salts;
}

export function exportedRecord(receipt: JsonObject, hidden: Hidden) {
  const { type, tool_name: tool } = receipt;
  return { counterfoil_record: VERSION, receipt_hash: digestOf(receipt), type, tool, ...hidden };
}

/** By its first bytes, since a record may be larger than any receipt. */
export function startsRecord(bytes: Uint8Array): boolean {
  return START.test(Reflect.apply(String.fromCharCode, undefined, bytes.subarray(0, 48)) as string);
}

const Stated = v.object({
  counterfoil_record: Count,
  receipt_hash: Hash,
  type: v.string(),
  tool: v.string(),
  cwd: v.optional(v.string()),
  salts: v.record(v.string(), v.string()),
});

/** What a record's values give. They are computed, so an edited value gives what no receipt has. */
export interface Opened {
  tool: string;
  argsHash: string;
  resultHash: string | undefined;
  /** Equal to `sealOf` the receipt that it is the record of. */
  seal: string;
}

/** What stands under each of a receipt's three roots. */
export function partsOf(record: Partial<Record<Exclude<keyof Hidden, "salts">, Json | undefined>>) {
  const { arguments: args, cwd, result, rule, reason, context } = record;
  return { ofArgs: { args, cwd }, ofResult: { result }, rest: { rule, reason, context } };
}

/** Undefined for a value that is not a record. */
export function openRecord(line: JsonObject): Opened | undefined {
  const { counterfoil_record: version } = line;
  if (version === undefined) return undefined;
  if (typeof version === "number" && version > VERSION) throw newerFormat("the record", version, VERSION);
  const { receipt_hash: hash, type, tool, cwd, salts } = shaped(Stated, line, "the record");
  const { ofArgs, ofResult, rest } = partsOf({ ...line, cwd });
  const argsHash = saltedHash(ofArgs, salts);
  const resultHash = ofResult.result === undefined ? undefined : saltedHash(ofResult, salts);
  const hasRest = Object.values(rest).some((part) => part !== undefined);
  const committed_fields_root = hasRest ? fieldsRoot(rest, salts) : undefined;
  const seal = sealOf(hash, {
    type,
    tool_name: tool,
    tool_args_hash: argsHash,
    result_hash: resultHash,
    committed_fields_root,
  });
  return { tool, argsHash, resultHash, seal };
}

export function sealOf(hash: string, receipt: Readonly<Record<string, Json | undefined>>): string {
  const names = ["type", "tool_name", "tool_args_hash", "result_hash", "committed_fields_root"];
  return digestOf([hash, ...names.map((name) => receipt[name] ?? null)]);
}
