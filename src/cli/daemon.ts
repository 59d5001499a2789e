import { CounterfoilError, messageOf } from "../errors.js";
import { readText } from "../keyfile/files.js";
import type { ListenOptions } from "../server/listen.js";
import { warn } from "./output.js";

// What the commands that keep running share.

export interface ListenFlags {
  port?: number;
  host: string;
  tlsCert?: string;
  tlsKey?: string;
  behindProxy?: boolean;
}

/** Call it first, so that an early signal also ends in an orderly stop. Under npm, Ctrl-C arrives twice. */
export function untilSignal(): Promise<void> {
  // A log on a full disk must not end the server.
  process.stderr.on("error", () => undefined);
  return new Promise((resolve) => {
    for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => resolve());
  });
}

/** One line of JSON on standard error, or of plain words if a person is watching. */
export function log(level: "info" | "warn" | "error", event: string, message: string, more?: object): void {
  const time = new Date().toISOString();
  warn(
    process.stderr.isTTY
      ? `${time} ${level}: ${message}`
      : JSON.stringify({ time, level, event, message, ...more }),
  );
}

/** A person has just seen the same on standard output. */
export function logStart(message: string, more: object): void {
  if (!process.stderr.isTTY) log("info", "started", message, more);
}

/** Of a bug it gives the kind and the place. Its message could quote a receipt. */
export function logError(error: unknown): void {
  if (!(error instanceof Error) || error instanceof CounterfoilError || "code" in error) {
    log("error", "request_failed", messageOf(error));
  } else {
    const frames = String(error.stack).slice(String(error).length).trim();
    log("error", "bug", `${error.name} ${frames.replace(/\n\s*/g, " ")}`);
  }
}

/** It throws now, before anything is created, if the server could not be started so. */
export async function readListening({ tlsCert, tlsKey, ...flags }: ListenFlags): Promise<ListenOptions> {
  if ((tlsCert === undefined) !== (tlsKey === undefined))
    throw new CounterfoilError("usage", "--tls-cert and --tls-key go together");
  const { port, host, behindProxy } = flags;
  const tls = tlsCert === undefined || tlsKey === undefined ? undefined : await readTls(tlsCert, tlsKey);
  const listening = { port, host, behindProxy, tls };
  (await import("../server/listen.js")).checkExposure(listening);
  return listening;
}

async function readTls(certFile: string, keyFile: string): Promise<ListenOptions["tls"]> {
  const tls = {
    cert: await readText(certFile, "the certificate"),
    key: await readText(keyFile, "the certificate's key"),
  };
  try {
    (await import("node:tls")).createSecureContext(tls);
  } catch (cause) {
    throw new CounterfoilError(
      "usage",
      `${certFile} and ${keyFile} are not a PEM certificate and its key: ${messageOf(cause)}`,
    );
  }
  return tls;
}

/** How this machine reaches a server that listens on every address. */
export function localUrl(url: string): string {
  return url.replace(/\/\/(0\.0\.0\.0|\[::\]):/, "//localhost:");
}
