import { once } from "node:events";
import type { LedgerClient } from "../client/client.js";
import { CounterfoilError, type Failure, failureOf, isRefusal } from "../errors.js";
import { type Item, splitStream } from "../receipt/split.js";
import { connect, type ConnectOptions } from "./connect.js";
import { chunksOf, nameOf } from "./inputs.js";
import { count, describeFailure, EXIT, linesOf, warn } from "./output.js";
import { startProgress } from "./progress.js";

/** Chunks of 64 KiB read ahead of their answers: enough to keep the ledger busy, and all the memory that is needed. */
const CHUNKS_AHEAD = 32;
/** On a terminal, more would scroll the refusals away. */
const LISTED_ON_TERMINAL = 20;

type Outcome = { file: string; line?: number } & (
  { index: number; receipt_hash: string; duplicate: boolean; findings: unknown[] } | { error: Failure }
);

export async function submit(files: string[], options: ConnectOptions): Promise<void> {
  const { client } = await connect(options);
  const progress = await startProgress(files);
  const totals = { logged: 0, duplicate: 0, refused: 0, unread: 0 };

  async function show(outcomes: Outcome[], bytes: number): Promise<void> {
    const [out, err]: [string[], string[]] = [[], []];
    for (const outcome of outcomes) {
      totals[
        "error" in outcome
          ? outcome.error.code === "usage"
            ? "unread"
            : "refused"
          : outcome.duplicate
            ? "duplicate"
            : "logged"
      ]++;
      if (options.json) out.push(JSON.stringify(outcome));
      else if ("error" in outcome)
        err.push(`${nameOf(outcome.file, outcome.line)}: ${describeFailure(outcome.error)}`);
      else if (!process.stdout.isTTY || totals.logged + totals.duplicate <= LISTED_ON_TERMINAL) {
        out.push(`${outcome.duplicate ? "duplicate" : "logged"} ${outcome.index} ${outcome.receipt_hash}`);
      }
    }
    for (const [stream, lines] of [
      [process.stdout, out],
      [process.stderr, err],
    ] as const) {
      if (lines.length === 0) continue;
      if (stream.isTTY) progress.clear();
      if (!stream.write(linesOf(lines))) await once(stream, "drain");
    }
    progress.advance(bytes, totals.logged + totals.duplicate);
  }

  try {
    const ahead: Promise<void>[] = [];
    for (const file of files) {
      for await (const { outcomes, bytes } of sendFile(client, file)) {
        const shown = Promise.all([outcomes, ahead.at(-1)]).then(([settled]) => show(settled, bytes));
        // Its failure is met below, in order. Until then, stop reading a pipe that may stay silent.
        shown.catch(() => file === "-" && process.stdin.destroy());
        if (ahead.push(shown) > CHUNKS_AHEAD) await ahead.shift();
      }
    }
    await ahead.at(-1);
  } finally {
    progress.clear();
    if (!options.json) {
      warn(
        `${count(totals.logged, "receipt")} logged, ${totals.duplicate} already in the log, ${totals.refused} refused.`,
      );
    }
  }
  process.exitCode = totals.refused > 0 ? EXIT.false : totals.unread > 0 ? EXIT.unchecked : EXIT.done;
}

/** Sends each chunk's receipts as it is read. A fault of the file itself is its last outcome. */
async function* sendFile(
  client: LedgerClient,
  file: string,
): AsyncGenerator<{ outcomes: Promise<Outcome[]>; bytes: number }> {
  let isEmpty = true;
  try {
    for await (const items of splitStream(chunksOf(file))) {
      isEmpty &&= items.length === 0;
      const bytes = items.reduce((sum, item) => sum + item.bytes.length, 0);
      yield { outcomes: Promise.all(items.map((item) => send(client, file, item))), bytes };
    }
    if (isEmpty) throw new CounterfoilError("usage", "the file holds no receipt");
  } catch (error) {
    yield { outcomes: Promise.resolve([{ file, error: failureOf(error) }]), bytes: 0 };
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
