import { once } from "node:events";
import { signedTime } from "../audit/account.js";
import type { Checkpoint, SignedHead } from "../checkpoint/checkpoint.js";
import type { RequestStatus } from "../client/gateway-api.js";
import { base64 } from "../crypto/bytes.js";
import { count, type ErrorCode, kindOf, printable } from "../errors.js";

export const EXIT = { done: 0, false: 1, unchecked: 2, findings: 3 } as const;

/** A verdict of false outranks what could not be checked. */
export function exitCodeOf(codes: Iterable<ErrorCode>): number {
  const kinds = new Set(Array.from(codes, kindOf));
  return kinds.has("false") ? EXIT.false : kinds.size > 0 ? EXIT.unchecked : EXIT.done;
}

/** The code goes first, since a message may end with a command to paste. */
export function describeFailure({ code, message }: { code: string; message: string }): string {
  return `[${code}] ${message}`;
}

/** When a checkpoint was signed and cosigned, as every report gives it. */
export function signingOf({ time, witnesses, status }: Checkpoint) {
  return {
    status,
    signed_at: signedTime(time),
    witnesses: witnesses.map((witness) => ({ name: witness.name, time: signedTime(witness.time) })),
  };
}

export function linesOf(lines: readonly string[]): string {
  return lines.map((line) => `${printable(line)}\n`).join("");
}

export function print(...lines: string[]): void {
  process.stdout.write(linesOf(lines));
}

export function warn(...lines: string[]): void {
  process.stderr.write(linesOf(lines));
}

/** For output of any length: it waits for a slow reader. */
export async function write(stream: NodeJS.WriteStream, text: string): Promise<void> {
  if (text && !stream.write(text)) await once(stream, "drain");
}

export function printJson(value: unknown): void {
  print(JSON.stringify(value));
}

/** Prints a command's result in the form that was asked for. */
export function report(options: { json?: boolean }, value: unknown, lines: readonly string[]): void {
  process.stdout.write(linesOf(options.json ? [JSON.stringify(value)] : lines));
}

/** One huge cell must not widen every row. */
const MAX_PADDED_WIDTH = 60;

/** Rows with their columns lined up. */
export function table(rows: readonly (readonly string[])[], indent = ""): string[] {
  const cells = rows.map((row) => row.map(printable));
  const widths: number[] = [];
  for (const row of cells)
    row.forEach((cell, i) => (widths[i] = Math.min(Math.max(widths[i] ?? 0, cell.length), MAX_PADDED_WIDTH)));
  return cells.map(
    (row) =>
      indent +
      row
        .map((cell, i) => cell.padEnd(widths[i] ?? 0))
        .join("  ")
        .trimEnd(),
  );
}

export function headingOf(column: string): string {
  return column.replaceAll("_", " ").toUpperCase();
}

/** The named members of each row, with "-" for null. */
export function tableOf(
  columns: readonly string[],
  rows: readonly Record<string, string | number | null>[],
  { header, indent }: { header: boolean; indent?: string },
): string[] {
  const cells = rows.map((row) => columns.map((column) => String(row[column] ?? "-")));
  // A later page is lined up under the headings too, though it does not repeat them.
  return table([columns.map(headingOf), ...cells], indent).slice(header ? 0 : 1);
}

export function statusInWords({ status }: RequestStatus): string {
  return status === "approved" ? "approved, not run" : status;
}

export function headOf({ origin, size, root }: SignedHead) {
  return { origin, tree_size: size, root_hash: base64.encode(root) };
}

export function describeHead({ origin, size }: SignedHead): string {
  return `${origin}, ${count(size, "entry", "entries")}`;
}
