import { LRUCache } from "lru-cache";
import * as v from "valibot";
import { described } from "../client/api.js";
import * as api from "../client/gateway-api.js";
import { CounterfoilError, failureOf } from "../errors.js";
import type { Gateway } from "../gateway/gateway.js";
import { readText } from "../keyfile/files.js";
import { tokenHash } from "../receipt/control.js";
import { digestOf } from "../receipt/json.js";
import { shaped } from "../receipt/shape.js";
import { createGatewayApp, type GatewayListenOptions } from "./gateway-app.js";
import { isLoopback } from "../loopback.js";
import { listen, type RunningServer } from "./listen.js";

const Wait = v.strictObject({
  wait_ms: v.optional(
    described(
      v.pipe(v.string(), v.regex(/^\d+$/, "must be a whole number")),
      `How long to wait for a pending request to change; at most ${api.MAX_WAIT_MS} counts.`,
    ),
  ),
});

/** Serves a gateway to agents in other processes, on loopback only. The port is 8964 by default. */
export async function serveGateway(
  gateway: Gateway,
  { port = api.AGENT_PORT, onError }: Pick<GatewayListenOptions, "port" | "onError"> = {},
): Promise<RunningServer & { token: string }> {
  const token = (await readText(gateway.folder.paths.agentToken, "the agent's token")).trim();
  const expected = tokenHash(token);
  const { app, route } = await createGatewayApp(
    { onError },
    {
      title: "The agents' listener of a Counterfoil gateway",
      elsewhere: "approvers have another port",
      credential: 'the one in the agent file that "counterfoil gateway serve" writes',
      maxBodyBytes: api.MAX_CALL_BYTES,
      isOwnHost: (host) => isLoopback(host.replace(/:\d+$/, "")),
      isOwnOrigin: () => false,
      authenticate(given) {
        // Hashes are compared, so that the time taken says nothing of the token.
        if (tokenHash(given) !== expected)
          throw new CounterfoilError("unauthorized", "this is not the agent's token");
      },
    },
  );

  route({
    url: "/v1/calls",
    summary: "Authorize a call. Run the tool only on a 200 whose decision is allow",
    body: api.Call,
    reply: api.Answer,
    handle: ({ body }) => gateway.consult(body as api.Call),
  });
  /** A client whose reply was lost reports again. */
  const released = new LRUCache<string, api.Release>({ max: 10_000 });
  route({
    url: "/v1/calls/:id/outcome",
    summary: "Report how an allowed call ended. Show the result only on a 200 that does not withhold it",
    body: api.Outcome,
    reply: api.Release,
    async handle({ id, body }) {
      const key = digestOf([id, body]);
      const release = await gateway.report(id, body as unknown as api.Outcome).catch((error: unknown) => {
        const earlier = failureOf(error).code === "not_found" ? released.get(key) : undefined;
        if (!earlier) throw error;
        return earlier;
      });
      released.set(key, release);
      return release;
    },
  });
  route({
    url: "/v1/denied-tools",
    summary: "Those of these MCP tools that the permission rules deny, whatever the arguments",
    body: api.ToolNames,
    reply: api.ToolNames,
    handle: async ({ body }) => ({
      tools: await gateway.deniedTools(shaped(api.ToolNames, body, "the list", "usage").tools),
    }),
  });
  route({
    url: "/v1/requests/:id",
    summary: "The status of one request for approval",
    query: Wait,
    reply: api.RequestStatus,
    handle: ({ id, query, signal }) =>
      gateway.status(id, { waitMs: Math.min(Number(query.wait_ms ?? 0), api.MAX_WAIT_MS), signal: signal() }),
  });
  return { ...(await listen(app, { port }, "--port")), token };
}
