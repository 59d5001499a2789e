import { utf8 } from "../crypto/bytes.js";
import { linksOfExport } from "./formats/nobulex.js";
import { parseJson } from "./json.js";
import { type Chunks, type Item, splitStream } from "./split.js";

/** The items of a file of receipts. Where the file is one document around its receipts, they all have its line. */
export async function* receiptItems(chunks: Chunks): AsyncGenerator<Item[]> {
  let isAtStart = true;
  for await (const items of splitStream(chunks)) {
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
