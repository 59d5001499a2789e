import type { Socket } from "node:net";
import type { Answer, Exchange } from "../client/http.js";
import { CounterfoilError } from "../errors.js";

// As much of HTTP/1.1 as a gateway on loopback speaks: it states each reply's length. A guarded call makes two
// requests, and `node:http` adds a fifth to its time. To the hook, loading that or even importing "node:net" is too slow.
const { connect } = process.getBuiltinModule("node:net");

const MAX_HEAD_BYTES = 16 << 10;
/** Well before the server would close it, which a request on its way could not know. */
const MAX_IDLE_MS = 10_000;

interface Connection {
  socket: Socket;
  freedAt: number;
  /** Of the request under way. An end is told with no chunk. */
  onChunk?: ((chunk?: Buffer, error?: Error) => void) | undefined;
}

/** By host, the most recently used last. */
const idle = new Map<string, Connection[]>();

function connectionTo({ host, hostname, port }: URL): Connection {
  for (let free; (free = idle.get(host)?.pop()); free.socket.destroy())
    if (!free.socket.destroyed && Date.now() - free.freedAt < MAX_IDLE_MS) return free;

  const socket = connect({ port: Number(port || 80), host: hostname.replace(/^\[|\]$/g, ""), noDelay: true });
  const connection: Connection = { socket, freedAt: 0 };
  function tell(chunk?: Buffer, error?: Error): void {
    if (connection.onChunk) connection.onChunk(chunk, error);
    else socket.destroy();
  }
  // A request's timer keeps the process alive, and an idle connection must not.
  socket
    .unref()
    .on("data", tell)
    .on("end", tell)
    .on("error", (error) => tell(undefined, error));
  return connection;
}

/** `exchange`, for a gateway's listener for agents. No header may hold a line break. */
export function socketExchange(
  url: URL,
  { peer, headers, body = "", timeoutMs, maxBytes, signal }: Exchange,
): Promise<Answer> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const connection = connectionTo(url);
    const chunks: Buffer[] = [];
    let length = 0;
    let head: { status: number; start: number; end: number } | undefined;

    function finish(outcome: Answer | CounterfoilError): void {
      clearTimeout(timer);
      signal?.removeEventListener("abort", onAbort);
      connection.onChunk = undefined;
      // After any other answer, the server may not have read all of the request.
      if ("status" in outcome && outcome.status === 200 && length === head?.end) {
        connection.freedAt = Date.now();
        const free = idle.get(url.host) ?? [];
        idle.set(url.host, free);
        free.push(connection);
      } else {
        connection.socket.destroy();
      }
      if ("status" in outcome) resolve(outcome);
      else reject(outcome);
    }
    const fail = (why: string) => finish(new CounterfoilError("unreachable", `cannot reach ${peer}: ${why}`));
    const onAbort = () => fail("the caller gave up");
    const timer = setTimeout(() => fail(`no answer in ${timeoutMs} ms`), timeoutMs);
    signal?.addEventListener("abort", onAbort);

    connection.onChunk = (chunk, error) => {
      if (chunk) chunks.push(chunk);
      length += chunk?.length ?? 0;
      if (!head && length > 0) head = headOf(Buffer.concat(chunks));
      if (head && length >= head.end)
        finish({
          status: head.status,
          body: Buffer.concat(chunks).subarray(head.start, head.end),
          retryAfterMs: 0,
        });
      else if (head ? head.end - head.start > maxBytes : length > MAX_HEAD_BYTES || (!chunk && length > 0))
        finish(new CounterfoilError("bad_reply", `the reply from ${peer} is not a gateway's`));
      else if (!chunk) fail(error?.message ?? "it hung up");
    };

    const all = Object.entries({ ...headers, host: url.host, "content-length": Buffer.byteLength(body) });
    const lines = [
      `${body.length > 0 ? "POST" : "GET"} ${url.pathname}${url.search} HTTP/1.1`,
      ...all.map(([name, value]) => `${name}: ${value}`),
    ];
    connection.socket.write(
      `${lines.join("\r\n")}\r\n\r\n${typeof body === "string" ? body : Buffer.from(body).toString()}`,
    );
  });
}

/** Undefined until there is a whole head. One that states no length is taken to be endless. */
function headOf(reply: Buffer): { status: number; start: number; end: number } | undefined {
  const blank = reply.indexOf("\r\n\r\n");
  if (blank < 0) return undefined;
  const [, status, length = Infinity] =
    /^HTTP\/1\.1 (\d{3}) .*\r\ncontent-length: *(\d+)\r/is.exec(reply.toString("latin1", 0, blank + 1)) ?? [];
  return { status: Number(status), start: blank + 4, end: blank + 4 + Number(length) };
}
