import type { Steps } from "../adapters/claude/events.js";
import type { Authorization, Call, Outcome, Release, RequestStatus } from "../client/gateway-api.js";

// The hook's way to the gateway. `RemoteGateway` and `node:http` would each take more time to load than the hook has.
// An `import` of a built-in module loads all its lazy parts too.
const { existsSync, readFileSync } = process.getBuiltinModule("node:fs");
const { connect } = process.getBuiltinModule("node:net");

/** Long enough for a gateway that is restarting. */
const RETRY_MS = 10_000;
const MAX_REPLY_BYTES = 1 << 20;
/** The gateway hangs up on a body that is too large, so a long one is checked before it is sent. */
const LONG_BODY = 1 << 20;

/** The gateway did not take the body, and recorded nothing. */
class Unreadable extends Error {}

/** It may or may not have had the request. */
class Unreachable extends Error {}

type Members = Partial<Record<string, unknown>>;

export function linkTo(agentFile: string): Steps {
  const { url, token } = existsSync(agentFile) ? membersOf(readFileSync(agentFile)) : {};
  if (
    typeof url !== "string" ||
    !url.startsWith("http://") ||
    typeof token !== "string" ||
    /[^!-~]/.test(token)
  )
    throw new Error(`${agentFile} is not the file that "counterfoil gateway serve" writes for agents`);
  const gateway = { url: new URL(url), token };

  async function post<Body>(path: string, body: Body, mend: (body: Body) => Promise<Body>): Promise<Members> {
    try {
      const text = JSON.stringify(body, refuseOverflow);
      if (text.length < LONG_BODY) return await exchange(gateway, path, text);
    } catch (error) {
      if (!(error instanceof Unreadable || error instanceof RangeError)) throw error;
    }
    return exchange(gateway, path, JSON.stringify(await mend(body)));
  }

  async function consult(call: Call): Promise<Authorization> {
    const reply = await post("v1/calls", call, async () => (await mending()).recordableCall(call));
    const { decision, receipt, reason, request } = reply;
    const isWhole =
      decision === "allow" || decision === "prompt"
        ? reply.call === call.id
        : isText(reason) && (decision === "deny" || (decision === "ask" && isText(request)));
    if (!isWhole || !isText(receipt)) throw nonsense();
    return reply as Authorization;
  }

  return {
    async authorize(call, { waitMs = 0 } = {}) {
      const until = Date.now() + waitMs;
      const decided = await consult(call);
      if (decided.decision !== "ask") return decided;
      for (let left; (left = Math.ceil(until - Date.now())) > 0;) {
        const path = `v1/requests/${encodeURIComponent(decided.request)}?wait_ms=${left}`;
        const { status } = (await patiently(() => exchange(gateway, path))) as Partial<RequestStatus>;
        if (status !== "pending") return consult({ ...call, request: decided.request });
      }
      return decided;
    },
    async report(id: string, outcome: Outcome) {
      const path = `v1/calls/${encodeURIComponent(id)}/outcome`;
      const reply = await patiently(() =>
        post(path, outcome, async () => (await mending()).recordableOutcome(outcome)),
      );
      if (!isText(reply.receipt)) throw nonsense();
      return reply as Release;
    },
  };
}

/** For what is safe to repeat, which a call is not. */
async function patiently(step: () => Promise<Members>): Promise<Members> {
  for (let until; ; await new Promise((resolve) => setTimeout(resolve, 100))) {
    try {
      return await step();
    } catch (error) {
      if (!(error instanceof Unreachable) || Date.now() > (until ??= Date.now() + RETRY_MS)) throw error;
    }
  }
}

const mending = () => import("../adapters/claude/recordable.js");
const nonsense = () => new Error("the reply is not a gateway's");
const isText = (value: unknown) => typeof value === "string" && value !== "";

/** JSON.stringify would write null, and another value would be judged. */
function refuseOverflow(_name: string, value: unknown): unknown {
  if (value === Infinity || value === -Infinity) throw new Unreadable();
  return value;
}

/** None, of what is not JSON. The parser's message could quote the token. */
function membersOf(bytes: Buffer): Members {
  try {
    return (JSON.parse(bytes.toString()) ?? {}) as Members;
  } catch {
    return {};
  }
}

/** In HTTP/1.0 a reply is never chunked, and ends with the connection. One that is cut short is not JSON. */
async function exchange(
  { url, token }: { url: URL; token: string },
  path: string,
  body?: string,
): Promise<Members> {
  const reply = await new Promise<Buffer>((resolve, reject) => {
    const chunks: Buffer[] = [];
    let length = 0;
    const socket = connect(Number(url.port || 80), url.hostname.replace(/^\[|\]$/g, ""));
    socket.on("error", ({ message }) =>
      reject(new Unreachable(`cannot reach the gateway at ${url.href}: ${message}`)),
    );
    socket.on("end", () =>
      length > 0 ? resolve(Buffer.concat(chunks)) : reject(new Unreachable("the gateway hung up")),
    );
    socket.on("data", (chunk: Buffer) => {
      chunks.push(chunk);
      if ((length += chunk.length) > MAX_REPLY_BYTES) socket.destroy(nonsense());
    });
    const head = [
      `${body === undefined ? "GET" : "POST"} ${url.pathname.replace(/\/?$/, "/")}${path} HTTP/1.0`,
      `Host: ${url.host}`,
      `Authorization: Bearer ${token}`,
      ...(body === undefined
        ? []
        : ["Content-Type: application/json", `Content-Length: ${Buffer.byteLength(body)}`]),
    ];
    socket.write(`${head.join("\r\n")}\r\n\r\n${body ?? ""}`);
  });
  const status = /^HTTP\/1\.[01] (\d{3}) /.exec(reply.toString("latin1", 0, 13))?.[1];
  if (status === undefined) throw nonsense();
  const members = membersOf(reply.subarray(reply.indexOf("\r\n\r\n")));
  if (status === "200") return members;
  const { message = "it is not a gateway's reply" } = (members.error ?? {}) as { message?: string };
  throw new (status === "400" ? Unreadable : status === "503" ? Unreachable : Error)(
    `the gateway answered ${status}: ${message}`,
  );
}
