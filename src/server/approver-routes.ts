import * as v from "valibot";
import * as api from "../client/gateway-api.js";
import { httpPrefix } from "../client/http.js";
import { CounterfoilError, quote } from "../errors.js";
import type { Gateway } from "../gateway/gateway.js";
import { MAX_TEXT_BYTES } from "../receipt/json.js";
import { openKeyToken } from "../receipt/key-token.js";
import { shaped } from "../receipt/shape.js";
import { createGatewayApp, type GatewayListenOptions } from "./gateway-app.js";
import { isLoopback } from "../loopback.js";
import { listen, type RunningServer } from "./listen.js";
import { pageHandler } from "./pages.js";
import { heavyReads } from "./turns.js";
import { webhookAt } from "./webhook.js";

/** A browser tries both, so whoever listened on the other could serve it a page that uses the approver's key. */
const LOCALHOST = ["127.0.0.1", "::1"];

/** The port is 8965 by default. */
export interface ApproverServeOptions extends GatewayListenOptions {
  /** The address that approvers use, if it is not the one listened on. Beyond loopback it is needed. */
  publicUrl?: string | undefined;
  /** Each request and answer is posted here, with a link and without the arguments. */
  webhook?: string | undefined;
}

/** Serves a gateway to its approvers. `url` is the address to give them. */
export async function serveApprovers(
  { desk }: Gateway,
  options: ApproverServeOptions = {},
): Promise<RunningServer> {
  const { port = api.AGENT_PORT + 1, host = "127.0.0.1", publicUrl, onError = console.error } = options;
  const published = publicUrl === undefined ? undefined : httpPrefix(publicUrl, "the approvers' URL");
  if (!published && !isLoopback(host))
    throw new CounterfoilError(
      "usage",
      `on ${host}, give the address that approvers will use, as --approver-url`,
    );
  const alert = webhookAt(options.webhook, (message) =>
    onError(new CounterfoilError("unreachable", message)),
  );
  /** A token names the host that its approver dialled, so one that was given to another server is no good here. */
  const hosts = new Set(published && [published.host]);
  const inTurn = heavyReads();

  const { app, route } = await createGatewayApp(options, {
    title: "The approvers' listener of a Counterfoil gateway",
    elsewhere: "agents have another port",
    credential: 'a key token, signed by an approver\'s registered key, as "counterfoil approve" makes',
    maxBodyBytes: MAX_TEXT_BYTES,
    isOwnHost: (each) => hosts.has(each),
    isOwnOrigin: (origin) => URL.canParse(origin) && hosts.has(new URL(origin).host),
    authenticate(token) {
      const publicKey = openKeyToken(token, [...hosts], Date.now());
      // Anyone can make a key, and each costs a question to the ledger.
      return inTurn(() => desk.approverWith(publicKey));
    },
  });
  route({
    url: "/v1/requests",
    summary: "The requests that this approver may answer, and those that were approved and have not run",
    reply: api.RequestList,
    handle: async ({ caller }) => ({ items: await desk.list(caller) }),
  });
  route({
    url: "/v1/requests/:id",
    summary: "A request, with its arguments and their salts",
    reply: api.RequestDetails,
    handle: ({ caller, id }) => desk.show(caller, id),
  });
  route({
    url: "/v1/requests/:id/approval",
    summary: "Approve a request with a signed human.approval.v1, which is logged before the answer",
    body: v.looseObject({ type: v.literal("human.approval.v1") }),
    reply: api.RequestStatus,
    handle: ({ caller, id, body }) => desk.approve(caller, id, body),
  });
  route({
    url: "/v1/requests/:id/rejection",
    summary: "Reject a request. The agent is told the reason",
    body: api.Rejection,
    reply: api.RequestStatus,
    handle: ({ caller, id, body }) =>
      desk.reject(caller, id, shaped(api.Rejection, body, "the rejection", "usage").reason),
  });
  // A passkey belongs to a name and not to an address, and a browser keeps a key for one spelling of the host.
  const isOnLocalhost = !published && !options.tls && LOCALHOST.includes(host);
  const page = pageHandler("approver");
  app.get("/", { schema: { hide: true } }, (request, reply) =>
    isOnLocalhost && request.hostname !== "localhost"
      ? reply.redirect(`http://localhost:${request.port}/`)
      : page(request, reply),
  );

  const server = await listen(
    app,
    {
      ...options,
      port,
      alsoOn: LOCALHOST.includes(host) ? LOCALHOST.find((each) => each !== host) : undefined,
    },
    "--approver-port or --approver-host",
  );
  const url = published?.href.replace(/\/$/, "") ?? server.url;
  const bound = new URL(server.url);
  hosts.add(bound.host);
  for (const name of ["localhost", "127.0.0.1", "[::1]"])
    hosts.add(Object.assign(bound, { hostname: name }).host);

  function announce(request: api.RequestStatus): void {
    const { id, status, agent, tool, approver } = request;
    const link = `${url}/#${id}`;
    const call = `a call of ${quote(tool)} by ${agent}`;
    void (approver === undefined
      ? alert({ event: "approval_requested", message: `${call} needs approval: ${link}`, link, request })
      : alert({
          event: "approval_answered",
          message: `${approver} ${status} ${call}: ${link}`,
          link,
          request,
        }));
  }
  desk.events.on("request", announce).on("answer", announce);
  return { url, close: () => (desk.events.off("request", announce).off("answer", announce), server.close()) };
}
