import { type Cell, entryRow, timeCell } from "../client/rows.js";
import type { Auditor } from "../auditor/auditor.js";
import type { GatewayFileCheck } from "../auditor/gateway-files.js";
import type { OwnFiles } from "../auditor/own-files.js";
import type { RecordCheck } from "../auditor/records.js";
import type { Count, Listed } from "../auditor/tallies.js";
import { present } from "../errors.js";
import { describeKey, describeWindow } from "../receipt/keys.js";
import type { Filter } from "../rules/filter.js";
import { known } from "../rules/rulebook.js";
import { describeFilter, ENTRY_COLUMNS } from "./filters.js";
import { EXIT } from "./output.js";

// The lists in an audit's report.

export type Row = Record<string, Cell>;

export interface Section {
  /** Its member in JSON. */
  name: string;
  title: string;
  rows: () => AsyncGenerator<Row>;
  /** Those that fit a terminal. */
  columns: readonly string[];
  /** A list that was asked for, or calls for action, is printed whole. Of the others, a terminal gets the start. */
  isWhole?: boolean;
  /** Whether an empty list is worth a line. */
  saysNone?: boolean;
  /** What it means if there are any rows. */
  alarm?: { exitCode: number; summary?: string };
}

function rowsOf<Value>(values: () => AsyncIterable<Value>, rowOf: (value: Value) => Row): Section["rows"] {
  return async function* () {
    for await (const value of values()) yield rowOf(value);
  };
}

function entries(name: string, title: string, values: () => AsyncIterable<Listed>): Section {
  return { name, title, rows: rowsOf(values, entryRow), columns: ENTRY_COLUMNS };
}

export function findingSections({ findings, listedFrom }: Auditor): Section[] {
  const common = { columns: ["index", "code", "message"], isWhole: true };
  return [
    {
      ...common,
      name: "findings",
      title: listedFrom > 0 ? "New findings" : "Findings",
      rows: rowsOf(
        () => findings.opened(),
        (finding) => ({ ...finding }),
      ),
      alarm: { exitCode: EXIT.findings },
    },
    {
      ...common,
      name: "closed_findings",
      title: "Findings that have closed",
      rows: rowsOf(
        () => findings.closed(),
        (finding) => ({ ...finding }),
      ),
    },
  ];
}

export function matchSections({ matches, undated, listedFrom }: Auditor, filter: Filter): Section[] {
  const terms = Object.entries(describeFilter(filter)).map(([name, value]) => `${name} ${value}`);
  const title = `${listedFrom > 0 ? `New entries, from ${listedFrom} on,` : "Entries"} with ${terms.join(", ")}`;
  return [
    { ...entries("matches", title, () => matches.values()), isWhole: true, saysNone: true },
    {
      ...entries("undated", "Entries that may match too, but claim no RFC 3339 time", () => undated.values()),
      isWhole: true,
    },
  ];
}

export function ownFileSections(checks: {
  files: OwnFiles;
  records?: RecordCheck;
  receipts?: GatewayFileCheck;
}): Section[] {
  const { files, records, receipts } = checks;
  const differs = {
    isWhole: true,
    saysNone: true,
    alarm: { exitCode: EXIT.findings, summary: "but your files differ from it" },
  };
  const sections: Section[] = [];
  if (records) {
    sections.push(
      {
        ...differs,
        name: "rows_without_receipt",
        title: "Rows with no receipt",
        rows: rowsOf(
          () => records.rowsWithoutReceipt.values(),
          (row) => ({ ...row }),
        ),
        columns: ["file", "line", "tool"],
      },
      {
        ...entries("receipts_without_row", "Receipts with no row", () => records.receiptsWithoutRow.values()),
        ...differs,
      },
      {
        name: "matched_rows",
        title: "Rows that match a receipt",
        rows: rowsOf(
          () => records.matched.values(),
          ({ hash, ...row }) => ({ ...row, receipt_hash: hash }),
        ),
        columns: ["file", "line", "tool", "index"],
        saysNone: true,
      },
    );
  }
  if (receipts) {
    sections.push(
      {
        ...differs,
        name: "missing_from_log",
        title: "Receipts that the log does not have",
        rows: rowsOf(
          () => receipts.notInLog.values(),
          ({ file, line, hash, refusal = null }) => ({ file, line, receipt_hash: hash, refusal }),
        ),
        columns: ["file", "line", "receipt_hash", "refusal"],
      },
      {
        ...entries("missing_from_files", "Entries of the same signers that the files do not have", () =>
          receipts.notInFiles(),
        ),
        ...differs,
      },
    );
  }
  if (records ?? receipts) {
    sections.push({
      name: "unread",
      title: "Lines that could not be read",
      rows: rowsOf(
        () => files.unread.values(),
        ({ file = null, line = null, code, message }) => ({ file, line, code, message }),
      ),
      columns: ["file", "line", "code", "message"],
      isWhole: true,
      alarm: { exitCode: EXIT.unchecked, summary: "but not all of your files could be read" },
    });
  }
  return sections;
}

export function wholeLogSections(auditor: Auditor): Section[] {
  const { tallies, chains, facts } = auditor;
  const counts = (what: string, title: string, values: () => AsyncIterable<Count>): Section => ({
    name: `${what}s`,
    title,
    rows: rowsOf(values, ({ name, ...counted }) => ({ [what]: name, ...counted })),
    columns: [what, "receipts", "allowed", "denied"],
  });
  return [
    counts("agent", "Agents", () => tallies.agents.values()),
    counts("tool", "Tools", () => tallies.tools.values()),
    {
      name: "approvals",
      title: "Approvals",
      rows: rowsOf(
        () => tallies.approvals.values(),
        ({ index, hash, approver = null, agent = null, tool = null, time }) => {
          const { expires, digest = null, spentBy = null } = known(facts.peek(hash))?.approval ?? {};
          const times = { approved_at: timeCell(time), expires_at: timeCell(expires) };
          return {
            index,
            approver,
            agent,
            tool,
            ...times,
            used_by: spentBy,
            action_digest: digest,
            receipt_hash: hash,
          };
        },
      ),
      columns: ["index", "approver", "agent", "tool", "approved_at", "expires_at", "used_by"],
    },
    {
      ...entries("decisions_without_outcome", "Allowed decisions with no outcome", () =>
        tallies.unanswered.values(),
      ),
      saysNone: true,
    },
    {
      name: "chains",
      title: "Chains",
      rows: rowsOf(
        () => chains.all.values(),
        ({ signer, length, first, last, after = null }) => ({
          signer,
          receipts: length,
          first_index: first.index,
          first_time: timeCell(first.time),
          last_index: last.index,
          last_time: timeCell(last.time),
          first_hash: first.hash,
          last_hash: last.hash,
          links_to: after,
        }),
      ),
      columns: ["signer", "receipts", "first_index", "first_time", "last_index", "last_time"],
    },
    {
      name: "keys",
      title: "Key history",
      rows: () => keyHistory(auditor),
      columns: ["index", "action", "name", "role", "public_key", "agents", "window"],
    },
    {
      name: "lag",
      title: "From claimed to logged time",
      rows: rowsOf(
        () => tallies.lags.values(),
        ({ label, receipts, worst }) => ({
          lag: label,
          receipts,
          worst_index: worst.index,
          worst_seconds: worst.lag / 1000,
        }),
      ),
      columns: ["lag", "receipts", "worst_index", "worst_seconds"],
    },
  ];
}

async function* keyHistory({ control, registry }: Auditor): AsyncGenerator<Row> {
  for await (const { index, claims } of control.values()) {
    const change = claims.control;
    if (!change || change.type === "ledger.reader.v1") continue;
    const [action, key] = "action" in change ? [change.action, change.public_key] : ["add", change.admin_key];
    const { name, role, companion, agents, window } = present(registry.keys.grantAt(key, index + 1));
    const terms = { agents: agents.join(", ") || null, window: describeWindow(window) || null };
    yield {
      index,
      time: timeCell(claims.time),
      action,
      name,
      role,
      public_key: describeKey(key) + (companion === undefined ? "" : ` + ${describeKey(companion)}`),
      ...terms,
    };
  }
}
