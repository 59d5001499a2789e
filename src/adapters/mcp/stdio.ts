import { randomUUID } from "node:crypto";
import type { Readable, Writable } from "node:stream";
import { CounterfoilError } from "../../errors.js";
import { readLines } from "./lines.js";
import {
  BadMessage,
  CODES,
  errorResponse,
  isRequest,
  MAX_MESSAGE_BYTES,
  MAX_UNREAD_BYTES,
  type Message,
  parseClientMessage,
} from "./messages.js";
import { McpProxy, type ProxySettings } from "./proxy.js";

/** Serves one client until its input ends or `stopped` resolves. It throws if the server goes first, or the client does not read. */
export async function serveStdio(
  settings: ProxySettings,
  input: Readable,
  output: Writable,
  stopped: Promise<void>,
): Promise<void> {
  let giveUp: (reason: Error) => void;
  const clogged = new Promise<Error>((resolve) => (giveUp = resolve));
  function send(message: Message | undefined): void {
    if (output.writableLength > MAX_UNREAD_BYTES)
      giveUp(new CounterfoilError("unreachable", "the client does not read what it is sent"));
    else if (message) output.write(`${JSON.stringify(message)}\n`);
  }
  const proxy = new McpProxy({ ...settings, connection: `mcp-${randomUUID()}` }, send);
  function onLine(line: string): void {
    try {
      const message = parseClientMessage(line);
      if (isRequest(message)) proxy.answer(message, { send }).then(send, settings.onError);
      else proxy.tell(message);
    } catch (error) {
      if (!(error instanceof BadMessage)) throw error;
      send(error.response);
    }
  }
  readLines(input, onLine, () =>
    send(errorResponse(null, CODES.request, `a message may have at most ${MAX_MESSAGE_BYTES >> 20} MiB`)),
  );

  const ended = new Promise<void>((resolve) => input.on("end", resolve).on("error", () => resolve()));
  const failure = await Promise.race([proxy.upstream.closed, clogged, ended, stopped]);
  input.destroy();
  await proxy.close();
  if (failure) throw failure;
}
