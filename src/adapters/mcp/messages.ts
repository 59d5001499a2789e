import { isObject, type Json, type JsonObject } from "../../receipt/json.js";

// JSON-RPC as MCP uses it. A message may have members beyond these, and copies are made by spreading, which keeps them.

export const MAX_MESSAGE_BYTES = 32 << 20;
/** Of what a peer has been sent and has not read. */
export const MAX_UNREAD_BYTES = 64 << 20;
/** JSON.parse reads what is too deep for JSON.stringify to write. */
const MAX_NESTING = 256;

export const VERSION_KEY = "io.modelcontextprotocol/protocolVersion";
export const CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities";
export const SUBSCRIPTION_KEY = "io.modelcontextprotocol/subscriptionId";
export const CANCELLED = "notifications/cancelled";
export const PROGRESS = "notifications/progress";

export const CODES = {
  parse: -32700,
  request: -32600,
  method: -32601,
  params: -32602,
  internal: -32603,
  headers: -32020,
  capability: -32021,
  version: -32022,
  /** Ours, and so outside the range that JSON-RPC reserves. */
  refused: -31403,
} as const;

export type Id = string | number;
export interface Notification {
  jsonrpc: "2.0";
  method: string;
  params?: JsonObject;
}
export interface Request extends Notification {
  id: Id;
}
/** It has exactly one of `result` and `error`. */
export interface Response {
  jsonrpc: "2.0";
  id: Id | null;
  result?: JsonObject;
  error?: JsonObject;
}
export type Message = Request | Notification | Response;

export const isResponse = (message: Message): message is Response => !("method" in message);
export const isRequest = (message: Message): message is Request => "method" in message && "id" in message;
export const isId = (value: Json | undefined): value is Id =>
  typeof value === "string" || Number.isSafeInteger(value);

export function objectOf(value: Json | undefined): JsonObject {
  return isObject(value) ? value : {};
}

export function metaOf({ params }: Notification): JsonObject {
  return objectOf(params?._meta);
}

export function withMeta(holder: JsonObject | undefined, more: JsonObject): JsonObject {
  return { ...holder, _meta: { ...objectOf(holder?._meta), ...more } };
}

/** From revision 2026-07-28 on, there is no handshake, and each request names its revision. */
export function isSessionless(message: Notification): boolean {
  return typeof metaOf(message)[VERSION_KEY] === "string";
}

export function errorResponse(id: Id | null, code: number, message: string, data?: JsonObject): Response {
  return { jsonrpc: "2.0", id, error: { code, message, ...(data && { data }) } };
}

/** A message that is not relayed. */
export class BadMessage extends Error {
  override readonly name = "BadMessage";
  readonly response: Response;
  /** The id of the request that it seems meant to answer. */
  readonly answers: Json | undefined;

  constructor(code: number, message: string, id: Id | null = null, answers?: Json) {
    super(message);
    this.answers = answers;
    this.response = errorResponse(id, code, message);
  }
}

/** Enough to tell whose answer is spoilt, as by the NaN that Python writes. */
const ANSWER_START = /^\{\s*"jsonrpc":\s*"2\.0",\s*"id":\s*(\d+),\s*"(?:result|error)"/;

/** Only the parsed value is ever relayed, so no peer can read a repeated name in another way than the proxy did. */
export function parseMessage(text: string): Message {
  let value;
  try {
    value = JSON.parse(text) as Json;
  } catch {
    throw new BadMessage(CODES.parse, "this is not JSON", null, Number(ANSWER_START.exec(text)?.[1]));
  }
  if (!isObject(value))
    throw new BadMessage(CODES.request, "a message is one JSON object, and never a batch");
  // Some libraries write both members, and null for the one that is absent.
  if (value.error === null) delete value.error;
  if (value.result === null) delete value.result;
  const { jsonrpc, id, method, params, result, error } = value;
  const isSound =
    method === undefined
      ? (isId(id) || (id ?? null) === null) &&
        (isObject(result) ? error === undefined : isObject(error) && result === undefined)
      : typeof method === "string" &&
        (isId(id) || id === undefined) &&
        (isObject(params) || params === undefined);
  if (jsonrpc === "2.0" && isSound && isWithin(value, MAX_NESTING)) return value as unknown as Message;
  const asked = method !== undefined && isId(id) ? id : null;
  throw new BadMessage(
    CODES.request,
    `this is not a JSON-RPC 2.0 message, nested at most ${MAX_NESTING} deep`,
    asked,
    typeof method !== "string" && (jsonrpc ?? result ?? error) !== undefined ? id : undefined,
  );
}

function isWithin(value: Json, depth: number): boolean {
  if (typeof value !== "object" || value === null) return true;
  return depth > 0 && Object.values(value).every((each) => isWithin(each, depth - 1));
}

/** The same for what a client sends, in which a server must find no call that the proxy did not. */
export function parseClientMessage(text: string): Message {
  const message = parseMessage(text);
  const refuse = (why: string) => new BadMessage(CODES.request, why, isRequest(message) ? message.id : null);
  const params = isResponse(message) ? undefined : message.params;
  if (respells(message, ["id", "method", "params"]) || respells(params, JUDGED_PARAMS))
    throw refuse("a member's name differs only in case from one of the protocol's");
  if (!isResponse(message) && !isRequest(message) && !message.method.startsWith("notifications/"))
    throw refuse("a request needs an id");
  return message;
}

const JUDGED_PARAMS = ["name", "arguments", "uri", "requestState", "taskId"];

/** Go's JSON decoder, for one, takes "Name" for "name". */
function respells(holder: object | undefined, names: readonly string[]): boolean {
  const fold = (name: string) => name.toLowerCase().toUpperCase();
  return Object.keys(holder ?? {}).some(
    (key) => !names.includes(key) && names.some((name) => fold(name) === fold(key)),
  );
}
