import { CounterfoilError, quote } from "../../errors.js";
import { isObject, type Json, type JsonObject } from "../../receipt/json.js";
import { VERSION } from "../../version.js";
import { CAPABILITIES_KEY, isSessionless, metaOf, objectOf, type Request, VERSION_KEY } from "./messages.js";
import type { Upstream } from "./upstream.js";

// The requests that the proxy makes for itself. No client sees them, or their answers.

const LOOKUP_MS = 5000;
/** A package runner may have to fetch the server first. */
const LISTING_MS = 60_000;
const MAX_PAGES = 1000;
const CLIENT = { name: "counterfoil", version: VERSION };

export type Tool = JsonObject & { name: string };

export function toolsIn(page: JsonObject | undefined): Tool[] {
  const tools = Array.isArray(page?.tools) ? page.tools : [];
  return tools.filter((tool): tool is Tool => isObject(tool) && typeof tool.name === "string");
}

/** Every tool of a server that nobody has spoken to yet, under either revision. The caller closes the server. */
export async function listTools(upstream: Upstream): Promise<Tool[]> {
  const params = { protocolVersion: "2025-11-25", capabilities: {}, clientInfo: CLIENT };
  const signal = AbortSignal.timeout(LISTING_MS);
  const { error } = await upstream
    .request({ jsonrpc: "2.0", id: 0, method: "initialize", params }, { signal })
    .catch(late(signal));
  if (!error) upstream.send({ jsonrpc: "2.0", method: "notifications/initialized" });
  return listPages(upstream, error ? envelope("2026-07-28") : {});
}

/** `common` goes into the parameters of each request. */
export async function listPages(upstream: Upstream, common: JsonObject): Promise<Tool[]> {
  const signal = AbortSignal.timeout(LISTING_MS);
  const pages: Tool[][] = [];
  for (let params = common; pages.length < MAX_PAGES;) {
    const page = await ask(upstream, "tools/list", params, signal);
    pages.push(toolsIn(page));
    if (typeof page.nextCursor !== "string") return pages.flat();
    params = { ...common, cursor: page.nextCursor };
  }
  throw new CounterfoilError("bad_reply", `the MCP server lists over ${MAX_PAGES} pages of tools`);
}

/** The parameters that put a request of the proxy's under the same revision as a client's. */
export function revisionOf(request: Request): JsonObject {
  return isSessionless(request) ? envelope(metaOf(request)[VERSION_KEY] ?? null) : {};
}

/** What a tool answers, as a fact for the policy. */
export async function lookUp(upstream: Upstream, params: JsonObject): Promise<Json> {
  const result = await ask(upstream, "tools/call", params, AbortSignal.timeout(LOOKUP_MS));
  const { structuredContent, content, isError, resultType = "complete" } = result;
  const texts = (Array.isArray(content) ? content : [])
    .map((item) => objectOf(item).text)
    .filter((text) => typeof text === "string");
  const text = texts.join("\n");
  if (isError || resultType !== "complete")
    throw new CounterfoilError("bad_reply", `the tool gave no answer: ${quote(text)}`);
  if (structuredContent !== undefined) return structuredContent;
  try {
    return texts.length === 1 ? (JSON.parse(text) as Json) : text;
  } catch {
    return text;
  }
}

function envelope(version: Json): JsonObject {
  return {
    _meta: { [VERSION_KEY]: version, [CAPABILITIES_KEY]: {}, "io.modelcontextprotocol/clientInfo": CLIENT },
  };
}

async function ask(
  upstream: Upstream,
  method: string,
  params: JsonObject,
  signal: AbortSignal,
): Promise<JsonObject> {
  const { result, error } = await upstream
    .request({ jsonrpc: "2.0", id: 0, method, params }, { signal })
    .catch(late(signal));
  if (result) return result;
  throw new CounterfoilError(
    "bad_reply",
    `the MCP server refused ${method}: ${quote(JSON.stringify(error))}`,
  );
}

function late(signal: AbortSignal) {
  return (error: unknown): never => {
    throw signal.aborted ? new CounterfoilError("timed_out", "the MCP server did not answer in time") : error;
  };
}
