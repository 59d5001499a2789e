import * as v from "valibot";
import {
  Answer,
  type Call,
  MAX_WAIT_MS,
  type Outcome,
  Release,
  RequestStatus,
  ToolNames,
} from "../client/gateway-api.js";
import { Transport } from "../client/transport.js";
import { CounterfoilError, within } from "../errors.js";
import { readText } from "../keyfile/files.js";
import { jsonTextOf, parseJsonText } from "../receipt/json.js";
import { shaped } from "../receipt/shape.js";
import { Gate, type WaitOptions } from "./gate.js";
import { socketExchange } from "./socket-exchange.js";

/** Long enough for a gateway that is restarting. */
const RETRY_MS = 10_000;

const Paths = v.optional(v.array(v.string()));
const AgentFile = v.object({
  url: v.string(),
  token: v.string(),
  protected_folders: Paths,
  policy_files: Paths,
});
export type AgentFile = v.InferOutput<typeof AgentFile>;

/** A gateway in another process, which holds the key. */
export class RemoteGateway extends Gate {
  /** To authorize twice would be two calls, so that is never repeated. */
  readonly #once: Transport;
  readonly #patient: Transport;

  constructor({ url, token }: AgentFile) {
    super();
    if (!url.startsWith("http://"))
      throw new CounterfoilError("usage", "a gateway's address for agents starts with http://");
    this.#once = new Transport({ url, token, retryMs: 0, timeoutMs: 60_000 }, "gateway", socketExchange);
    this.#patient = new Transport({ url, token, retryMs: RETRY_MS }, "gateway", socketExchange);
  }

  async consult(call: Call): Promise<Answer> {
    return this.#once.json(Answer, { path: "v1/calls", body: jsonTextOf(call), withToken: true });
  }

  async report(call: string, outcome: Outcome): Promise<Release> {
    const path = `v1/calls/${encodeURIComponent(call)}/outcome`;
    return this.#patient.json(Release, { path, body: jsonTextOf(outcome), withToken: true });
  }

  async deniedTools(tools: readonly string[]): Promise<string[]> {
    return (
      await this.#once.json(ToolNames, {
        path: "v1/denied-tools",
        body: JSON.stringify({ tools }),
        withToken: true,
      })
    ).tools;
  }

  async status(request: string, { waitMs = 0, signal }: WaitOptions = {}): Promise<RequestStatus> {
    const deadline = performance.now() + waitMs;
    for (;;) {
      const wait = Math.ceil(Math.max(0, Math.min(deadline - performance.now(), MAX_WAIT_MS)));
      const path = `v1/requests/${encodeURIComponent(request)}?wait_ms=${wait}`;
      const status = await this.#patient.json(RequestStatus, { path, withToken: true, signal });
      if (status.status !== "pending" || performance.now() >= deadline) return status;
    }
  }
}

/** By the file that `counterfoil gateway serve` wrote, or by what that holds. It sends nothing yet. */
export async function connectGateway(agentFile: string | AgentFile): Promise<RemoteGateway> {
  return new RemoteGateway(typeof agentFile === "string" ? await readAgentFile(agentFile) : agentFile);
}

export async function readAgentFile(path: string): Promise<AgentFile> {
  const text = await readText(path, 'the file that "counterfoil gateway serve" writes for agents');
  return within(`${path} is not an agent file`, () => shaped(AgentFile, parseJsonText(text), "it"), "usage");
}
