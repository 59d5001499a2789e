import { type ErrorCode, type Failure, kindOf } from "../errors.js";

export const EXIT = { done: 0, false: 1, unchecked: 2 } as const;

/** A verdict of false outranks what could not be checked. */
export function exitCodeOf(codes: Iterable<ErrorCode>): number {
  const kinds = new Set(Array.from(codes, kindOf));
  return kinds.has("false") ? EXIT.false : kinds.size > 0 ? EXIT.unchecked : EXIT.done;
}

/**
 * Receipts and servers choose much of what is printed. Anything that could move the cursor, fake a line or
 * reorder text becomes a \u escape, which in JSON also means the same as before.
 */
function printable(line: string): string {
  return line.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (char) =>
    char.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`),
  );
}

/** The code goes first, since a message may end with a command to paste. */
export function describeFailure({ code, message }: Failure): string {
  return `[${code}] ${message}`;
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

export function printJson(value: unknown): void {
  print(JSON.stringify(value));
}

/** Prints a command's result in the form that was asked for. */
export function report(options: { json?: boolean }, value: unknown, lines: readonly string[]): void {
  process.stdout.write(linesOf(options.json ? [JSON.stringify(value)] : lines));
}

export function count(n: number, noun: string, plural = `${noun}s`): string {
  return `${n} ${n === 1 ? noun : plural}`;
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
