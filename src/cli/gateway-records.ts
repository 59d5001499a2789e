import { relative } from "node:path";
import { inPages } from "../client/lists.js";
import { count, CounterfoilError, printable, quote } from "../errors.js";
import { type GatewayFolder, readFolder } from "../gateway/folder.js";
import {
  type Kept,
  keptReceipts,
  policyVersion,
  policyVersions,
  recordOf,
  standing,
  withRecords,
} from "../gateway/records.js";
import { statusOf } from "../gateway/requests.js";
import type { Rows } from "../gateway/state.js";
import { replaceFile } from "../keyfile/files.js";
import { APPROVAL, DECISION, ERASURE, textIn, timeIn } from "../receipt/claims.js";
import { canonical, digestOf } from "../receipt/json.js";
import { formatTime } from "../receipt/time.js";
import { boundsTime, isInPeriod } from "../rules/filter.js";
import { type FilterOptions, readFilter } from "./filters.js";
import type { FolderOptions } from "./gateway.js";
import {
  describeFailure,
  EXIT,
  linesOf,
  print,
  report,
  statusInWords,
  table,
  warn,
  write,
} from "./output.js";

const LISTED_REFUSALS = 20;

export async function status(options: FolderOptions): Promise<void> {
  const folder = await readFolder(options.dir);
  const [{ size, delivered, signingKey, running, setAside, policyId = "", ...open }, versions] =
    await withRecords(folder, (rows) => Promise.all([standing(rows, folder.origin), policyVersions(rows)]));
  const requests = open.requests.map((request) => statusOf(request, policyId, Date.now()));
  const policies = versions.map(({ id, since }) => ({ policy_id: id, since: formatTime(since) }));
  const { agent } = folder.settings;
  const summary = {
    agent,
    public_key: signingKey,
    policy_id: policyId,
    receipts: size,
    undelivered: size - delivered,
    running,
  };

  report(options, { ...summary, set_aside: setAside, requests, policies }, [
    `The gateway of ${agent} has ${count(size, "receipt")}: ${size - delivered} undelivered, ${setAside.length} set aside.`,
    ...table(
      setAside
        .slice(0, LISTED_REFUSALS)
        .map((each) => ["set aside", each.receipt_hash ?? "-", describeFailure(each)]),
      "  ",
    ),
    `${count(running, "call")} running, ${count(requests.length, "request")} open.`,
    ...table(
      requests.map((each) => [each.id, statusInWords(each), each.tool, `until ${each.expires}`]),
      "  ",
    ),
    `${count(policies.length, "version")} of the policy.`,
    ...table(
      policies.map(({ policy_id: id, since }) => [since, id, id === policyId ? "in force" : ""]),
      "  ",
    ),
  ]);
  if (setAside.length > 0) process.exitCode = EXIT.findings;
}

export async function show(
  options: FolderOptions & { conversation?: string; policy?: string },
): Promise<void> {
  const { conversation, policy } = options;
  await withRecords(await readFolder(options.dir), async (rows) => {
    if (policy !== undefined) {
      const { id, since, content, salts } = await policyVersion(rows, policy);
      const version = { policy_id: id, since: formatTime(since), ...content, salts };
      print(...JSON.stringify(version, null, options.json ? 0 : 2).split("\n"));
      return;
    }
    if (conversation === undefined)
      throw new CounterfoilError("usage", "give --conversation ID or --policy ID");
    let isEmpty = true;
    for await (const kept of keptReceipts(rows, conversation)) {
      isEmpty = false;
      const record = await recordOf(rows, kept);
      const line = {
        receipt_hash: digestOf(kept.receipt),
        receipt: kept.receipt,
        ...record,
        counterfoil_record: undefined,
      };
      await write(
        process.stdout,
        linesOf(options.json ? [JSON.stringify(line)] : account({ ...kept, record })),
      );
    }
    if (isEmpty)
      throw new CounterfoilError("not_found", `this gateway has no conversation ${quote(conversation)}`);
  });
}

/** One receipt in words. */
function account({ receipt, record }: Kept): string[] {
  const said = (name: string) => textIn(receipt[name]);
  if (receipt.type === APPROVAL)
    return [`${said("approved_at")}  approved by ${said("approver_id")}, until ${said("expires_at")}`];
  if (receipt.type === ERASURE)
    return [
      `${said("timestamp")}  erased the values of ${count(Number(receipt.erased_receipts), "receipt")}`,
    ];
  const isDecision = receipt.type === DECISION;
  const remark = receipt.args_changed
    ? ", with other arguments than were decided on"
    : receipt.code === "host_prompt"
      ? ", left to the host's own prompt"
      : "";
  const cells = {
    arguments: record && (isDecision || receipt.args_changed) ? canonical(record.arguments) : undefined,
    in: isDecision ? record?.cwd : undefined,
    context: record?.context && canonical(record.context),
    result: record?.result === undefined ? undefined : canonical(record.result),
    [isDecision ? "because" : "withheld"]: record?.reason,
    by: said("approver_id"),
    request: isDecision ? said("request_id") : undefined,
    note: record ? undefined : "its values were erased, or are past the retention period",
  };
  return [
    `${said("timestamp")}  ${said("decision") ?? said("outcome")} ${said("tool_name")}${remark}`,
    ...table(
      Object.entries(cells).flatMap(([name, value]) => (value === undefined ? [] : [[name, value]])),
      "    ",
    ),
  ];
}

/** No erasure would reach values that were written there. */
export function checkOutside({ dir }: GatewayFolder, out: string): void {
  if (!relative(dir, out).startsWith(".."))
    throw new CounterfoilError("usage", "--out must be outside the gateway's folder");
}

interface ExportOptions extends FolderOptions, FilterOptions {
  out?: string;
  receiptsOnly?: boolean;
}

export async function exportRecords(options: ExportOptions): Promise<void> {
  const { out, conversation, receiptsOnly } = options;
  const period = (await readFilter(options)) ?? {};
  const folder = await readFolder(options.dir);
  if (out !== undefined) checkOutside(folder, out);
  // Escapes could make a record six times as long.
  const spell = out === undefined && process.stdout.isTTY ? printable : String;
  let receipts = 0;

  async function* pieces(rows: Rows): AsyncGenerator<string> {
    // Each record is a read of its own, so a few are under way at once.
    for await (const page of inPages(keptReceipts(rows, conversation), 16)) {
      const chosen = page.filter(({ receipt }) =>
        isInPeriod(timeIn(receipt.timestamp ?? receipt.approved_at) ?? 0, period),
      );
      receipts += chosen.length;
      const lines = await Promise.all(
        chosen.map(async (kept) => [kept.receipt, receiptsOnly ? undefined : await recordOf(rows, kept)]),
      );
      yield lines
        .flat()
        .map((line) => (line ? `${spell(JSON.stringify(line))}\n` : ""))
        .join("");
    }
  }
  await withRecords(folder, async (rows) => {
    if (out !== undefined) await replaceFile(out, pieces(rows), { mode: 0o600 });
    else for await (const piece of pieces(rows)) await write(process.stdout, piece);
  });
  const summary = `Exported ${count(receipts, "receipt")}${receiptsOnly ? "" : ", with their arguments and results: keep it private"}.`;
  const isPart = conversation !== undefined || boundsTime(period);
  const advice = isPart
    ? ['It is part of a chain, so check it with "counterfoil audit --records", under the same filters.']
    : [];
  if (out !== undefined) report(options, { file: out, receipts }, [summary, ...advice]);
  else if (!options.json) warn(summary, ...advice);
}
