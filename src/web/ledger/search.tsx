import { useState } from "preact/hooks";
import { readHash } from "../../receipt/shape.js";
import type { Found } from "../../verify.js";
import { submitted } from "../hooks.js";
import { CLOCK, counted, dates, DAY, either } from "../language.js";
import { Awaited, Badge, Empty } from "../parts.js";
import { DecisionBadge, Sentence } from "../sentence.js";
import { Text, Time } from "../text.js";
import { common } from "../words.js";
import { Export } from "./export.js";
import { Filters } from "./filters.js";
import { type Page, pageOf, queryOf } from "./query.js";
import { conversationLink, entryLink, linkTo } from "./routes.js";
import { useChecked } from "./session.js";

const t = {
  title: either("Search", "Busca"),
  which: either("An entry's number or hash", "Número ou hash de uma entrada"),
  open: either("Open", "Abrir"),
  results: either("Matching entries", "Entradas encontradas"),
  none: either("No entry matches", "Nenhuma entrada corresponde"),
  noneWhy: either(
    "Check the spelling and the capitals, or leave out a filter.",
    "Verifique a grafia e as maiúsculas, ou retire um filtro.",
  ),
  decision: either("Decision", "Decisão"),
  conversation: either("Conversation", "Conversa"),
  findings: (total: number) =>
    either(counted(total, "finding", "findings"), counted(total, "achado", "achados")),
  previous: either("Previous", "Anterior"),
  next: either("Next", "Próxima"),
  proved: either(
    "This browser has checked each entry's signature and its place in the log. Only an audit shows that none was left out.",
    "Este navegador verificou a assinatura de cada entrada e o seu lugar no log. Só uma auditoria mostra que nenhuma ficou de fora.",
  ),
};

const brief = dates({ ...DAY, ...CLOCK, second: "2-digit" });

export function Search({ params }: { params: URLSearchParams }) {
  const [round, setRound] = useState(0);
  const loaded = useChecked(
    async (client) => {
      const query = queryOf(params);
      return { query, page: await pageOf(client, query, params) };
    },
    [params.toString(), round],
  );
  return (
    <>
      <div class="heading">
        <h1>{t.title}</h1>
        <Jump />
      </div>
      <Filters key={params.toString()} params={params} onRepeat={() => setRound(round + 1)} />
      <section class="card">
        <Awaited of={loaded}>
          {({ query, page }) =>
            page.entries.length === 0 ? (
              <Empty title={t.none}>{t.noneWhy}</Empty>
            ) : (
              <>
                <Export query={query}>
                  <h2 tabIndex={-1} ref={arrive}>
                    {t.results}
                  </h2>
                </Export>
                <Results entries={page.entries} />
                <Pager page={page} view="search" params={params} />
              </>
            )
          }
        </Awaited>
      </section>
    </>
  );
}

/** A search replaces the form and the pager, and the keyboard must not be left nowhere. */
export function arrive(heading: HTMLElement | null): void {
  if (document.activeElement === document.body) heading?.focus({ preventScroll: true });
}

function Jump() {
  const [text, setText] = useState("");
  const open = () => (location.hash = entryLink(readHash(text.trim()) ?? text.trim()));
  return (
    <form class="actions" onSubmit={submitted(open)}>
      <input
        class="jump"
        aria-label={t.which}
        placeholder={t.which}
        required
        pattern="\s*(\d{1,15}|(sha256:)?[0-9a-fA-F]{64})\s*"
        value={text}
        onInput={({ currentTarget }) => setText(currentTarget.value)}
      />
      <button>{t.open}</button>
    </form>
  );
}

/** The row by which the reader left, so that going back returns to it. */
let left: number | undefined;

function resume(link: HTMLElement | null): void {
  if (!link) return;
  left = undefined;
  link.focus();
}

function Results({ entries }: { entries: Found[] }) {
  return (
    <table class="folding">
      <thead>
        <tr>
          {[common.entry, common.time, common.what, t.decision, t.conversation].map((label) => (
            <th key={label}>{label}</th>
          ))}
        </tr>
      </thead>
      <tbody>
        {entries.map((found) => (
          <tr key={found.index}>
            <td class="tight">
              <a
                href={entryLink(found.index)}
                onClick={() => (left = found.index)}
                ref={found.index === left ? resume : undefined}
              >
                {found.index}
              </a>
            </td>
            <td class="tight quiet">
              <Time at={found.facets.time} format={brief} />
            </td>
            <td>
              <Sentence {...found} /> <FindingsBadge {...found} />
            </td>
            <td class="tight">
              <DecisionBadge {...found} />
            </td>
            <td class="tight">
              {found.facets.conversation !== undefined && (
                <a href={conversationLink(found.facets.conversation)}>
                  <Text max={24}>{found.facets.conversation}</Text>
                </a>
              )}
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

export function FindingsBadge({ findings }: Pick<Found, "findings">) {
  return findings.length === 0 ? null : <Badge tone="warn">{t.findings(findings.length)}</Badge>;
}

export function Pager({ page, view, params }: { page: Page; view: string; params: URLSearchParams }) {
  const link = (side: "before" | "after", label: string) =>
    page[side] !== undefined && (
      <a
        class="button"
        href={linkTo(view, {
          ...Object.fromEntries(params),
          before: undefined,
          after: undefined,
          [side]: page[side],
        })}
        onClick={() => scrollTo(0, 0)}
      >
        {label}
      </a>
    );
  return (
    <div class="heading">
      <p class="small">{t.proved}</p>
      <div class="actions">
        {link("before", t.previous)}
        {link("after", t.next)}
      </div>
    </div>
  );
}
