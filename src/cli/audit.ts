import { access, constants } from "node:fs/promises";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { LogFault, type LogSource } from "../audit/served-tree.js";
import { Auditor } from "../auditor/auditor.js";
import { folderSource } from "../auditor/folder-source.js";
import { GatewayFileCheck } from "../auditor/gateway-files.js";
import { type OwnFile, OwnFiles } from "../auditor/own-files.js";
import { RecordCheck } from "../auditor/records.js";
import { openState } from "../auditor/state.js";
import type { Checkpoint } from "../checkpoint/checkpoint.js";
import { httpSource } from "../client/log-source.js";
import { CounterfoilError, failureOf, messageOf } from "../errors.js";
import { replaceFile } from "../keyfile/files.js";
import { splitStream } from "../receipt/split.js";
import { receiptItems } from "../receipt/stream.js";
import { asHtml, asJson, asText } from "./audit-formats.js";
import { type Checks, failedReport, fullReport, type Report, updateReport } from "./audit-report.js";
import { type ConnectOptions, FIRST_CONTACT, locate, withAdvice } from "./connect.js";
import { type FilterOptions, readFilter } from "./filters.js";
import { chunksOf, nameOf } from "./inputs.js";
import { describeFailure, EXIT, warn, write } from "./output.js";
import { startProgress } from "./progress.js";

interface AuditOptions extends ConnectOptions, FilterOptions {
  tiles?: string;
  state?: string;
  follow?: boolean;
  interval: number;
  html?: string;
  records?: string[];
  receipts?: string[];
}

export async function audit(options: AuditOptions): Promise<void> {
  const filter = await readFilter(options);
  // Now, and not after an hour's work.
  if (options.html !== undefined) await access(dirname(options.html), constants.W_OK);
  const { url, trust, token } = await locate(options, { asReader: options.tiles === undefined });
  const source = options.tiles === undefined ? await reach({ url, token }) : folderSource(options.tiles);
  const scratch = await openState(options.state);
  const checks: Checks = {
    filter,
    files: new OwnFiles(scratch),
    records: options.records && new RecordCheck(scratch),
    receipts: options.receipts && new GatewayFileCheck(scratch),
  };
  const auditor = new Auditor({
    source,
    trust,
    scratch,
    filter,
    observe(entry, facets) {
      checks.records?.observe(entry, facets);
      checks.receipts?.observe(entry, facets);
    },
  });

  // Exiting removes a temporary state. A kept one is never left half written.
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.once(signal, () => process.exit());
  process.exitCode = EXIT.unchecked;
  try {
    await run(auditor, checks, options);
  } finally {
    await auditor.close();
    await scratch.close();
  }
}

async function run(auditor: Auditor, checks: Checks, options: AuditOptions): Promise<void> {
  const progress = await startProgress("entries");
  const catchUp = () =>
    auditor.catchUp((done, total) => progress.show(done, total)).finally(() => progress.clear());
  const files = (paths: string[] = [], split: typeof splitStream): OwnFile[] =>
    paths.map((path) => ({ name: nameOf(path), items: split(chunksOf(path)) }));

  async function publish(report: Report): Promise<void> {
    for await (const text of (options.json ? asJson : asText)(report)) await write(process.stdout, text);
    if (process.exitCode !== EXIT.findings || report.exitCode !== EXIT.done)
      process.exitCode = report.exitCode;
    if (options.html === undefined) return;
    await replaceFile(options.html, asHtml(report)).catch((error: unknown) => {
      // Nothing outranks a verdict of false.
      if (report.exitCode !== EXIT.false) throw error;
      warn(`cannot write ${options.html}: ${messageOf(error)}`);
    });
  }

  try {
    await checks.records?.load(checks.files, files(options.records, splitStream));
    let checkpoint = await catchUp();
    await checks.receipts?.compare(
      checks.files,
      files(options.receipts, receiptItems),
      auditor,
      checkpoint.size,
    );
    await publish(await fullReport(auditor, checkpoint, checks));
    await auditor.markReported();

    while (options.follow) {
      checkpoint = await nextCheckpoint(checkpoint, catchUp, options.interval);
      await publish(await updateReport(auditor, checkpoint, checks));
      await auditor.markReported();
    }
  } catch (error) {
    if (!(error instanceof CounterfoilError && error.kind === "false")) throw error;
    await publish(
      failedReport(
        failureOf(error),
        error instanceof LogFault ? error.index : undefined,
        auditor.checkpoints,
      ),
    );
  }
}

/** Waits until the log has grown. A watcher outlasts the ledger's outages, and says so once for each. */
async function nextCheckpoint(
  last: Checkpoint,
  catchUp: () => Promise<Checkpoint>,
  seconds: number,
): Promise<Checkpoint> {
  for (let isDown = false; ;) {
    await sleep(seconds * 1000);
    try {
      const checkpoint = await catchUp();
      if (checkpoint.size > last.size) return checkpoint;
      isDown = false;
    } catch (error) {
      const failure = failureOf(error);
      if (!["unreachable", "overloaded", "halted", "internal", "quorum_not_met"].includes(failure.code))
        throw error;
      if (!isDown) warn(`still watching: ${describeFailure(failure)}`);
      isDown = true;
    }
  }
}

async function reach(options: { url: string; token: string | undefined }): Promise<LogSource> {
  await withAdvice(httpSource({ ...options, ...FIRST_CONTACT }).read("checkpoint"));
  return httpSource(options);
}
