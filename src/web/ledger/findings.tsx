import { FindingsReply } from "../../client/api.js";
import type { Finding as Reported } from "../../verify.js";
import { useLoad } from "../hooks.js";
import { either } from "../language.js";
import { Awaited, Empty, Finding } from "../parts.js";
import { common } from "../words.js";
import { entryLink, linkTo } from "./routes.js";
import { useSession } from "./session.js";

const t = {
  title: either("Open findings", "Achados em aberto"),
  about: either(
    "Authentic entries that are out of order: gaps, forks and misused approvals. This list is the ledger's word; an audit works it out anew.",
    "Entradas autênticas com irregularidades: lacunas, bifurcações e uso indevido de aprovações. Esta lista é informada pelo servidor; uma auditoria a refaz do zero.",
  ),
  none: either("No open findings", "Nenhum achado em aberto"),
  noneWhy: either(
    "The ledger reports no gap, fork or misused approval.",
    "O servidor não aponta nenhuma lacuna, bifurcação ou uso indevido de aprovação.",
  ),
  first: either("First page", "Primeira página"),
  next: either("Next", "Próxima"),
};

export function useFindings(cursor: string | null, everyMs?: number) {
  const session = useSession();
  const path = `v1/findings?limit=100${cursor === null ? "" : `&cursor=${encodeURIComponent(cursor)}`}`;
  return useLoad(
    async () => (session.hasToken ? session.ledgersWord(FindingsReply, path) : undefined),
    [session, path],
    everyMs,
  );
}

export function Findings({ cursor }: { cursor: string | null }) {
  return (
    <>
      <h1>{t.title}</h1>
      <p class="lead">{t.about}</p>
      <div class="card">
        <Awaited of={useFindings(cursor)}>
          {({ items, next }) => (
            <>
              <FindingList findings={items} />
              {(cursor ?? next) !== null && (
                <div class="actions" onClick={() => scrollTo(0, 0)}>
                  {cursor !== null && (
                    <a class="button" href={linkTo("findings")}>
                      {t.first}
                    </a>
                  )}
                  {next !== null && (
                    <a class="button" href={linkTo("findings", { cursor: next })}>
                      {t.next}
                    </a>
                  )}
                </div>
              )}
            </>
          )}
        </Awaited>
      </div>
    </>
  );
}

export function FindingList({ findings }: { findings: readonly Reported[] }) {
  if (findings.length === 0) return <Empty title={t.none}>{t.noneWhy}</Empty>;
  return (
    <>
      {findings.map(({ index, code, message }) => (
        <Finding key={`${index} ${code}`} code={code} message={message}>
          <a href={entryLink(index)}>
            {common.entry} {index}
          </a>
          {": "}
        </Finding>
      ))}
    </>
  );
}
