import swagger from "@fastify/swagger";
import fastify, { type FastifyInstance } from "fastify";
import * as v from "valibot";
import { MAX_REQUEST_BYTES } from "../client/api.js";
import { quote } from "../errors.js";
import type { Ledger } from "../ledger/ledger.js";
import { VERSION } from "../version.js";
import { addAppendRoute } from "./append-route.js";
import { describeError, sendFailure, statusOf } from "./errors.js";
import { Metrics } from "./metrics.js";
import { addReadRoutes } from "./read-routes.js";
import { type AddRoute, getRoutes } from "./route.js";
import { addSearchRoutes } from "./search-routes.js";
import { addTileRoutes } from "./tile-routes.js";

const REQUEST_TIMEOUT_MS = 60_000;

export interface AppOptions {
  /** PEM. */
  tls?: { cert: string; key: string } | undefined;
  /** Told of each failure that is the ledger's and not the sender's. It gets no request, so no secret or receipt. */
  onError?: (error: unknown) => void;
}

export async function createApp(ledger: Ledger, { tls, onError }: AppOptions): Promise<FastifyInstance> {
  const app = fastify({
    https: tls ?? null,
    bodyLimit: MAX_REQUEST_BYTES,
    requestTimeout: REQUEST_TIMEOUT_MS,
    // A request that arrives on an open connection while we drain is answered like any other.
    return503OnClosing: false,
    ajv: { customOptions: { removeAdditional: false } },
    frameworkErrors: (error, _request, reply) => void sendFailure(reply, describeError(error)),
  });
  // Reply schemas type the handlers and document the API. Serializing through them is slower for unions.
  app.setSerializerCompiler(() => (data) => JSON.stringify(data));

  let lastReported: unknown;
  app.setErrorHandler((error, _request, reply) => {
    const failure = describeError(error);
    // A halted ledger throws the same error at every request.
    const isRoutine = statusOf(failure.code) < 500 || ["overloaded", "quorum_not_met"].includes(failure.code);
    if (!isRoutine && error !== lastReported) onError?.((lastReported = error));
    return sendFailure(reply, failure);
  });
  app.setNotFoundHandler(({ method, url }, reply) =>
    sendFailure(reply, {
      code: "not_found",
      message: `there is no route ${method} ${quote(url)}; /openapi.json lists them`,
    }),
  );

  await app.register(swagger, {
    openapi: {
      openapi: "3.1.0",
      info: { title: "Counterfoil ledger", version: VERSION },
      components: { securitySchemes: { reader: { type: "http", scheme: "bearer" } } },
    },
  });

  const metrics = new Metrics(ledger);
  const get = getRoutes(app, ledger.reads);
  addAppendRoute(app, ledger, metrics);
  addReadRoutes(get, ledger.reads);
  addSearchRoutes(get, ledger.reads);
  addTileRoutes(get, ledger.reads);
  addServiceRoutes(get, app, ledger, metrics);
  return app;
}

function addServiceRoutes(get: AddRoute, app: FastifyInstance, ledger: Ledger, metrics: Metrics): void {
  const ok = { access: "public", reply: v.object({ status: v.literal("ok") }) } as const;
  get({
    url: "/healthz",
    summary: "The process is running",
    ...ok,
    handle: () => ({ status: "ok" as const }),
  });
  get({
    url: "/readyz",
    summary: "The ledger takes entries",
    ...ok,
    handle() {
      if (ledger.halt) throw ledger.halt;
      return { status: "ok" as const };
    },
  });
  get({
    url: "/openapi.json",
    summary: "This document",
    access: "public",
    reply: v.unknown(),
    handle: () => app.swagger(),
  });
  get({
    url: "/metrics",
    summary: "Prometheus metrics",
    access: "reader",
    reply: v.string(),
    contentType: metrics.registry.contentType,
    handle: () => metrics.registry.metrics(),
  });
}
