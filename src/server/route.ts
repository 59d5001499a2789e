import { toJsonSchema } from "@valibot/to-json-schema";
import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import * as v from "valibot";
import { ErrorReply } from "../client/api.js";
import { CounterfoilError } from "../errors.js";
import type { LedgerReads } from "../ledger/reads.js";
import { isKeyToken } from "../receipt/key-token.js";
import { heavyReads } from "./turns.js";

type Schema = v.GenericSchema;

export interface Route<Query extends Schema, Params extends Schema, Reply extends Schema> {
  url: string;
  summary: string;
  /** There is no default: every route says who may call it. What a gateway may read, a reader may too. */
  access: "public" | "reader" | "gateway";
  /** Other routes for readers wait their turn behind each other. */
  isLight?: true;
  /** It is about this process, and so is answered even while a shared store is away. */
  isLocal?: true;
  query?: Query;
  params?: Params;
  reply: Reply;
  /** For a reply that is not a JSON value: the handler returns it as text or bytes. */
  contentType?: string;
  handle: (
    request: FastifyRequest<{ Querystring: v.InferOutput<Query>; Params: v.InferOutput<Params> }>,
    reply: FastifyReply,
  ) => v.InferOutput<Reply> | Promise<v.InferOutput<Reply>>;
}

export type AddRoute = <Query extends Schema, Params extends Schema, Reply extends Schema>(
  route: Route<Query, Params, Reply>,
) => void;

export const Bytes = v.instance(Uint8Array);

export function jsonSchema(schema: Schema): object {
  if (schema === Bytes) return { type: "string", format: "binary" };
  const converted = toJsonSchema(schema, {
    ignoreActions: ["readonly"],
    overrideSchema: ({ valibotSchema }) => (valibotSchema.type === "custom" ? { type: "object" } : undefined),
    // JSON Schema's patterns are Unicode already, and take no flags.
    overrideAction: ({ valibotAction, jsonSchema }) =>
      valibotAction.type === "regex" ? jsonSchema : undefined,
  });
  delete converted.$schema;
  return converted;
}

export function response(description: string, schema: Schema, contentType = "application/json"): object {
  return { description, content: { [contentType]: { schema: jsonSchema(schema) } } };
}

export const ERROR_RESPONSE = response("A coded error.", ErrorReply);

/** Adds GET routes whose one declaration gives their checks, their types, their access and their OpenAPI entry. */
export function getRoutes(app: FastifyInstance, reads: LedgerReads): AddRoute {
  const inTurn = heavyReads();
  return ({
    url,
    summary,
    access,
    isLight,
    isLocal,
    query,
    params,
    reply: replySchema,
    contentType,
    handle,
  }) => {
    app.get(url, {
      schema: {
        summary,
        security: access === "public" ? [] : [{ reader: [] }],
        ...(query && { querystring: jsonSchema(query) }),
        ...(params && { params: jsonSchema(params) }),
        response: { 200: response(summary, replySchema, contentType), default: ERROR_RESPONSE },
      },
      onRequest(request, reply, done) {
        const admit = () => {
          if (access !== "public") requireToken(request, reads, access);
          reply.header("cache-control", "no-store");
          done();
        };
        // Another node may have just signed a larger tree, or ended this token.
        const refreshing = isLocal ? undefined : reads.refresh();
        if (refreshing) refreshing.then(admit).catch(done);
        else admit();
      },
      handler(request, reply) {
        if (contentType) reply.type(contentType);
        if (access === "public" || isLight) return handle(request, reply);
        return inTurn(() => {
          // Again, since the token may have ended while this waited.
          requireToken(request, reads, access);
          return handle(request, reply);
        });
      },
    });
  };
}

export function bearerOf(request: FastifyRequest): string | undefined {
  return /^Bearer +(\S+)$/i.exec(request.headers.authorization ?? "")?.[1];
}

function requireToken(request: FastifyRequest, reads: LedgerReads, access: "reader" | "gateway"): void {
  const token = bearerOf(request);
  if (token === undefined) {
    throw new CounterfoilError(
      "unauthorized",
      'this needs a reader token; "counterfoil reader add NAME" makes one',
    );
  }
  if (access === "gateway" && isKeyToken(token)) reads.requireGateway(token);
  else if (!reads.isReader(token))
    throw new CounterfoilError("unauthorized", "the reader token is unknown, expired or revoked");
}
