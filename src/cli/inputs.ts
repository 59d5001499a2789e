import { createReadStream } from "node:fs";
import { addAbortSignal } from "node:stream";
import { parseTrust, type Trust } from "../checkpoint/trust.js";
import { CounterfoilError, messageOf, quote, within } from "../errors.js";
import { readText } from "../keyfile/files.js";
import { loadPublicKeys } from "../keyfile/keys.js";
import { parseBareKey, type PinnedKey } from "../receipt/keys.js";
import { formatTime, parseTime } from "../receipt/time.js";
import { askPassphrase } from "./passphrase.js";

export const DEFAULT_DIR = "ledger";

export interface CommonOptions {
  json?: boolean;
  dir?: string;
}

export async function readTrust(path: string): Promise<Trust> {
  const text = await readText(path, "the trust file");
  return within(path, () => parseTrust(text));
}

/** A KEY argument: the key itself, or a file. */
export async function readKeys(argument: string): Promise<PinnedKey[]> {
  const publicKey = parseBareKey(argument);
  return publicKey === undefined ? loadPublicKeys(argument, askPassphrase) : [{ publicKey }];
}

/** A time argument, in RFC 3339 and UTC. A bare date is its first instant. */
export function readTime(option: string, text: string | undefined): string | undefined {
  if (text === undefined) return undefined;
  const time = parseTime(text) ?? parseTime(`${text}T00:00:00Z`);
  if (time !== undefined) return formatTime(time);
  throw new CounterfoilError(
    "usage",
    `${option}: ${quote(text)} is not a date (2027-01-02) or a time with its zone (2027-01-02T15:04:05Z)`,
  );
}

/** The bytes of a file, or of standard input for "-". `signal` ends the wait for a pipe that stays silent. */
export async function* chunksOf(file: string, signal?: AbortSignal): AsyncGenerator<Uint8Array> {
  try {
    const stream = file === "-" ? process.stdin : createReadStream(file);
    yield* (signal ? addAbortSignal(signal, stream) : stream) as AsyncIterable<Buffer>;
  } catch (cause) {
    throw new CounterfoilError("usage", `cannot read the file: ${messageOf(cause)}`, { cause });
  }
}

export function nameOf(file: string, line?: number): string {
  return (file === "-" ? "stdin" : file) + (line === undefined ? "" : `, line ${line}`);
}
