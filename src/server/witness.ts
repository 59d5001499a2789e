import { MAX_MESSAGE_BYTES } from "../checkpoint/witness-protocol.js";
import { CounterfoilError } from "../errors.js";
import type { Witness } from "../witness/witness.js";
import { type Body, takeBodiesAsBytes } from "./bodies.js";
import { statusOf } from "./errors.js";
import { createServer, listen, type ListenOptions, type RunningServer } from "./listen.js";
import { takeTurns } from "./turns.js";

const TEXT = "text/plain; charset=utf-8";

/** The port is 8963 by default. */
export interface WitnessServeOptions extends ListenOptions {
  /** Told when a checkpoint cannot be stored. */
  onError?: (error: unknown) => void;
}

/** c2sp.org/tlog-witness, with one prefix for submitting and monitoring. */
export async function serveWitness(
  witness: Witness,
  options: WitnessServeOptions = {},
): Promise<RunningServer> {
  const { port = 8963, onError } = options;
  const app = createServer(options);
  takeBodiesAsBytes(app, MAX_MESSAGE_BYTES);
  takeTurns(app);
  app.addHook("onRequest", (_request, reply, done) => {
    reply.type(TEXT).headers({ "cache-control": "no-store", "x-content-type-options": "nosniff" });
    done();
  });
  app.setErrorHandler<Error & { statusCode?: number }>((error, _request, reply) => {
    const statusCode = error instanceof CounterfoilError ? statusOf(error.code) : (error.statusCode ?? 500);
    if (statusCode >= 500) onError?.(error);
    const message = statusCode >= 500 ? "the witness failed to answer; its log says why" : error.message;
    return reply.status(statusCode).type(TEXT).send(`${message}\n`);
  });
  app.setNotFoundHandler((_request, reply) => reply.status(404).send("there is no such route\n"));

  app.post<{ Body: Body | undefined }>("/add-checkpoint", async ({ body }, reply) => {
    const { status, text } = await witness.addCheckpoint(body?.bytes ?? Buffer.alloc(0));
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
  return listen(app, { ...options, port });
}
