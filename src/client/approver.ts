import type { Signer } from "../crypto/index.js";
import { CounterfoilError, printableJson } from "../errors.js";
import { actionOf } from "../receipt/action.js";
import { APPROVAL } from "../receipt/claims.js";
import { saltedHash } from "../receipt/commitment.js";
import { digestOf, type JsonObject, MAX_DEPTH, parseJsonText } from "../receipt/json.js";
import { signKeyToken } from "../receipt/key-token.js";
import { signReceipt } from "../receipt/sign.js";
import { parseTime, timestamp } from "../receipt/time.js";
import { RequestDetails, RequestList, RequestStatus } from "./gateway-api.js";
import { httpPrefix } from "./http.js";
import { Transport } from "./transport.js";

/** A request, with the text that a person must see before it is approved. */
export interface ShownRequest extends RequestDetails {
  /** JSON, in which nothing is invisible: the log, agent, policy, tool and arguments. An approval is computed from it. */
  text: string;
  /** The digest of the action that `text` describes. */
  digest: string;
}

/** What the text holds. */
export interface Shown {
  log: string;
  agent: string;
  policy: string;
  conversation?: string | undefined;
  subject?: string | undefined;
  tool: string;
  cwd?: string | undefined;
  arguments: JsonObject;
}

/** An approver's side of a gateway. The gateway cannot make it sign for other than the text that it shows. */
export class ApproverClient {
  readonly #signer: Signer;
  readonly #transport: Transport;

  constructor({ url, signer }: { url: string; signer: Signer }) {
    const { host } = httpPrefix(url, "the gateway's URL");
    this.#signer = signer;
    this.#transport = new Transport({ url, token: () => signKeyToken(signer, host), retryMs: 0 }, "gateway");
  }

  /** Those that this approver may answer, and those that were approved and have not run. Oldest first. */
  async list(): Promise<RequestStatus[]> {
    return (await this.#transport.json(RequestList, { path: "v1/requests", withToken: true })).items;
  }

  async show(id: string): Promise<ShownRequest> {
    const request = await this.#transport.json(RequestDetails, { path: pathOf(id), withToken: true });
    const { origin: log, agent, policy, conversation, subject, tool, cwd, args } = request;
    const shown: Shown = { log, agent, policy, conversation, subject, tool, cwd, arguments: args };
    const text = printableJson(shown);
    return { ...request, text, digest: digestOf(actionShown(readShown(text), request)) };
  }

  /** The approval lasts until the request expires, or for `validMs` if that is sooner. */
  async approve(
    request: ShownRequest,
    { validMs = Infinity } = {},
  ): Promise<RequestStatus & { approval: JsonObject }> {
    const shown = readShown(request.text);
    const action = actionShown(shown, request);
    const now = Date.now();
    const until = parseTime(request.expires);
    if (until === undefined) throw new CounterfoilError("bad_reply", "the request has no time of expiry");
    const fields = {
      type: APPROVAL,
      approver_id: request.you.name,
      action,
      action_digest: digestOf(action),
      policy_version: action.policy_id,
      conversation_id: shown.conversation,
      approved_at: timestamp(now),
      expires_at: timestamp(Math.min(until, now + validMs)),
    };
    const approval = await signReceipt(fields, this.#signer, { keyId: request.you.key_id });
    return { ...(await this.#answer(request.id, "approval", approval)), approval };
  }

  reject(id: string, reason: string): Promise<RequestStatus> {
    return this.#answer(id, "rejection", { reason });
  }

  #answer(id: string, kind: string, body: JsonObject): Promise<RequestStatus> {
    return this.#transport.json(RequestStatus, {
      path: `${pathOf(id)}/${kind}`,
      body: JSON.stringify(body),
      withToken: true,
    });
  }
}

function pathOf(id: string): string {
  return `v1/requests/${encodeURIComponent(id)}`;
}

function readShown(text: string): Shown {
  return parseJsonText(text, MAX_DEPTH + 1) as unknown as Shown;
}

function actionShown({ log, agent, policy, tool, cwd, arguments: args }: Shown, { salts }: RequestDetails) {
  return actionOf({ origin: log, agent, tool, policy, argsHash: saltedHash({ args, cwd }, salts) });
}
