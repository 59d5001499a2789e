import { CounterfoilError, messageOf } from "../errors.js";
import { timestamp } from "../receipt/time.js";
import { warn } from "./output.js";

// What the commands that keep running share.

/** Call it first, so that an early signal also ends in an orderly stop. Under npm, Ctrl-C arrives twice. */
export function untilSignal(): Promise<void> {
  return new Promise((resolve) => {
    for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => resolve());
  });
}

export function logNotice(message: string): void {
  warn(`${timestamp()} ${message}`);
}

/** A bug gets its stack. */
export function logError(error: unknown): void {
  if (error instanceof CounterfoilError || !(error instanceof Error)) logNotice(`error: ${messageOf(error)}`);
  else warn(...String(error.stack).split("\n"));
}

/** How this machine reaches a server that listens on every address. */
export function localUrl(url: string): string {
  return url.replace(/\/\/(0\.0\.0\.0|\[::\]):/, "//localhost:");
}
