import { inPages } from "../client/lists.js";
import { csvOf } from "../client/csv.js";
import { foundRow } from "../client/rows.js";
import type { Found } from "../client/search.js";
import { connect, type ConnectOptions } from "./connect.js";
import { ENTRY_COLUMNS, type QueryOptions, readQuery } from "./filters.js";
import { count, printable } from "../errors.js";
import { linesOf, tableOf, warn, write } from "./output.js";

/** A table on a terminal stops here unless asked for more. Anything else gets every match. */
const LISTED_ON_TERMINAL = 50;

export async function search(options: ConnectOptions & QueryOptions & { csv?: boolean }): Promise<void> {
  const query = await readQuery(options);
  const { client } = await connect(options, { asReader: true });
  const isTable = !options.json && !options.csv;
  const cap =
    isTable && process.stdout.isTTY && !query?.limit && !query?.sample ? LISTED_ON_TERMINAL : undefined;
  const format = options.json ? jsonLines : options.csv ? csv : table;

  let total = 0;
  for await (const page of inPages(
    client.search({ ...query, order: options.order, limit: cap ? cap + 1 : query?.limit }),
  )) {
    await write(process.stdout, format(page.slice(0, cap), total === 0));
    total += page.length;
  }
  if (total === 0 && options.csv) await write(process.stdout, csv([], true));
  if (!isTable) return;
  const found =
    cap && total > cap ? `The first ${cap} entries; --limit shows more` : count(total, "entry", "entries");
  warn(`${found}. Each is proved to be in the log; "counterfoil audit" also proves that none was left out.`);
}

function jsonLines(page: Found[]): string {
  return linesOf(
    page.map((found) =>
      JSON.stringify({ ...foundRow(found), findings: found.findings, receipt: found.receipt }),
    ),
  );
}

function table(page: Found[], isFirst: boolean): string {
  return linesOf(tableOf([...ENTRY_COLUMNS, "findings"], page.map(foundRow), { header: isFirst }));
}

function csv(page: Found[], header: boolean): string {
  return csvOf(page, header, process.stdout.isTTY ? printable : undefined);
}
