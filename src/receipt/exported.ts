import * as v from "valibot";
import { newerFormat } from "../errors.js";
import { TOOL_CALL } from "./claims.js";
import type { Salts } from "./commitment.js";
import { digestOf, isObject, type Json, type JsonObject } from "./json.js";
import { Count, shaped } from "./shape.js";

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
  return START.test(String.fromCharCode(...bytes.subarray(0, 48)));
}

const Opening = v.object({
  counterfoil_record: Count,
  type: v.string(),
  cwd: v.optional(v.string()),
  salts: v.record(v.string(), v.string()),
});

/** Of a line of an export: what opens a call's commitments, or "other". Undefined for any other value. */
export function openingIn(line: Json): { cwd?: string | undefined; salts: Salts } | "other" | undefined {
  if (!isObject(line)) return undefined;
  const version = line.counterfoil_record;
  if (version === undefined)
    return "signature" in line && !("arguments" in line || "args" in line) ? "other" : undefined;
  if (typeof version === "number" && version > VERSION) throw newerFormat("the record", version, VERSION);
  const record = shaped(Opening, line, "the record");
  return record.type === TOOL_CALL ? record : "other";
}
