import { concat } from "../crypto/bytes.js";
import { CounterfoilError } from "../errors.js";
import { MAX_TEXT_BYTES } from "./json.js";

/** One value of a file or request, not yet parsed, and the line on which it starts. */
export interface Item {
  line: number;
  bytes: Uint8Array;
}

interface SplitOptions {
  lines?: boolean;
  /** Of one item, as it will be parsed. */
  maxBytes?: number;
}

const NEWLINE = 0x0a;
const QUOTE = 0x22;
const BACKSLASH = 0x5c;
const COMMA = 0x2c;
const COLON = 0x3a;
const OPEN_OBJECT = 0x7b;
const CLOSE_OBJECT = 0x7d;
const OPEN_ARRAY = 0x5b;
const CLOSE_ARRAY = 0x5d;

function isSpace(code: number): boolean {
  return code === 0x20 || code === NEWLINE || code === 0x0d || code === 0x09;
}

function withoutByteOrderMark(bytes: Uint8Array): Uint8Array {
  return bytes[0] === 0xef && bytes[1] === 0xbb && bytes[2] === 0xbf ? bytes.subarray(3) : bytes;
}

export function startsArray(bytes: Uint8Array): boolean {
  return withoutByteOrderMark(bytes).find((code) => !isSpace(code)) === OPEN_ARRAY;
}

/**
 * Cuts a stream of bytes into JSON values without parsing them, so that a bad value costs its neighbours
 * nothing and memory does not grow with the stream. It takes an array's elements, or objects one after another
 * in any layout. With `lines`, every line that is not blank is one item, whatever it holds.
 */
export class Splitter {
  readonly #lines: boolean;
  readonly #maxBytes: number;
  #isAtStart = true;
  #line = 1;
  #inArray = false;
  /** Once a value has stood outside an array, a "[" is a bad line and not the start of one. */
  #arraysAllowed = true;
  /** The last byte outside strings that was not space, and its line. */
  #last = 0;
  #lastLine = 0;
  #previous = 0;

  /** What ends the open item: its closing brace, its line, or the array's next comma. */
  #endsAt: "brace" | "newline" | "comma" | undefined;
  #startLine = 0;
  #depth = 0;
  #inString = false;
  #escaped = false;
  #parts: Uint8Array[] = [];
  #length = 0;

  constructor(options: SplitOptions = {}) {
    this.#lines = options.lines ?? false;
    this.#maxBytes = options.maxBytes ?? MAX_TEXT_BYTES;
  }

  /** The items that end in `chunk`. They may share its memory. */
  push(bytes: Uint8Array): Item[] {
    const chunk = this.#isAtStart ? withoutByteOrderMark(bytes) : bytes;
    this.#isAtStart &&= bytes.length === 0;
    const items: Item[] = [];
    let start = 0;
    const finish = (end: number) => items.push(this.#finish(chunk.subarray(start, end)));

    for (let at = this.#skipPlain(chunk, 0); at < chunk.length; at = this.#skipPlain(chunk, at + 1)) {
      const code = chunk[at] ?? 0;
      if (code === NEWLINE) {
        if (this.#endsAt === "newline") finish(at);
        // JSON has no raw newline in a string, so an unclosed quote spoils one line only.
        this.#inString = this.#escaped = false;
        this.#line++;
      } else if (!isSpace(code)) {
        if (this.#endsAt === "brace" && code === OPEN_OBJECT && this.#wasCutOff()) {
          for (const item of linesOfCutOff(this.#finish(chunk.subarray(start, at)))) items.push(item);
        }
        if (!this.#endsAt) {
          start = at;
          this.#begin(code);
        }
        if (this.#endsAt === "comma" && this.#depth === 0 && (code === COMMA || code === CLOSE_ARRAY)) {
          finish(at);
          this.#inArray = code === COMMA;
        } else if (this.#endsAt === "comma" || this.#endsAt === "brace") {
          this.#nest(code);
          if (this.#endsAt === "brace" && this.#depth === 0) finish(at + 1);
        }
        this.#last = code;
        this.#lastLine = this.#line;
      }
      this.#previous = code;
    }
    if (this.#endsAt) this.#keep(chunk.subarray(start));
    return items;
  }

  /** What the end of the stream ends. Then call `checkClosed`. */
  end(): Item[] {
    if (!this.#endsAt) return [];
    const isCutOff = this.#endsAt === "brace";
    const item = this.#finish(new Uint8Array());
    return isCutOff ? linesOfCutOff(item) : [item];
  }

  checkClosed(): void {
    if (!this.#inArray) return;
    throw new CounterfoilError(
      "invalid_json",
      `line ${this.#lastLine}: invalid JSON: the array is never closed; the text is cut off, or a bracket or quote is missing`,
    );
  }

  /** Most bytes lie in a string, or in a line that is taken whole. Returns the next one that can matter. */
  #skipPlain(chunk: Uint8Array, from: number): number {
    if (this.#endsAt === "newline") {
      const newline = chunk.indexOf(NEWLINE, from);
      return newline < 0 ? chunk.length : newline;
    }
    if (!this.#inString) return from;
    // A backslash hides the next byte, unless that ends the line.
    let at = this.#escaped && chunk[from] !== NEWLINE ? from + 1 : from;
    for (; at < chunk.length; at++) {
      const code = chunk[at];
      if (code === NEWLINE) return at;
      if (code === BACKSLASH && chunk[at + 1] !== NEWLINE) at++;
      if (code !== QUOTE) continue;
      // Most strings are followed at once by another, as in ":" and ",".
      const next = chunk[at + 1];
      if (this.#depth > 0 && (next === COLON || next === COMMA) && chunk[at + 2] === QUOTE) {
        at += 2;
      } else {
        this.#inString = this.#escaped = false;
        return at + 1;
      }
    }
    this.#escaped = at > chunk.length;
    return chunk.length;
  }

  #begin(code: number): void {
    this.#startLine = this.#line;
    if (this.#inArray) {
      if (code === CLOSE_ARRAY && this.#last === OPEN_ARRAY) this.#inArray = false;
      else this.#endsAt = "comma";
    } else if (code === OPEN_ARRAY && this.#arraysAllowed && !this.#lines) {
      this.#inArray = true;
    } else {
      this.#arraysAllowed = false;
      this.#endsAt = code === OPEN_OBJECT && !this.#lines ? "brace" : "newline";
    }
  }

  #nest(code: number): void {
    if (code === QUOTE) this.#inString = true;
    else if (code === OPEN_OBJECT || code === OPEN_ARRAY) this.#depth++;
    else if ((code === CLOSE_OBJECT || code === CLOSE_ARRAY) && this.#depth > 0) this.#depth--;
  }

  /** At a "{" inside an open object: one that starts a line, where no value can come, is the next record. */
  #wasCutOff(): boolean {
    return (
      this.#previous === NEWLINE && this.#last !== COLON && this.#last !== COMMA && this.#last !== OPEN_ARRAY
    );
  }

  /** An oversized item is kept only until it is clearly oversized; parsing it then says so. */
  #keep(part: Uint8Array): void {
    if (this.#length > this.#maxBytes) return;
    this.#parts.push(part);
    this.#length += part.length;
  }

  #finish(lastPart: Uint8Array): Item {
    const bytes = this.#parts.length === 0 ? lastPart : concat([...this.#parts, lastPart]);
    this.#parts = [];
    this.#length = this.#depth = 0;
    this.#endsAt = undefined;
    return { line: this.#startLine, bytes };
  }
}

/** A line that was cut off just where a value could come has taken in the next record. This gives that back. */
function linesOfCutOff(item: Item): Item[] {
  const { bytes, line } = item;
  if (!bytes.some((code, at) => code === OPEN_OBJECT && bytes[at - 1] === NEWLINE)) return [item];
  const splitter = new Splitter({ lines: true });
  return [...splitter.push(bytes), ...splitter.end()].map((each) => ({
    ...each,
    line: line + each.line - 1,
  }));
}

export type Chunks = AsyncIterable<Uint8Array> | Iterable<Uint8Array>;

/** The items of a stream, a chunk's worth at a time. An unclosed array throws after its last item. */
export async function* splitStream(chunks: Chunks, options?: SplitOptions): AsyncGenerator<Item[]> {
  const splitter = new Splitter(options);
  for await (const chunk of chunks) yield splitter.push(chunk);
  yield splitter.end();
  splitter.checkClosed();
}
