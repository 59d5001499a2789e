import type { IncomingMessage } from "node:http";
import type { FastifyInstance, FastifyRequest } from "fastify";
import { CounterfoilError } from "../errors.js";
import { HeldBytes } from "./held-bytes.js";

const RECEIVING_BYTES = 64 << 20;
const SENDING_BYTES = 128 << 20;
/** A shorter reply goes straight to the system's own buffer. */
const LONG_REPLY = 16 << 10;

export interface Body {
  bytes: Buffer;
  /** They count against all that is being received until the reply, or until this is called. */
  release: () => void;
}

/** Whatever type they declare, up to `limit` bytes each. */
export function takeBodiesAsBytes(app: FastifyInstance, limit: number): void {
  const receiving = new HeldBytes(RECEIVING_BYTES);
  const size = limit >= 1 << 20 ? `${limit >> 20} MiB` : `${limit >> 10} KiB`;
  const tooLarge = () => new CounterfoilError("request_too_large", `a request may have at most ${size}`);

  function read(
    request: FastifyRequest,
    stream: IncomingMessage,
    done: (error: Error | null, body?: Body) => void,
  ) {
    const declared = Number(request.headers["content-length"] ?? limit);
    if (declared > limit) {
      done(tooLarge());
      return;
    }
    let chunks: Buffer[] | undefined = [];
    const hold = receiving.open(declared, () => (chunks = undefined));
    const release = () => receiving.release(hold);
    function fail(error: CounterfoilError): void {
      release();
      stream.off("data", onData).off("end", onEnd).off("error", onError);
      done(error);
    }
    function onData(chunk: Buffer): void {
      if ((hold.remaining -= chunk.length) < 0) fail(tooLarge());
      else if (chunks?.push(chunk)) receiving.add(hold, chunk.length);
    }
    // One that was dropped is read to its end all the same, or its sender might never hear why.
    function onEnd(): void {
      hold.drop = undefined;
      const bytes = chunks && Buffer.concat(chunks.splice(0));
      if (bytes) done(null, { bytes, release });
      else fail(new CounterfoilError("overloaded", "too many bytes are arriving at once; try again shortly"));
    }
    function onError(): void {
      if (hold.drop) fail(new CounterfoilError("usage", "the request was cut off"));
    }
    stream.on("data", onData).on("end", onEnd).on("error", onError);
  }
  app.removeAllContentTypeParsers();
  app.addContentTypeParser("*", read);
  // Every request that was read gets a reply, though not every one reaches a route.
  app.addHook("onSend", (request, _reply, _payload, done) => {
    (request.body as Body | undefined)?.release();
    done();
  });
}

/** Ends the connections of those who ask for long replies and leave them unread, once they hold too much. */
export function boundReplies(app: FastifyInstance): void {
  const sending = new HeldBytes(SENDING_BYTES);
  app.addHook("onSend", (_request, { raw }, payload: string | Buffer | undefined, done) => {
    if (payload && payload.length > LONG_REPLY && !raw.destroyed) {
      const hold = sending.open(payload.length, () => raw.destroy());
      raw.once("close", () => sending.release(hold));
      sending.add(hold, payload.length);
    }
    done();
  });
}
