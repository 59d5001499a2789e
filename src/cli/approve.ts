import { ApproverClient, type ShownRequest } from "../client/approver.js";
import type { RequestStatus } from "../client/gateway-api.js";
import { httpUrl } from "../client/http.js";
import { isInProcess } from "../crypto/index.js";
import { count, CounterfoilError, failureOf } from "../errors.js";
import { loadSigner } from "../keyfile/keys.js";
import type { CommonOptions } from "./inputs.js";
import { describeFailure, exitCodeOf, print, report, statusInWords, table, tableOf, warn } from "./output.js";
import { askLine, askPassphrase } from "./prompt.js";

interface ApproveOptions extends CommonOptions {
  url: string;
  key: string;
  list?: boolean;
  yes?: boolean;
  reject?: string;
  /** In seconds. */
  validFor?: number;
}

export async function approve(named: string | undefined, options: ApproveOptions): Promise<void> {
  const id = named ?? (httpUrl(options.url, "--url").hash.slice(1) || undefined);
  const isAnswered = options.yes === true || options.reject !== undefined;
  if (id === undefined && isAnswered)
    throw new CounterfoilError("usage", "--yes and --reject answer one request; name it, as --list shows it");
  const key = { isEncrypted: false };
  const signer = await loadSigner(options.key, () => ((key.isEncrypted = true), askPassphrase()));
  if (!key.isEncrypted && isInProcess(signer))
    warn(
      `warning: ${options.key} has no passphrase, so an agent that can read it can approve; see "counterfoil keygen --passphrase"`,
    );
  const client = new ApproverClient({ url: options.url, signer });
  const onlyReads = options.list === true || (options.json === true && !isAnswered);

  if (id !== undefined) {
    const request = await client.show(id);
    if (onlyReads || !options.json) report(options, request, describe(request));
    if (!onlyReads) await answer(client, request, options);
    return;
  }
  const items = await client.list();
  const pending = items.filter(({ status }) => status === "pending");
  report(options, { items }, [...listing(items), `${count(pending.length, "request")} to answer.`]);
  for (const each of onlyReads ? [] : pending) {
    try {
      const request = await client.show(each.id);
      print("", ...describe(request));
      if (request.status === "pending" && !(await answer(client, request, options))) return;
    } catch (error) {
      // Another approver may have been quicker. The rest still need an answer.
      const failure = failureOf(error);
      warn(`error: ${describeFailure(failure)}`);
      process.exitCode = exitCodeOf([failure.code]);
    }
  }
}

function listing(items: readonly RequestStatus[]): string[] {
  const rows = items.map((item) => ({
    request: item.id,
    status: statusInWords(item),
    tool: item.tool,
    expires: item.expires,
  }));
  return rows.length === 0 ? [] : tableOf(["request", "status", "tool", "expires"], rows, { header: true });
}

function describe(request: ShownRequest): string[] {
  const { id, reason, created, expires, text, digest } = request;
  return [
    `Request ${id}: ${statusInWords(request)}`,
    ...table(
      [
        ["because", reason],
        ["asked", created],
        ["expires", expires],
      ],
      "  ",
    ),
    ...text.split("\n"),
    `The digest of this action is ${digest}`,
  ];
}

/** False at the end of input. */
async function answer(
  client: ApproverClient,
  request: ShownRequest,
  options: ApproveOptions,
): Promise<boolean> {
  const { id, status } = request;
  if (status !== "pending")
    throw new CounterfoilError("already_answered", `this request is ${statusInWords(request)}`);
  let { reject: reason, yes = false } = options;
  while (!yes && !reason?.trim()) {
    const choice = (await askLine("Approve this? [y]es, [n]o, or [s]kip: "))?.trim().toLowerCase();
    if (choice === undefined) {
      warn("It was not answered. Without a terminal, name a request and give --yes or --reject REASON.");
      process.exitCode = exitCodeOf(["usage"]);
      return false;
    }
    if (["s", "skip"].includes(choice)) return true;
    yes = ["y", "yes"].includes(choice);
    if (["n", "no"].includes(choice)) reason = await askLine("The reason, which the agent is told: ");
  }

  if (yes) {
    const approved = await client.approve(request, { validMs: (options.validFor ?? Infinity) * 1000 });
    report(options, approved, [`Approved. It can run once, until ${approved.expires}.`]);
  } else {
    report(options, await client.reject(id, reason ?? ""), ["Rejected."]);
  }
  return true;
}
