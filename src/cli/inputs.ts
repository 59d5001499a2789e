import { createReadStream, existsSync } from "node:fs";
import { addAbortSignal } from "node:stream";
import { parseTrust, type Trust } from "../checkpoint/trust.js";
import { CounterfoilError, messageOf, quote, within } from "../errors.js";
import { readText } from "../keyfile/files.js";
import { loadPublicKeys } from "../keyfile/keys.js";
import { type Json, parseJsonText } from "../receipt/json.js";
import { parseKey, type PinnedKey } from "../receipt/keys.js";
import { formatTime, parseTime } from "../receipt/time.js";
import { askPassphrase } from "./prompt.js";

export const DEFAULT_DIR = "ledger";

export interface CommonOptions {
  json?: boolean;
  dir?: string;
}

export async function readTrust(path: string): Promise<Trust> {
  const text = await readText(path, "the trust file");
  return within(path, () => parseTrust(text));
}

/** A JSON argument: the value itself, or @FILE. */
export async function readValue(option: string, argument: string): Promise<Json> {
  const text = argument.startsWith("@") ? await readText(argument.slice(1), option) : argument;
  return within(option, () => parseJsonText(text), "usage");
}

/** A KEY argument: the key itself, or a file. */
export async function readKeys(argument: string): Promise<PinnedKey[]> {
  if (argument.startsWith("ML-DSA-65:"))
    throw new CounterfoilError(
      "usage",
      'that is only a key\'s thumbprint; "counterfoil key list --json" has the key',
    );
  const key = parseKey(argument);
  return key ? [key] : loadPublicKeys(argument, askPassphrase);
}

/** A VKEY argument: the text of the file that it names, or itself if it has a key's "+". */
export async function readVerifierKeyText(argument: string): Promise<string> {
  if (argument.includes("+") && !existsSync(argument)) return argument;
  return readText(argument, "the key (it is not NAME+ID+KEY, so it must be a file)");
}

export interface ZoneOption {
  tz?: string;
}

/** A time argument in Unix milliseconds. A bare date stands for the start or the end of that day in the zone. */
export async function readInstant(
  option: string,
  text: string | undefined,
  { tz = "UTC" }: ZoneOption,
  edge: "start" | "end" = "start",
): Promise<number | undefined> {
  if (text === undefined) return undefined;
  const time = parseTime(text);
  if (time !== undefined) return time;
  if (parseTime(`${text}T00:00:00Z`) === undefined) {
    throw new CounterfoilError(
      "usage",
      `${option}: ${quote(text)} is not a date (2027-01-02) or a time with its zone (2027-01-02T15:04:05Z)`,
    );
  }
  const { Temporal } = await import("temporal-polyfill");
  const day = Temporal.PlainDate.from(text).add({ days: edge === "end" ? 1 : 0 });
  try {
    return day.toZonedDateTime(tz).epochMilliseconds;
  } catch {
    throw new CounterfoilError(
      "usage",
      `--tz: ${quote(tz)} is not a time zone, such as America/Sao_Paulo or -03:00`,
    );
  }
}

/** The same in RFC 3339 and UTC, where a date is its first instant. */
export async function readTime(
  option: string,
  text: string | undefined,
  zone: ZoneOption,
): Promise<string | undefined> {
  const time = await readInstant(option, text, zone);
  return time === undefined ? undefined : formatTime(time);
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
