import { MAX_CALL_BYTES } from "../client/gateway-api.js";
import { CounterfoilError } from "../errors.js";
import { type Json, jsonTextOf, MAX_DEPTH, parseJsonText } from "../receipt/json.js";

/** Left for the rest of a call, beside its arguments or its result. */
const ROOM_BYTES = 1 << 20;

/** A JSON copy of a call or an outcome, or with `isPart` of a value that must fit within one. */
export function boundedJson(value: unknown, what: string, isPart = false): Json {
  const text = jsonTextOf(value);
  const limit = MAX_CALL_BYTES - (isPart ? ROOM_BYTES : 0);
  if (Buffer.byteLength(text) > limit)
    throw new CounterfoilError("request_too_large", `${what} is over ${limit >> 20} MiB as JSON`);
  return parseJsonText(text, isPart ? MAX_DEPTH - 1 : MAX_DEPTH);
}
