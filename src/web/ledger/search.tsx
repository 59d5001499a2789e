import { useState } from "preact/hooks";
import { readHash } from "../../receipt/shape.js";
import type { Found } from "../../verify.js";
import { submitted } from "../hooks.js";
import { CLOCK, counted, dates, DAY, either } from "../language.js";
import { Awaited, Badge, Empty } from "../parts.js";
import { DecisionBadge, Sentence } from "../sentence.js";
import { Text, Time } from "../text.js";
import { common } from "../words.js";
import { Filters } from "./filters.js";
import { Listing } from "./listing.js";
import { pageOf, queryOf } from "./query.js";
import { conversationLink, entryLink } from "./routes.js";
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
              <Listing title={t.results} query={query} page={page} view="search" params={params}>
                <Results entries={page.entries} />
              </Listing>
            )
          }
        </Awaited>
      </section>
    </>
  );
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
