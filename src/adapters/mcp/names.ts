import type { Gate } from "../../gateway/gate.js";
import { plainName } from "../../permissions/tools.js";
import type { JsonObject } from "../../receipt/json.js";
import { isSessionless, type Request } from "./messages.js";
import { toolsIn } from "./tools.js";

// What the gateway calls a server's tools, and which of them a client is shown.

export const RESUME = "counterfoil_resume";
export const READ_RESOURCE = "resources_read";
export const GET_PROMPT = "prompts_get";

const RESUME_TOOL = {
  name: RESUME,
  description:
    "Runs a call of this server's that was waiting for a person's approval, with the arguments it had.",
  inputSchema: {
    type: "object",
    properties: {
      request: { type: "string", description: "The request's id, from the answer that said pending." },
    },
    required: ["request"],
  },
};

/** No tool of the server's may have such a name. Rules read `resources.read` as `resources_read`, so this does too. */
export function isReserved(tool: string): boolean {
  return [RESUME, READ_RESOURCE, GET_PROMPT].includes(plainName(tool));
}

export function qualified(server: string, tool: string): string {
  return `mcp__${server}__${tool}`;
}

/** The server's own name for a tool that the gateway names, if it is one of this server's. */
export function ownTool(server: string, tool: string): string | undefined {
  const prefix = qualified(server, "");
  const name = tool.slice(prefix.length);
  return tool.startsWith(prefix) && !isReserved(name) ? name : undefined;
}

/** One page of `tools/list`, as the client may see it. */
export async function shownPage(
  gate: Gate,
  server: string,
  request: Request,
  page: JsonObject,
): Promise<JsonObject> {
  const offered = toolsIn(page).filter(({ name }) => !isReserved(name));
  const denied = new Set(await gate.deniedTools(offered.map(({ name }) => qualified(server, name))));
  const tools = offered.filter(({ name }) => !denied.has(qualified(server, name)));
  return {
    ...page,
    // On the first page, since some clients read no other.
    tools: typeof request.params?.cursor === "string" ? tools : [...tools, RESUME_TOOL],
    ...(isSessionless(request) && { cacheScope: "private" }),
  };
}
