import type { Readable } from "node:stream";
import { MAX_MESSAGE_BYTES } from "./messages.js";

/** Blank lines are skipped. One that is too long is never held whole, which `readline` cannot promise. */
export function readLines(stream: Readable, onLine: (line: string) => void, onTooLong: () => void): void {
  let parts: Buffer[] = [];
  let length = 0;
  function keep(part: Buffer): void {
    if (length > MAX_MESSAGE_BYTES) return;
    parts.push(part);
    if ((length += part.length) <= MAX_MESSAGE_BYTES) return;
    parts = [];
    onTooLong();
  }
  stream.on("data", (chunk: Buffer) => {
    let from = 0;
    for (let end; (end = chunk.indexOf("\n", from)) >= 0; from = end + 1) {
      keep(chunk.subarray(from, end));
      const line = Buffer.concat(parts).toString();
      [parts, length] = [[], 0];
      if (line.trim()) onLine(line);
    }
    if (from < chunk.length) keep(chunk.subarray(from));
  });
}
