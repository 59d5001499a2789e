import type { FastifyReply, FastifyRequest } from "fastify";
import { CounterfoilError, quote } from "../../errors.js";
import { type Body, takeBodiesAsBytes } from "../../server/bodies.js";
import { isLoopback } from "../../loopback.js";
import { describeError, statusOf } from "../../server/errors.js";
import { createServer, listen, type ListenOptions, type RunningServer } from "../../server/listen.js";
import { bearerOf } from "../../server/route.js";
import { MAX_DELAY_MS, MissingScope } from "./exchange.js";
import { decodeHeader, METHOD_HEADER, mirroredBy, SESSION_HEADER, VERSION_HEADER } from "./headers.js";
import {
  BadMessage,
  CODES,
  errorResponse,
  isRequest,
  isResponse,
  isSessionless,
  MAX_MESSAGE_BYTES,
  type Message,
  parseClientMessage,
  type Request,
} from "./messages.js";
import { type Caller, METADATA_PATH, type ResourceServer } from "./oauth.js";
import type { ProxySettings } from "./proxy.js";
import { ReplyStream } from "./reply-stream.js";
import { type Session, Sessions } from "./sessions.js";

const PATH = "/mcp";
/** The errors that revision 2026-07-28 gives a status of their own. */
const STATUSES = new Map<unknown, number>([
  [CODES.method, 404],
  [CODES.headers, 400],
  [CODES.capability, 400],
  [CODES.version, 400],
]);

/** Serves Streamable HTTP. Without `oauth`, whoever reaches the port is one and the same caller. */
export async function serveHttp(
  settings: ProxySettings,
  listening: ListenOptions & { port: number },
  oauth: ResourceServer | undefined,
): Promise<RunningServer> {
  const app = createServer(listening, { exposeHeadRoutes: false });
  const sessions = new Sessions(settings);
  const callers = new WeakMap<FastifyRequest, Caller>();
  takeBodiesAsBytes(app, MAX_MESSAGE_BYTES);

  app.addHook("onRequest", (request, { raw }, done) => {
    raw.setHeader("cache-control", "no-store").setHeader("x-content-type-options", "nosniff");
    checkSource(request, oauth?.resource);
    if (request.is404) throw new CounterfoilError("not_found", `MCP is served at ${PATH}`);
    done();
  });
  app.setErrorHandler((error, request, reply) => {
    if (error instanceof BadMessage) return reply.status(400).send(error.response);
    if (error instanceof MissingScope)
      return reply
        .status(403)
        .header("www-authenticate", oauth?.challenge("insufficient_scope", error.scopes))
        .send(errorResponse(null, CODES.refused, error.message));
    const { code, message } = describeError(error);
    const status = statusOf(code);
    if (status >= 500 && code !== "overloaded") settings.onError(error);
    if (status === 401)
      reply.header("www-authenticate", oauth?.challenge(bearerOf(request) ? "invalid_token" : undefined));
    return reply
      .status(status)
      .send(errorResponse(null, status < 500 ? CODES.request : CODES.internal, message));
  });
  if (oauth)
    for (const path of new Set([METADATA_PATH, METADATA_PATH + PATH, oauth.metadataUrl.pathname]))
      app.get(path, () => oauth.metadata());

  function streamOf(reply: FastifyReply, { expires }: Caller, isEndless: boolean): ReplyStream {
    const stream = new ReplyStream(reply.hijack().raw);
    if (isEndless && expires !== undefined) {
      // It must not outlast the token that opened it.
      const timer = setTimeout(() => stream.end(), Math.min(expires - Date.now(), MAX_DELAY_MS)).unref();
      stream.left.addEventListener("abort", () => clearTimeout(timer));
    }
    return stream;
  }

  async function answer(session: Session, request: Request, reply: FastifyReply, caller: Caller) {
    const stream = streamOf(reply, caller, request.method === "subscriptions/listen");
    if (stream.left.aborted) return undefined;
    session.attach(stream);
    try {
      const response = await session.proxy.answer(request, {
        send: (message) => stream.send(message),
        left: stream.left,
        permit: caller.permit,
      });
      stream.end(response, isSessionless(request) ? STATUSES.get(response?.error?.code) : undefined);
      return response;
    } catch (error) {
      if (!(error instanceof MissingScope) || !oauth) throw error;
      const challenge = oauth.challenge("insufficient_scope", error.scopes);
      stream.end(errorResponse(request.id, CODES.refused, error.message), 403, {
        "www-authenticate": challenge,
      });
      return undefined;
    }
  }

  async function post(
    request: FastifyRequest,
    body: Body | undefined,
    reply: FastifyReply,
    caller: Caller,
  ): Promise<void> {
    const { subject } = caller;
    // A reply that is taken over never reaches the hook that would do this.
    body?.release();
    const message = parseClientMessage(body?.bytes.toString() ?? "");
    checkMirrors(request, message);
    if (!isRequest(message)) {
      // Without a session there is nobody whom it could concern.
      if (SESSION_HEADER in request.headers) sessions.find(sessionIdOf(request), subject).proxy.tell(message);
      await reply.status(202).send();
    } else if (isSessionless(message)) {
      await answer(sessions.sharedBy(subject), message, reply, caller);
    } else if (message.method === "initialize") {
      const { id, session } = sessions.start(subject);
      reply.raw.setHeader(SESSION_HEADER, id);
      if (!(await answer(session, message, reply, caller))?.result) sessions.end(id);
    } else {
      await answer(sessions.find(sessionIdOf(request), subject), message, reply, caller);
    }
  }

  app.route<{ Body: Body | undefined }>({
    method: ["POST", "GET", "DELETE"],
    url: PATH,
    // Before the body is read.
    async onRequest(request) {
      const caller = (await oauth?.authenticate(bearerOf(request))) ?? {};
      caller.permit?.("");
      callers.set(request, caller);
      const version = request.headers[VERSION_HEADER];
      if (version !== undefined && !/^\d{4}-\d\d-\d\d$/.test(String(version)))
        throw new BadMessage(CODES.request, `the header ${VERSION_HEADER} is not a date`);
    },
    async handler(request, reply) {
      const caller = callers.get(request) ?? {};
      if (request.method === "POST") return post(request, request.body, reply, caller);
      if (!(SESSION_HEADER in request.headers)) return reply.status(405).header("allow", "POST").send();
      const id = sessionIdOf(request);
      const session = sessions.find(id, caller.subject);
      if (request.method === "GET") {
        session.listen(streamOf(reply, caller, true));
        return;
      }
      sessions.end(id);
      return reply.status(204).send();
    },
  });

  const server = await listen(app, listening);
  return {
    url: server.url + PATH,
    async close() {
      const closing = server.close();
      await sessions.close();
      await closing;
    },
  };
}

/** A page in a browser can reach loopback too, by its address or under a name of its own. */
function checkSource({ headers: { host = "", origin } }: FastifyRequest, resource: URL | undefined): void {
  const name = host.toLowerCase().replace(/:\d+$/, "");
  if (name !== resource?.hostname && !isLoopback(name))
    throw new CounterfoilError("forbidden", `this server is not ${quote(host)}`);
  if (origin !== undefined && origin !== resource?.origin)
    throw new CounterfoilError("forbidden", `a page at ${quote(origin)} may not call this server`);
}

/** Something in front of the proxy may have judged the headers in place of the body. */
function checkMirrors({ headers }: FastifyRequest, message: Message): void {
  const id = isRequest(message) ? message.id : null;
  const isRequired = isRequest(message) && isSessionless(message);
  const mirrors = isResponse(message) ? [[METHOD_HEADER, undefined] as const] : mirroredBy(message);
  for (const [name, value] of mirrors) {
    const given = headers[name];
    if (given === undefined ? isRequired : decodeHeader(String(given)) !== value)
      throw new BadMessage(CODES.headers, `the header ${name} is missing, or disagrees with the body`, id);
  }
}

function sessionIdOf({ headers }: FastifyRequest): string {
  const id = headers[SESSION_HEADER];
  if (typeof id === "string") return id;
  throw new CounterfoilError(
    "usage",
    "this needs the Mcp-Session-Id that initialize gave, or a revision in its _meta",
  );
}
