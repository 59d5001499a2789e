import { isObject, type Json, type JsonObject } from "../../receipt/json.js";
import { metaOf, type Notification, objectOf, VERSION_KEY } from "./messages.js";

// The headers in which revision 2026-07-28 repeats parts of a request, for whatever routes it.

export const SESSION_HEADER = "mcp-session-id";
export const METHOD_HEADER = "mcp-method";
export const VERSION_HEADER = "mcp-protocol-version";

const NAMED_BY = new Map([
  ...["tools/call", "prompts/get", "events/poll", "events/stream", "events/subscribe"].map(
    (method) => [method, "name"] as const,
  ),
  ...["tasks/get", "tasks/update", "tasks/cancel"].map((method) => [method, "taskId"] as const),
  ["resources/read", "uri"],
]);
const ENCODED = /^=\?base64\?(.*)\?=$/;

/** By header, not yet encoded. */
export function mirroredBy(request: Notification): [string, string][] {
  const field = NAMED_BY.get(request.method);
  const values = {
    [VERSION_HEADER]: metaOf(request)[VERSION_KEY],
    [METHOD_HEADER]: request.method,
    "mcp-name": field && request.params?.[field],
  };
  return Object.entries(values).filter((entry): entry is [string, string] => typeof entry[1] === "string");
}

/** The same for the arguments that a tool's schema marks with `x-mcp-header`. */
export function mirroredArguments(schema: Json | undefined, args: JsonObject): [string, string][] {
  return Object.entries(objectOf(objectOf(schema).properties)).flatMap(
    ([name, property]): [string, string][] => {
      const value = Object.hasOwn(args, name) ? args[name] : undefined;
      if (isObject(value)) return mirroredArguments(property, value);
      const header = objectOf(property)["x-mcp-header"];
      if (typeof header !== "string" || value === undefined || typeof value === "object") return [];
      return [[`mcp-param-${header}`, String(value)]];
    },
  );
}

export function encodeHeader(value: string): string {
  const isPlain = /^[ -~]+$/.test(value) && value === value.trim() && !ENCODED.test(value);
  return isPlain ? value : `=?base64?${Buffer.from(value).toString("base64")}?=`;
}

export function decodeHeader(value: string): string {
  const encoded = ENCODED.exec(value)?.[1];
  return encoded === undefined ? value : Buffer.from(encoded, "base64").toString();
}
