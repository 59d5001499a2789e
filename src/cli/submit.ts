import { stat } from "node:fs/promises";
import type { Finding } from "../client/api.js";
import type { LedgerClient } from "../client/client.js";
import { awaitedLater, count, CounterfoilError, type Failure, failureOf, isRefusal } from "../errors.js";
import type { Item } from "../receipt/split.js";
import { receiptItems } from "../receipt/stream.js";
import { connect, type ConnectOptions } from "./connect.js";
import { chunksOf, nameOf } from "./inputs.js";
import { describeFailure, EXIT, linesOf, warn, write } from "./output.js";
import { startProgress } from "./progress.js";

/** Chunks of 64 KiB read ahead of their answers: enough to keep the ledger busy, and all the memory that is needed. */
const CHUNKS_AHEAD = 32;
/** On a terminal, more would scroll the refusals away. */
const LISTED_ON_TERMINAL = 20;
/** A file that is out of order has a gap on most lines, which later ones close. */
const LISTED_FINDINGS = 20;

type Outcome = { file: string; line?: number } & (
  { index: number; receipt_hash: string; duplicate: boolean; findings: Finding[] } | { error: Failure }
);

export async function submit(files: string[], options: ConnectOptions): Promise<void> {
  const { client } = await connect(options);
  const progress = await startProgress("receipts");
  const sizes = await Promise.all(files.map(async (file) => (await stat(file).catch(() => undefined))?.size));
  // A pipe has no size.
  const size = sizes.every(Boolean) ? sizes.reduce((sum = 0, each = 0) => sum + each) : undefined;
  let [bytesDone, findings] = [0, 0];
  const totals = { logged: 0, duplicate: 0, refused: 0, unread: 0 };

  async function say(stream: NodeJS.WriteStream, lines: string[]): Promise<void> {
    if (lines.length === 0) return;
    if (stream.isTTY) progress.clear();
    await write(stream, linesOf(lines));
  }

  async function show(outcomes: Outcome[], bytes: number): Promise<void> {
    const [out, err]: [string[], string[]] = [[], []];
    for (const outcome of outcomes) {
      const fate = fateOf(outcome);
      totals[fate]++;
      if (options.json) {
        out.push(JSON.stringify(outcome));
      } else if ("error" in outcome) {
        err.push(`${nameOf(outcome.file, outcome.line)}: ${describeFailure(outcome.error)}`);
      } else {
        if (!process.stdout.isTTY || totals.logged + totals.duplicate <= LISTED_ON_TERMINAL)
          out.push(`${fate} ${outcome.index} ${outcome.receipt_hash}`);
        for (const finding of outcome.findings) {
          if (++findings <= LISTED_FINDINGS)
            err.push(
              `${nameOf(outcome.file, outcome.line)}: logged with a finding: ${describeFailure(finding)}`,
            );
        }
      }
    }
    await say(process.stdout, out);
    await say(process.stderr, err);
    progress.show((bytesDone += bytes), size, totals.logged + totals.duplicate);
  }

  // Once the ledger has failed, nothing more is read: it would be logged ahead of what failed.
  const failed = new AbortController();
  try {
    const ahead: Promise<void>[] = [];
    for await (const { outcomes, bytes } of sendFiles(client, files, failed.signal)) {
      outcomes.catch(() => failed.abort());
      const shown = (ahead.at(-1) ?? Promise.resolve()).then(async () => show(await outcomes, bytes));
      if (ahead.push(awaitedLater(shown)) > CHUNKS_AHEAD) await ahead.shift();
    }
    await ahead.at(-1);
  } finally {
    progress.clear();
    const { logged, duplicate, refused } = totals;
    if (findings > LISTED_FINDINGS)
      warn(
        `and ${findings - LISTED_FINDINGS} more findings; "counterfoil audit" lists those that are still open`,
      );
    if (!options.json)
      warn(`${count(logged, "receipt")} logged, ${duplicate} already in the log, ${refused} refused.`);
  }
  process.exitCode = totals.refused > 0 ? EXIT.false : totals.unread > 0 ? EXIT.unchecked : EXIT.done;
}

function fateOf(outcome: Outcome) {
  if ("error" in outcome) return outcome.error.code === "usage" ? "unread" : "refused";
  return outcome.duplicate ? "duplicate" : "logged";
}

/** Sends each chunk's receipts as it is read. A fault of a file itself is its last outcome. */
async function* sendFiles(
  client: LedgerClient,
  files: string[],
  signal: AbortSignal,
): AsyncGenerator<{ outcomes: Promise<Outcome[]>; bytes: number }> {
  for (const file of files) {
    let isEmpty = true;
    try {
      for await (const items of receiptItems(chunksOf(file, signal))) {
        if (signal.aborted) return;
        isEmpty &&= items.length === 0;
        const bytes = items.reduce((sum, item) => sum + item.bytes.length, 0);
        yield { outcomes: Promise.all(items.map((item) => send(client, file, item))), bytes };
      }
      if (isEmpty) throw new CounterfoilError("usage", "the file holds no receipt");
    } catch (error) {
      if (signal.aborted) return;
      yield { outcomes: Promise.resolve([{ file, error: failureOf(error) }]), bytes: 0 };
    }
  }
}

async function send(client: LedgerClient, file: string, { line, bytes }: Item): Promise<Outcome> {
  try {
    const { index, receiptHash, duplicate, findings } = await client.append(bytes);
    return { file, line, index, receipt_hash: receiptHash, duplicate, findings };
  } catch (error) {
    if (!isRefusal(error)) throw error;
    return { file, line, error: failureOf(error) };
  }
}
