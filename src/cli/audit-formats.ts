import { inPages } from "../client/lists.js";
import type { Report } from "./audit-report.js";
import type { Row, Section } from "./audit-sections.js";
import { printable } from "../errors.js";
import { EXIT, headingOf, linesOf, tableOf } from "./output.js";

// A report as text, JSON and HTML. Each streams, so that a report may be larger than memory.

const ROWS_ON_TERMINAL = 20;
/** A browser cannot lay out many more. */
const ROWS_ON_PAGE = 10_000;

export async function* asText({
  exitCode,
  headline,
  checkpoints,
  sections,
  statements,
}: Report): AsyncGenerator<string> {
  yield linesOf([headline]);
  if (exitCode === EXIT.false)
    for (const note of checkpoints)
      yield linesOf(["", "The log signed this; keep it as evidence:", ...note.trimEnd().split("\n")]);
  for (const section of sections) {
    const { title, columns, isWhole } = section;
    yield* listing(section, isWhole ? Infinity : ROWS_ON_TERMINAL, {
      rows: (rows, header) =>
        linesOf([...(header ? ["", `${title}:`] : []), ...tableOf(columns, rows, { header, indent: "  " })]),
      end(total, omitted) {
        if (total === 0) return section.saysNone ? linesOf(["", `${title}: none`]) : "";
        return omitted > 0 ? linesOf([`  and ${omitted} more; --json lists all ${total}`]) : "";
      },
    });
  }
  for (const { title, items } of statements)
    yield linesOf(["", `${title}:`, ...items.map((item) => `  - ${item}`)]);
}

/** One line. */
export async function* asJson({ data, sections }: Report): AsyncGenerator<string> {
  yield printable(JSON.stringify(data).slice(0, -1));
  for (const section of sections) {
    yield `,"${section.name}":[`;
    yield* listing(section, Infinity, {
      rows: (rows, isFirst) => (isFirst ? "" : ",") + printable(JSON.stringify(rows).slice(1, -1)),
      end: () => "]",
    });
  }
  yield "}\n";
}

export async function* asHtml({
  exitCode,
  headline,
  checkpoints,
  sections,
  statements,
}: Report): AsyncGenerator<string> {
  const tone = exitCode === EXIT.done ? "good" : exitCode === EXIT.false ? "bad" : "open";
  yield `${PAGE_START}<h1>Audit report</h1>\n<p class="verdict ${tone}">${escape(headline)}</p>\n`;
  for (const { title, items } of statements)
    yield `<h2>${escape(title)}</h2>\n<ul>${items.map((item) => `<li>${escape(item)}</li>`).join("")}</ul>\n`;

  for (const section of sections) {
    const heading = `<h2>${escape(section.title)}</h2>\n`;
    const head = (row: Row = {}) =>
      `${heading}<div class="list"><table><thead><tr>${Object.keys(row)
        .map((name) => `<th>${escape(headingOf(name))}</th>`)
        .join("")}</tr></thead><tbody>\n`;
    yield* listing(section, ROWS_ON_PAGE, {
      rows: (rows, isFirst) => (isFirst ? head(rows[0]) : "") + rows.map(htmlRow).join(""),
      end(total, omitted) {
        if (total === 0) return section.saysNone ? `${heading}<p class="aside">None.</p>\n` : "";
        const rest = omitted > 0 ? ` The first ${ROWS_ON_PAGE} are shown; --json lists them all.` : "";
        return `</tbody></table></div>\n<p class="aside">${total} in all.${rest}</p>\n`;
      },
    });
  }
  yield "<h2>What the log signed</h2>\n";
  for (const note of checkpoints) yield `<pre>${note.split("\n").map(escape).join("\n")}</pre>\n`;
  yield "</html>\n";
}

interface Layout {
  rows(rows: Row[], isFirst: boolean): string;
  end(total: number, omitted: number): string;
}

async function* listing(section: Section, limit: number, layout: Layout): AsyncGenerator<string> {
  let total = 0;
  for await (const page of inPages(section.rows())) {
    if (total < limit) yield layout.rows(page.slice(0, limit - total), total === 0);
    total += page.length;
  }
  yield layout.end(total, Math.max(0, total - limit));
}

function htmlRow(row: Row): string {
  const cells = Object.entries(row).map(([name, cell]) => {
    const kind =
      typeof cell === "number"
        ? "number"
        : /hash|digest|key|^approval$|links_to/.test(name)
          ? "hash"
          : "text";
    return `<td class="${kind}">${escape(String(cell ?? ""))}</td>`;
  });
  return `<tr>${cells.join("")}</tr>\n`;
}

function escape(text: string): string {
  return printable(text).replace(/[&<>"']/g, (char) => `&#${char.charCodeAt(0)};`);
}

const PAGE_START = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Counterfoil audit report</title>
<style>
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif; }
body { max-width: 80rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; }
h2 { font-size: 1.1rem; margin: 2rem 0 0.5rem; }
.verdict { padding: 0.75rem 1rem; border-left: 6px solid var(--tone); font-weight: 600;
  background: color-mix(in srgb, var(--tone) 14%, transparent); overflow-wrap: anywhere; }
.good { --tone: #1a8a45; } .open { --tone: #c77700; } .bad { --tone: #d22d2d; }
.list, pre { overflow: auto; max-height: 32rem; }
table { border-collapse: collapse; font-size: 0.9rem; }
th { position: sticky; top: 0; background: Canvas; text-align: left; font-size: 0.75rem; white-space: nowrap; }
th, td { padding: 0.25rem 1.25rem 0.25rem 0; border-bottom: 1px solid #8884; vertical-align: top; }
td { unicode-bidi: isolate; white-space: nowrap; font-variant-numeric: tabular-nums; }
.hash, pre { font: 0.75rem/1.8 ui-monospace, monospace; }
.aside { opacity: 0.7; margin: 0.25rem 0; font-size: 0.85rem; }
@media print { .list, pre { max-height: none; } td { white-space: normal; overflow-wrap: anywhere; } }
</style>
`;
