import { stringify } from "csv-stringify/sync";
import { type Cell, entryRow, foundRow } from "./rows.js";
import type { Found } from "./search.js";

const COLUMNS = [...Object.keys(entryRow({ index: 0, hash: "" })), "logged_at", "findings"];

/** `shown` is applied to each text first. */
export function csvOf(entries: readonly Found[], header: boolean, shown = (text: string) => text): string {
  const rows: Record<string, Cell>[] = entries.map(foundRow);
  return stringify(rows, {
    header,
    columns: COLUMNS,
    // Quoted, so that a spreadsheet that splits at semicolons or tabs finds no second cell inside one.
    quoted_match: /[;\t]/,
    cast: { string: (text) => asText(shown(text)) },
  });
}

/** A spreadsheet runs a cell that starts like a formula, and some trim it first. */
function asText(text: string): string {
  return /^(?:[\t\r\n]|[\s\p{C}]*[-=+@＝＋－＠])/u.test(text) ? `'${text}` : text;
}
