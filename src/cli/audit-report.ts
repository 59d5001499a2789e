import { signingClaims } from "../audit/account.js";
import { LogFault } from "../audit/served-tree.js";
import type { Auditor } from "../auditor/auditor.js";
import type { GatewayFileCheck } from "../auditor/gateway-files.js";
import type { OwnFiles } from "../auditor/own-files.js";
import type { RecordCheck } from "../auditor/records.js";
import type { Checkpoint } from "../checkpoint/checkpoint.js";
import { count, type CounterfoilError, failureOf } from "../errors.js";
import { formatTime } from "../receipt/time.js";
import type { Filter } from "../rules/filter.js";
import {
  findingSections,
  matchSections,
  ownFileSections,
  type Section,
  wholeLogSections,
} from "./audit-sections.js";
import { conflictAdvice } from "./conflict-file.js";
import { describeFilter } from "./filters.js";
import { describeFailure, describeHead, EXIT, headOf, signingOf } from "./output.js";

/** What was asked of an audit besides the log's soundness. */
export interface Checks {
  filter: Filter | undefined;
  files: OwnFiles;
  records: RecordCheck | undefined;
  receipts: GatewayFileCheck | undefined;
}

/** One report, for every format. Its sections are read from disk as they are written out. */
export interface Report {
  exitCode: number;
  headline: string;
  /** For programs, what the headline and the statements say. */
  data: object;
  sections: Section[];
  statements: { title: string; items: string[] }[];
  /** The signed notes that it rests on. */
  checkpoints: string[];
}

export async function fullReport(auditor: Auditor, checkpoint: Checkpoint, checks: Checks): Promise<Report> {
  const claims = historyClaims(auditor, checkpoint);
  const { listedFrom: from } = auditor;
  const established = [
    ...claims.established,
    ...(from > 0
      ? [`that tree extends the one of ${count(from, "entry", "entries")} that was audited before`]
      : []),
    "every entry is in that tree, is unchanged since it was signed, and has a key that was registered for it and not revoked",
    ...(checks.filter
      ? [`no entry${from > 0 ? ` from ${from} on` : ""} matches the filter but those listed`]
      : []),
  ];
  const open = [
    "that the actions were right, or happened as described, or who holds the keys",
    ...(checks.receipts
      ? []
      : ["that gateways logged all that they signed: --receipts compares their own files"]),
    ...(checks.records ? [] : ["that every action has a receipt: --records compares your own rows"]),
    ...claims.open,
    "when entries were logged: those times are the operator's word",
  ];
  const report = await reportOf(auditor, checkpoint, checks, [
    ...ownFileSections(checks),
    ...wholeLogSections(auditor),
  ]);
  return stating(report, established, open);
}

/** Of a tree whose entries were not read. */
export function hashesReport(auditor: Auditor, checkpoint: Checkpoint): Report {
  const { established, open } = historyClaims(auditor, checkpoint);
  const report: Report = {
    exitCode: EXIT.done,
    headline: `HASHES SOUND ${describeHead(checkpoint)}, none of them read`,
    data: { ...treeData(auditor, checkpoint), hashes_only: true },
    sections: [],
    statements: [],
    checkpoints: [checkpoint.note],
  };
  return stating(
    report,
    [...established, "every hash tile is that tree's, so a proof can be made from them for any entry in it"],
    ["anything about the entries: that they exist, are signed, or are in order", ...open],
  );
}

function historyClaims({ heads: { views } }: Auditor, checkpoint: Checkpoint) {
  const { established, open } = signingClaims(checkpoint);
  return {
    established: [
      ...established,
      ...views.flatMap(({ name, held, problem }) =>
        held && !problem
          ? [
              `the witness ${name}, when asked, showed a tree of ${count(held.size, "entry", "entries")} of the same history${held.cosignedAt ? `, which it cosigned at ${formatTime(held.cosignedAt * 1000)}` : ""}`,
            ]
          : [],
      ),
    ],
    open: [
      ...open,
      ...views.flatMap(({ name, problem }) =>
        problem ? [`which history the witness ${name} holds now: ${problem}`] : [],
      ),
      "that this is the log's newest tree: --max-age shows that its witnesses lately knew no newer one",
    ],
  };
}

function stating(report: Report, established: string[], open: string[]): Report {
  return {
    ...report,
    data: { ...report.data, established, not_established: open },
    statements: [
      { title: "This establishes that", items: established },
      { title: "It does not establish", items: open },
    ],
  };
}

function treeData({ heads }: Auditor, checkpoint: Checkpoint) {
  return {
    verified: true,
    ...headOf(checkpoint),
    ...signingOf(checkpoint),
    witnesses_asked: heads.views.map(({ name, held, problem }) => ({ name, tree_size: held?.size, problem })),
    unwitnessed: heads.unwitnessed,
    checkpoint: checkpoint.note,
  };
}

/** Only what is new. */
export function updateReport(auditor: Auditor, checkpoint: Checkpoint, checks: Checks): Promise<Report> {
  return reportOf(auditor, checkpoint, checks, []);
}

export function failedReport(
  error: CounterfoilError,
  checkpoints: string[],
  conflictFile: string | undefined,
): Report {
  const index = error instanceof LogFault ? error.index : undefined;
  return {
    exitCode: EXIT.false,
    headline: `FAILED: ${describeFailure(error)}`,
    data: {
      verified: false,
      error: { ...failureOf(error), index },
      checkpoints,
      conflict_file: conflictFile,
    },
    sections: [],
    statements: conflictAdvice(conflictFile).map((advice) => ({ title: "Evidence", items: [advice] })),
    checkpoints,
  };
}

async function reportOf(
  auditor: Auditor,
  checkpoint: Checkpoint,
  { filter }: Checks,
  more: Section[],
): Promise<Report> {
  const { origin, size, note } = checkpoint;
  const { listedFrom: from, findings, heads } = auditor;
  const sections = [...findingSections(auditor), ...(filter ? matchSections(auditor, filter) : []), ...more];

  const alarms = [];
  for (const { alarm, rows } of sections) if (alarm && (await hasAny(rows()))) alarms.push(alarm);
  const summary = [
    count(size, "entry", "entries") + (from > 0 ? ` (${size - from} new)` : ""),
    findings.openCount === 0 ? "no open findings" : count(findings.openCount, "open finding"),
    ...(heads.unwitnessed > 0
      ? [`${count(heads.unwitnessed, "newer entry", "newer entries")} not yet witnessed or audited`]
      : []),
    ...(heads.views.some(({ held, problem }) => problem && held && held.size > size)
      ? ["but a witness shows a newer tree"]
      : []),
    ...new Set(alarms.flatMap(({ summary }) => summary ?? [])),
  ];
  return {
    // What could not be read outranks what was found.
    exitCode: alarms.length > 0 ? Math.min(...alarms.map(({ exitCode }) => exitCode)) : EXIT.done,
    headline: `SOUND ${origin}: ${summary.join(", ")}`,
    data: {
      ...treeData(auditor, checkpoint),
      new_from: from,
      open_findings: findings.openCount,
      filter: filter && describeFilter(filter),
    },
    sections,
    statements: [],
    checkpoints: [note],
  };
}

async function hasAny(rows: AsyncGenerator): Promise<boolean> {
  const { done } = await rows.next();
  await rows.return(undefined);
  return !done;
}
