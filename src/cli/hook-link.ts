import { MAX_DEADLINE_MS, type Steps } from "../adapters/claude/events.js";
import type { Authorization, Call, Outcome, Release, RequestStatus } from "../client/gateway-api.js";
import { CounterfoilError } from "../errors.js";
import { socketExchange } from "../gateway/socket-exchange.js";

// The hook's way to the gateway. `RemoteGateway` would take more time to load than the hook has.
// An `import` of a built-in module loads all its lazy parts too.
const { existsSync, readFileSync } = process.getBuiltinModule("node:fs");

/** Long enough for a gateway that is restarting. */
const RETRY_MS = 10_000;
const MAX_REPLY_BYTES = 1 << 20;
/** The gateway hangs up on a body that is too large, so a long one is checked before it is sent. */
const LONG_BODY = 1 << 20;

/** The gateway did not take the body, and recorded nothing. */
class Unreadable extends Error {}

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
      const mayPass = error instanceof CounterfoilError && error.code === "unreachable";
      if (!mayPass || Date.now() > (until ??= Date.now() + RETRY_MS)) throw error;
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

async function exchange(
  { url, token }: { url: URL; token: string },
  path: string,
  body?: string,
): Promise<Members> {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  // The hook's own deadline comes first.
  const options = {
    peer: `the gateway at ${url.href}`,
    headers,
    body,
    timeoutMs: MAX_DEADLINE_MS,
    maxBytes: MAX_REPLY_BYTES,
  };
  const { status, body: reply } = await socketExchange(new URL(path, url.href.replace(/\/?$/, "/")), options);
  const members = membersOf(Buffer.from(reply));
  if (status === 200) return members;
  const { message = "it is not a gateway's reply" } = (members.error ?? {}) as { message?: string };
  const said = `the gateway answered ${status}: ${message}`;
  throw status === 400
    ? new Unreadable(said)
    : new CounterfoilError(status === 503 ? "unreachable" : "bad_reply", said);
}
