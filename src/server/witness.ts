import fastify from "fastify";
import { MAX_MESSAGE_BYTES } from "../checkpoint/witness-protocol.js";
import type { Witness } from "../witness/witness.js";
import { listen, type RunningServer, takeBodiesAsBytes } from "./listen.js";

const TEXT = "text/plain; charset=utf-8";

export interface WitnessServeOptions {
  /** 8963 by default; 0 takes any free port. */
  port?: number | undefined;
  /** 127.0.0.1 by default. All that a witness hears and says is public and signed, so any address may do without TLS. */
  host?: string | undefined;
  /** Told when a checkpoint cannot be stored. */
  onError?: (error: unknown) => void;
}

/** c2sp.org/tlog-witness, with one prefix for submitting and monitoring. */
export function serveWitness(witness: Witness, options: WitnessServeOptions = {}): Promise<RunningServer> {
  const { port = 8963, host = "127.0.0.1", onError } = options;
  const app = fastify({ bodyLimit: MAX_MESSAGE_BYTES, requestTimeout: 10_000 });
  takeBodiesAsBytes(app);
  app.addHook("onRequest", (_request, reply, done) => {
    reply.type(TEXT).headers({ "cache-control": "no-store", "x-content-type-options": "nosniff" });
    done();
  });
  app.setErrorHandler<Error & { statusCode?: number }>((error, _request, reply) => {
    const { statusCode = 500 } = error;
    if (statusCode >= 500) onError?.(error);
    const message = statusCode >= 500 ? "the witness failed to answer; its log says why" : error.message;
    return reply.status(statusCode).type(TEXT).send(`${message}\n`);
  });
  app.setNotFoundHandler((_request, reply) => reply.status(404).send("there is no such route\n"));

  app.post<{ Body: Buffer | undefined }>("/add-checkpoint", async ({ body = Buffer.alloc(0) }, reply) => {
    const { status, text } = await witness.addCheckpoint(body);
    // As bytes, or a charset would be added to the one type that the protocol spells out.
    return reply
      .status(status)
      .type(status === 409 ? "text/x.tlog.size" : TEXT)
      .send(Buffer.from(text));
  });
  app.get<{ Params: { log: string } }>("/:log/checkpoint", ({ params }, reply) => {
    const note = witness.checkpoint(params.log);
    return note ?? reply.status(404).send("this witness has cosigned no checkpoint of that log\n");
  });
  app.get("/", () => `${witness.verifierKey}\n`);
  app.get("/healthz", () => "ok\n");
  return listen(app, { port, host });
}
