import { access, constants } from "node:fs/promises";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { LogSource } from "../audit/served-tree.js";
import { Auditor } from "../auditor/auditor.js";
import { GatewayFileCheck } from "../auditor/gateway-files.js";
import type { Heads } from "../auditor/heads.js";
import { type OwnFile, OwnFiles } from "../auditor/own-files.js";
import { RecordCheck } from "../auditor/records.js";
import { openState } from "../auditor/state.js";
import { type Checkpoint, requireFresh } from "../checkpoint/checkpoint.js";
import type { Trust } from "../checkpoint/trust.js";
import { httpSource } from "../client/log-source.js";
import { isOutage, Transport } from "../client/transport.js";
import { CounterfoilError, failureOf, messageOf } from "../errors.js";
import { replaceFile } from "../keyfile/files.js";
import { openSite } from "../publish/site.js";
import { MAX_RECORD_BYTES } from "../receipt/exported.js";
import { splitStream } from "../receipt/split.js";
import { receiptItems } from "../receipt/stream.js";
import { webhookAt } from "../server/webhook.js";
import { asHtml, asJson, asText } from "./audit-formats.js";
import {
  type Checks,
  failedReport,
  fullReport,
  hashesReport,
  type Report,
  updateReport,
} from "./audit-report.js";
import { saveConflict } from "./conflict-file.js";
import { type ConnectOptions, FIRST_CONTACT, locate, withAdvice } from "./connect.js";
import { type FilterOptions, readFilter } from "./filters.js";
import { chunksOf, nameOf } from "./inputs.js";
import { describeFailure, EXIT, warn, write } from "./output.js";
import { startProgress } from "./progress.js";

interface AuditOptions extends ConnectOptions, FilterOptions {
  tiles?: string;
  hashesOnly?: boolean;
  state?: string;
  follow?: boolean;
  interval: number;
  html?: string;
  records?: string[];
  salts?: string[];
  receipts?: string[];
  wait: number;
  webhook?: string;
}

export async function audit(options: AuditOptions): Promise<void> {
  const alert = webhookAt(options.webhook, warn);
  const failed = (error: unknown, conflictFile?: string) => {
    const { code = "internal", conflict } = error instanceof CounterfoilError ? error : {};
    const message = `the audit failed: ${messageOf(error)}`;
    return alert({ event: "audit_failed", code, message, conflict_file: conflictFile, conflict });
  };
  try {
    await start(options, failed);
  } catch (error) {
    await failed(error);
    throw error;
  }
}

type OnFalse = (error: CounterfoilError, conflictFile: string | undefined) => Promise<void>;

async function start(options: AuditOptions, onFalse: OnFalse): Promise<void> {
  const filter = await readFilter(options);
  if (options.salts && !options.records) throw new CounterfoilError("usage", "--salts goes with --records");
  if (options.hashesOnly && (filter ?? options.records ?? options.receipts))
    throw new CounterfoilError(
      "usage",
      "--hashes-only reads no entry, so it takes no filter, --records or --receipts",
    );
  // Now, and not after an hour's work.
  if (options.html !== undefined) await access(dirname(options.html), constants.W_OK);
  const { url, trust, token } = await locate(options, {
    asReader: options.tiles === undefined && !options.hashesOnly,
  });
  const source = options.tiles === undefined ? await reach(url, token, options) : openSite(options.tiles);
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
    maxAge: options.maxAge,
    hashesOnly: options.hashesOnly,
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
    await run(auditor, checks, { ...options, trust }, onFalse);
  } finally {
    await auditor.close();
    await scratch.close();
  }
}

type RunOptions = Omit<AuditOptions, "trust"> & { trust: Trust };

async function run(auditor: Auditor, checks: Checks, options: RunOptions, onFalse: OnFalse): Promise<void> {
  const progress = await startProgress("entries");
  const catchUp = (waitMs = 0) =>
    auditor.catchUp((done, total) => progress.show(done, total), waitMs).finally(() => progress.clear());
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

  async function tell(reportOf: typeof fullReport, checkpoint: Checkpoint): Promise<void> {
    if (options.hashesOnly) return publish(hashesReport(auditor, checkpoint));
    await publish(await reportOf(auditor, checkpoint, checks));
    await auditor.markReported();
  }

  try {
    const rows: typeof splitStream = (chunks) => splitStream(chunks, { maxBytes: MAX_RECORD_BYTES });
    await checks.records?.loadSalts(checks.files, files(options.salts, rows));
    await checks.records?.load(checks.files, files(options.records, rows));
    let checkpoint = await catchUp(options.wait * 1000);
    if ((checks.records ?? checks.receipts) && auditor.heads.unwitnessed > 0) {
      const message =
        "the newest entries are not witnessed yet, so your files would seem to hold more than the log";
      throw new CounterfoilError("quorum_not_met", message);
    }
    await checks.receipts?.compare(
      checks.files,
      files(options.receipts, receiptItems),
      auditor,
      checkpoint.size,
    );
    await tell(fullReport, checkpoint);

    while (options.follow) {
      checkpoint = await nextCheckpoint(checkpoint, catchUp, auditor.heads, options);
      await tell(updateReport, checkpoint);
    }
  } catch (error) {
    if (!(error instanceof CounterfoilError && error.kind === "false")) throw error;
    const conflictFile = await saveConflict(error, options.state);
    // Side by side, so that neither a full pipe nor a slow webhook holds the other back.
    await Promise.all([
      publish(failedReport(error, auditor.checkpoints, conflictFile)),
      onFalse(error, conflictFile),
    ]);
  }
}

/** Waits until the log has grown. A watcher outlasts outages that are shorter than `maxAge`, and says so once for each. */
async function nextCheckpoint(
  reported: Checkpoint,
  catchUp: () => Promise<Checkpoint>,
  heads: Heads,
  { interval, wait, trust, maxAge }: RunOptions,
): Promise<Checkpoint> {
  let unwitnessedSince: number | undefined;
  for (let isDown = false, last = reported; ;) {
    await sleep(interval * 1000);
    try {
      last = await catchUp();
      if (last.size > reported.size) return last;
      unwitnessedSince = heads.unwitnessed > 0 ? (unwitnessedSince ?? Date.now()) : undefined;
      if (Date.now() - (unwitnessedSince ?? Infinity) >= wait * 1000)
        throw new CounterfoilError(
          "quorum_not_met",
          "new entries are not being witnessed, and so not audited",
        );
      isDown = false;
    } catch (error) {
      const failure = failureOf(error);
      if (!isOutage(failure)) throw error;
      if (!isDown) warn(`still watching: ${describeFailure(failure)}`);
      isDown = true;
      requireFresh(last, trust, maxAge);
    }
  }
}

/** A token that was only found in the folder goes to no CDN or bucket. A ledger's tree head is verified before it is sent. */
async function reach(url: string, token: string | undefined, given: ConnectOptions): Promise<LogSource> {
  const head = await withAdvice(httpSource(new Transport({ url, ...FIRST_CONTACT })).newest());
  return httpSource(new Transport({ url, token: (head ?? given.token) === undefined ? undefined : token }));
}
