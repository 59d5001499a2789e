import { setTimeout as sleep } from "node:timers/promises";
import swagger from "@fastify/swagger";
import type { FastifyInstance } from "fastify";
import * as v from "valibot";
import { type ErrorCode, type Failure, quote } from "../errors.js";
import type { Ledger } from "../ledger/ledger.js";
import { VERSION } from "../version.js";
import { addAppendRoute } from "./append-route.js";
import { boundReplies } from "./bodies.js";
import { describeError, RETRY_AFTER_MS, sendFailure, statusOf } from "./errors.js";
import { createServer, type ListenOptions } from "./listen.js";
import { Metrics } from "./metrics.js";
import { pageHandler } from "./pages.js";
import { addReadRoutes } from "./read-routes.js";
import { sourceOf } from "./refusals.js";
import { type AddRoute, getRoutes } from "./route.js";
import { addSearchRoutes } from "./search-routes.js";
import { addTileRoutes } from "./tile-routes.js";
import { takeTurns } from "./turns.js";

/** Of the ledger's own making, but no news: a halt is told when it begins. */
const ROUTINE: ErrorCode[] = ["overloaded", "quorum_not_met", "halted", "damaged"];

/** Where the database is, and what it said, is not for everyone. */
const STORE_AWAY: Failure = {
  code: "halted",
  message: "the ledger cannot reach its store; try again shortly",
};

/** The port is 8962 by default. */
export interface ServeOptions extends ListenOptions {
  /** Told of each failure that is the ledger's and not the sender's. It gets no request, so no secret or receipt. */
  onError?: (error: unknown) => void;
  /** Told when requests are turned away for load, at most once a minute for each cause. */
  onShedding?: (code: "overloaded" | "rate_limited", source: string) => void;
}

export async function createApp(ledger: Ledger, options: ServeOptions): Promise<FastifyInstance> {
  const app = createServer(options, {
    ajv: { customOptions: { removeAdditional: false } },
    frameworkErrors: (error, _request, reply) => void sendFailure(reply, describeError(error)),
  });
  const defer = takeTurns(app);
  const metrics = new Metrics(ledger);
  boundReplies(app);
  // Reply schemas type the handlers and document the API. Serializing through them is slower for unions.
  app.setSerializerCompiler(() => (data) => JSON.stringify(data));

  const toldAt = { overloaded: -Infinity, rate_limited: -Infinity };
  app.setErrorHandler(async (error, request, reply) => {
    const described = describeError(error);
    const failure = described.code === "unreachable" ? STORE_AWAY : described;
    const { code } = failure;
    metrics.countError(code);
    ledger.distrust(error);
    if (statusOf(code) >= 500 && !ROUTINE.includes(code)) options.onError?.(error);
    if (code === "overloaded" || code === "rate_limited") {
      // A proxy's connection carries everyone's requests.
      if (!options.behindProxy) defer(request.raw.socket, RETRY_AFTER_MS);
      if (performance.now() - toldAt[code] >= 60_000) {
        toldAt[code] = performance.now();
        options.onShedding?.(code, sourceOf(request));
      }
    }
    // Or its sender need only connect anew to have more of its entries checked.
    if (code === "rate_limited") await sleep(RETRY_AFTER_MS / 2);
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

  const get = getRoutes(app, ledger.reads);
  addAppendRoute(app, ledger, metrics);
  addReadRoutes(get, ledger.reads);
  addSearchRoutes(get, ledger.reads);
  addTileRoutes(get, ledger.reads);
  addServiceRoutes(get, app, ledger, metrics);
  app.get("/", { schema: { hide: true } }, pageHandler("ledger"));
  return app;
}

function addServiceRoutes(get: AddRoute, app: FastifyInstance, ledger: Ledger, metrics: Metrics): void {
  const ok = { access: "public", reply: v.object({ status: v.literal("ok") }) } as const;
  get({
    url: "/healthz",
    summary: "The process is running",
    isLocal: true,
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
    isLocal: true,
    access: "public",
    reply: v.unknown(),
    handle: () => app.swagger(),
  });
  get({
    url: "/metrics",
    summary: "Prometheus metrics",
    access: "reader",
    isLight: true,
    isLocal: true,
    reply: v.string(),
    contentType: metrics.registry.contentType,
    handle: () => metrics.registry.metrics(),
  });
}
