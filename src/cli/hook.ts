import {
  answer,
  DEADLINE_MS,
  failureReply,
  MAX_DEADLINE_MS,
  type Reply,
  waitWithin,
} from "../adapters/claude/events.js";
import { linkTo } from "./hook-link.js";

// `counterfoil hook`. Of all exit codes, only 2 stops the tool, so every way out but an answer leads to `fail`.

const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGALRM", "SIGUSR2"] as const;
/** With bad flags the input is still read, since a result can be withheld only in its own shape. */
const USAGE_DEADLINE_MS = 1000;

export async function hook(flags: string[]): Promise<void> {
  let input: unknown;
  let isOver = false;

  function finish(reply: Reply | undefined, failure?: string): void {
    if (isOver) return;
    isOver = true;
    if (failure !== undefined) process.stderr.write(`counterfoil hook: ${failure}\n`);
    // The host reads a reply whatever the exit code is.
    process.stdout.write(reply ? `${JSON.stringify(reply)}\n` : "", (unwritten) =>
      process.exit(failure === undefined && !unwritten ? 0 : 2),
    );
  }
  function fail(error: unknown): void {
    if (isOver) process.exit(2);
    const failure = error instanceof Error ? error.message : String(error);
    finish(failureReply(input, failure), failure);
  }
  process.on("uncaughtException", fail);
  for (const signal of SIGNALS) process.on(signal, () => fail(`it was stopped by ${signal}`));

  const options = await optionsOf(flags).catch((error: unknown) => error as Error);
  const deadlineMs = options instanceof Error ? USAGE_DEADLINE_MS : options.deadlineMs;
  const leftMs = () => deadlineMs - process.uptime() * 1000;
  const failUnlessUsage = (error: unknown) => fail(options instanceof Error ? options : error);
  setTimeout(() => {
    const awaited = input === undefined ? "the input did not end" : "the gateway did not answer";
    failUnlessUsage(`${awaited} within the deadline of ${deadlineMs / 1000} s`);
  }, leftMs());

  try {
    input = await readInput();
    if (options instanceof Error) throw options;
    finish(await answer(linkTo(options.gateway), input, { mode: "prompt", waitMs: waitWithin(leftMs()) }));
  } catch (error) {
    failUnlessUsage(error);
  }
}

async function optionsOf(flags: string[]): Promise<{ gateway: string; deadlineMs: number }> {
  const given = new Map<string, string>();
  const words = flags.flatMap((flag) => /^(--\w+)=(.*)$/s.exec(flag)?.slice(1) ?? flag);
  for (let at = 0; at < words.length; at += 2) given.set(words[at] ?? "", words[at + 1] ?? "");
  const [gateway, deadline] = [given.get("--gateway"), given.get("--deadline")];
  if (!gateway || words.length !== (deadline === undefined ? 2 : 4))
    throw new Error("it takes --gateway FILE, optionally --deadline DURATION, and nothing else");
  return { gateway, deadlineMs: deadline === undefined ? DEADLINE_MS : await deadlineOf(deadline) };
}

export async function deadlineOf(text: string): Promise<number> {
  const milliseconds = (await import("../receipt/time.js")).parseDuration(text);
  if (milliseconds && milliseconds <= MAX_DEADLINE_MS) return milliseconds;
  throw new Error("--deadline is like 90s or 9m: more than 0, and at most a day");
}

async function readInput(): Promise<unknown> {
  const chunks: Buffer[] = [];
  await new Promise((resolve, reject) => {
    process.stdin.on("data", (chunk: Buffer) => chunks.push(chunk));
    process.stdin.on("end", resolve).on("error", reject);
  });
  try {
    return JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(Buffer.concat(chunks)));
  } catch {
    // The parser's message would quote a result that may have to be withheld.
    throw new Error("standard input is not one JSON value in UTF-8; it should be the host's event");
  }
}
