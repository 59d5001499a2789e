import { concat, utf8 } from "../crypto/bytes.js";
import { startsRecord } from "./exported.js";
import { linksOfExport } from "./formats/nobulex.js";
import { parseJson } from "./json.js";
import { type Chunks, type Item, splitStream } from "./split.js";

/**
 * The items of a file of receipts, without the records of a gateway's export.
 * Where the file is one document around its receipts, they all have its line.
 */
export async function* receiptItems(chunks: Chunks): AsyncGenerator<Item[]> {
  let isAtStart = true;
  for await (const all of splitStream(chunks)) {
    const items = all.filter(({ bytes }) => !startsRecord(bytes));
    const [first] = items;
    yield isAtStart && first ? [...unpack(first), ...items.slice(1)] : items;
    isAtStart &&= !first;
  }
}

function unpack(item: Item): Item[] {
  try {
    const links = linksOfExport(parseJson(item.bytes));
    return links?.map((link) => ({ line: item.line, bytes: utf8(JSON.stringify(link)) })) ?? [item];
  } catch {
    // Whoever reads the item reports its fault.
    return [item];
  }
}

/** At least the first `length` bytes of a stream, if it has so many, and the whole stream again. */
export async function peek(chunks: Chunks, length: number): Promise<{ start: Uint8Array; all: Chunks }> {
  const rest = (async function* () {
    yield* chunks;
  })();
  const read = [];
  for (let total = 0, next; total < length && !(next = await rest.next()).done; total += next.value.length)
    read.push(next.value);
  const start = concat(read);
  async function* all() {
    try {
      yield start;
      yield* rest;
    } finally {
      await rest.return();
    }
  }
  return { start, all: all() };
}
