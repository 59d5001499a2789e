import { inspect } from "node:util";
import * as v from "valibot";
import { type Call, MAX_CALL_BYTES } from "../client/gateway-api.js";
import { CounterfoilError, failureOf } from "../errors.js";
import { Label } from "../receipt/control.js";
import {
  isObject,
  type Json,
  type JsonObject,
  jsonTextOf,
  MAX_DEPTH,
  parseJsonText,
} from "../receipt/json.js";

/** Left for the rest of a call, beside its arguments or its result. */
const ROOM_BYTES = 1 << 20;
/** Enough to recognise a value by. */
const DESCRIPTION_CHARACTERS = 65_536;

/** A JSON copy of a call or an outcome, or with `isPart` of a value that must fit within one. */
export function boundedJson(value: unknown, what: string, isPart = false): Json {
  const text = jsonTextOf(value);
  const limit = MAX_CALL_BYTES - (isPart ? ROOM_BYTES : 0);
  if (Buffer.byteLength(text) > limit)
    throw new CounterfoilError("request_too_large", `${what} is over ${limit >> 20} MiB as JSON`);
  return parseJsonText(text, isPart ? MAX_DEPTH - 1 : MAX_DEPTH);
}

/** A call is recorded whatever it holds: if not as JSON, then in words. `unfit` says why not. */
function copyOf(value: unknown): { copy: Json; unfit?: string } {
  try {
    return { copy: boundedJson(value, "it", true) };
  } catch (error) {
    const unfit = failureOf(error).message;
    return {
      copy: `${unfit}: ${inspect(value, { depth: 8 })}`.slice(0, DESCRIPTION_CHARACTERS).toWellFormed(),
      unfit,
    };
  }
}

export function recordable(value: unknown): { result: Json; opaque?: true } {
  const { copy: result, unfit } = copyOf(value);
  return unfit === undefined ? { result } : { result, opaque: true };
}

/** A copy of what a model asked for. If that is malformed, it is an attempt all the same, to be denied and recorded. */
export function callOf(
  tool: unknown,
  args: unknown,
): Pick<Call, "tripped"> & { tool: string; args: JsonObject } {
  const { copy, unfit } = copyOf(args);
  const name = v.is(Label, tool) && tool.isWellFormed() ? tool : undefined;
  if (name !== undefined && unfit === undefined && isObject(copy)) return { tool: name, args: copy };
  const fault =
    name === undefined
      ? "its tool's name is not 1 to 256 printable characters"
      : (unfit ?? "its arguments are not an object");
  const reason = `the call is malformed: ${fault.slice(0, 1000).toWellFormed()}`;
  return {
    tool: name ?? "unreadable",
    args: { tool: inspect(tool), args: copy },
    tripped: { guardrail: "well-formed", reason },
  };
}
