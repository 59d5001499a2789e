import { signingClaims } from "../audit/account.js";
import { LogFault } from "../audit/served-tree.js";
import type { Auditor } from "../auditor/auditor.js";
import type { GatewayFileCheck } from "../auditor/gateway-files.js";
import type { OwnFiles } from "../auditor/own-files.js";
import type { RecordCheck } from "../auditor/records.js";
import type { Checkpoint } from "../checkpoint/checkpoint.js";
import { base64 } from "../crypto/bytes.js";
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
import { describeFailure, EXIT, signingOf } from "./output.js";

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
  const claims = signingClaims(checkpoint);
  const { listedFrom: from, heads } = auditor;
  const established = [
    ...claims.established,
    ...heads.views.flatMap(({ name, held, problem }) =>
      held && !problem
        ? [
            `the witness ${name}, when asked, showed a tree of ${count(held.size, "entry", "entries")} of the same history${held.cosignedAt ? `, which it cosigned at ${formatTime(held.cosignedAt * 1000)}` : ""}`,
          ]
        : [],
    ),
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
    ...heads.views.flatMap(({ name, problem }) =>
      problem ? [`which history the witness ${name} holds now: ${problem}`] : [],
    ),
    "that this is the log's newest tree: --max-age shows that its witnesses lately knew no newer one",
    "when entries were logged: those times are the operator's word",
  ];
  const report = await reportOf(auditor, checkpoint, checks, [
    ...ownFileSections(checks),
    ...wholeLogSections(auditor),
  ]);
  return {
    ...report,
    data: { ...report.data, established, not_established: open },
    statements: [
      { title: "This establishes that", items: established },
      { title: "It does not establish", items: open },
    ],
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
  const { origin, size, root, note } = checkpoint;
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
      verified: true,
      origin,
      tree_size: size,
      root_hash: base64.encode(root),
      ...signingOf(checkpoint),
      witnesses_asked: heads.views.map(({ name, held, problem }) => ({
        name,
        tree_size: held?.size,
        problem,
      })),
      unwitnessed: heads.unwitnessed,
      checkpoint: note,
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
