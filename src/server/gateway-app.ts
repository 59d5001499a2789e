import swagger from "@fastify/swagger";
import type { FastifyRequest } from "fastify";
import * as v from "valibot";
import { textOf } from "../crypto/bytes.js";
import { CounterfoilError, quote } from "../errors.js";
import { type Json, parseJsonText } from "../receipt/json.js";
import { shaped } from "../receipt/shape.js";
import { VERSION } from "../version.js";
import { type Body, boundReplies, takeBodiesAsBytes } from "./bodies.js";
import { describeError, sendFailure, statusOf } from "./errors.js";
import { createServer, type ListenOptions } from "./listen.js";
import { bearerOf, ERROR_RESPONSE, jsonSchema, response } from "./route.js";
import { takeTurns } from "./turns.js";

// What a gateway's two listeners share. They share no route, and no credential works on both.

const STOPPING = new CounterfoilError("overloaded", "the gateway is stopping; try again shortly");

type Schema = v.GenericSchema;

export interface GatewayListenOptions extends ListenOptions {
  /** Told of each failure that is the gateway's and not the sender's. */
  onError?: ((error: unknown) => void) | undefined;
}

interface Side<Caller> {
  title: string;
  /** For those who came to the wrong listener. */
  elsewhere: string;
  /** How to get a token, for OpenAPI and for those who have none. */
  credential: string;
  maxBodyBytes: number;
  /** A page in a browser can reach loopback too, by its address or under a name of its own. */
  isOwnHost: (host: string) => boolean;
  isOwnOrigin: (origin: string) => boolean;
  /** Before the body is read. */
  authenticate: (token: string, request: FastifyRequest) => Caller | Promise<Caller>;
}

interface Route<Caller, Query extends Schema> {
  url: string;
  summary: string;
  /** With one, the route is a POST. It documents the body; the gateway checks that itself. */
  body?: Schema;
  query?: Query;
  reply: Schema;
  handle: (input: {
    caller: Caller;
    id: string;
    body: Json;
    query: v.InferOutput<Query>;
    signal: () => AbortSignal;
  }) => Promise<unknown>;
}

export async function createGatewayApp<Caller>(options: GatewayListenOptions, side: Side<Caller>) {
  const app = createServer(options, {
    frameworkErrors: (error, _request, reply) => void sendFailure(reply, describeError(error)),
  });
  takeTurns(app);
  takeBodiesAsBytes(app, side.maxBodyBytes);
  boundReplies(app);
  app.setValidatorCompiler(() => () => true);
  app.setSerializerCompiler(() => (data) => JSON.stringify(data));

  app.addHook("onRequest", ({ headers: { host = "", origin }, is404, method, url }, reply, done) => {
    reply.headers({ "cache-control": "no-store", "x-content-type-options": "nosniff" });
    if (!side.isOwnHost(host.toLowerCase()))
      throw new CounterfoilError("forbidden", `this server is not ${quote(host)}`);
    if (origin !== undefined && !side.isOwnOrigin(origin))
      throw new CounterfoilError("forbidden", `a page at ${quote(origin)} may not call this server`);
    if (is404)
      throw new CounterfoilError(
        "not_found",
        `there is no route ${method} ${quote(url)}; /openapi.json lists them, and ${side.elsewhere}`,
      );
    done();
  });
  app.setErrorHandler((error, _request, reply) => {
    const failure = describeError(error);
    if (statusOf(failure.code) >= 500 && failure.code !== "overloaded") options.onError?.(error);
    return sendFailure(reply, failure);
  });

  await app.register(swagger, {
    openapi: {
      openapi: "3.1.0",
      info: { title: side.title, version: VERSION },
      components: {
        securitySchemes: { token: { type: "http", scheme: "bearer", description: side.credential } },
      },
    },
  });
  app.get("/openapi.json", { schema: { summary: "This document" } }, () => app.swagger());
  app.get("/healthz", { schema: { summary: "The process is running" } }, () => ({ status: "ok" }));

  /** A request that waits must outlive neither its connection nor the server. */
  const waits = new Set<AbortController>();
  app.addHook("preClose", (done) => {
    for (const wait of waits) wait.abort(STOPPING);
    done();
  });

  const callers = new WeakMap<FastifyRequest, Caller>();
  function route<Query extends Schema>({
    url,
    summary,
    body,
    query,
    reply,
    handle,
  }: Route<Caller, Query>): void {
    app.route<{ Params: { id?: string }; Body: Body | undefined }>({
      method: body ? "POST" : "GET",
      url,
      schema: {
        summary,
        security: [{ token: [] }],
        ...(body && { body: jsonSchema(body) }),
        ...(query && { querystring: jsonSchema(query) }),
        ...(url.includes(":id") && { params: jsonSchema(v.object({ id: v.string() })) }),
        response: { 200: response(summary, reply), default: ERROR_RESPONSE },
      },
      async onRequest(request) {
        const token = bearerOf(request);
        if (token === undefined)
          throw new CounterfoilError("unauthorized", `this needs a bearer token: ${side.credential}`);
        callers.set(request, await side.authenticate(token, request));
      },
      handler: (request, { raw }) =>
        handle({
          caller: callers.get(request) as Caller,
          id: request.params.id ?? "",
          body: body ? parseJsonText(textOf(request.body?.bytes ?? new Uint8Array())) : null,
          query: query && shaped(query, request.query, "the query", "usage"),
          signal() {
            const wait = new AbortController();
            waits.add(wait);
            raw.once("close", () => {
              waits.delete(wait);
              wait.abort(STOPPING);
            });
            return wait.signal;
          },
        }),
    });
  }
  return { app, route };
}
