import type { ComponentChildren } from "preact";
import { unverifiedHead } from "../../checkpoint/checkpoint.js";
import { base64 } from "../../crypto/bytes.js";
import type { Checkpoint } from "../../verify.js";
import { counted, either, number } from "../language.js";
import { Awaited, Card, Row } from "../parts.js";
import { Distance, Time } from "../text.js";
import { Lines, TokenCard } from "./access.js";
import { Activity } from "./activity.js";
import { FindingList, useFindings } from "./findings.js";
import { linkTo } from "./routes.js";
import { REFRESH_MS, useChecked, useSession } from "./session.js";
import { Witnesses } from "./witnesses.js";

const LISTED = 3;

const t = {
  title: either("Overview", "Visão geral"),
  entries: either("Entries", "Entradas"),
  first: either("First visit from this browser", "Primeira visita deste navegador"),
  extends: (size: number) =>
    either(
      `Consistent with the ${number(size)} seen before`,
      `Consistente com as ${number(size)} já verificadas`,
    ),
  head: either("Newest tree head", "Último checkpoint"),
  signed: either("Signature checked in this browser", "Assinatura verificada neste navegador"),
  witnessed: either("Witnessed entries", "Entradas testemunhadas"),
  noQuorum: either("The trust file asks for no witness", "O arquivo de confiança não exige testemunhas"),
  none: either("None", "Nenhuma"),
  short: either("The quorum has not cosigned", "O quórum não assinou"),
  all: either("The quorum has cosigned them all", "O quórum assinou todas"),
  waiting: (total: number) =>
    either(
      `${counted(total, "awaits", "await")} the quorum`,
      `${counted(total, "aguarda", "aguardam")} o quórum`,
    ),
  findings: either("Open findings", "Achados em aberto"),
  word: either("As the ledger reports them", "Segundo o próprio servidor"),
  needsToken: either("Needs a reader token", "Exige um token de leitura"),
  seeAll: either("See all", "Ver todos"),
  size: either("Size", "Tamanho"),
  root: either("Root hash", "Hash da raiz"),
  signedAt: either("Signed at", "Assinado em"),
  note: either("The signed text", "O texto assinado"),
};

interface OverviewProps {
  head: Checkpoint;
  range: string | null;
  onToken: () => void;
}

export function Overview({ head, range, onToken }: OverviewProps) {
  const { hasToken, remembered, trust } = useSession();
  const cosigned = useChecked(async (client) => (await client.cosignedHead()) ?? null, [], REFRESH_MS);
  const findings = useFindings(null, REFRESH_MS);
  const time = head.time === undefined ? undefined : head.time * 1000;
  const witnessed = cosigned.value?.status === "witnessed" ? cosigned.value.size : 0;
  const open = findings.value;

  return (
    <>
      <h1>{t.title}</h1>
      <dl class="figures">
        <Figure
          label={t.entries}
          note={remembered === undefined ? t.first : t.extends(unverifiedHead(remembered).size)}
        >
          {number(head.size)}
        </Figure>
        <Figure label={t.head} note={t.signed}>
          {time === undefined ? "–" : <Distance to={time} />}
        </Figure>
        {trust.quorum === "none" ? (
          <Figure label={t.witnessed} note={t.noQuorum}>
            {t.none}
          </Figure>
        ) : cosigned.value === undefined ? (
          <Figure label={t.witnessed}>–</Figure>
        ) : (
          <Figure
            label={t.witnessed}
            isAmiss={witnessed === 0}
            note={
              witnessed === 0 ? t.short : witnessed < head.size ? t.waiting(head.size - witnessed) : t.all
            }
          >
            {number(witnessed)}
          </Figure>
        )}
        <Figure
          label={t.findings}
          note={hasToken ? t.word : t.needsToken}
          isAmiss={Boolean(open?.items.length)}
        >
          {open ? (
            <a href={linkTo("findings")}>
              {number(open.items.length)}
              {open.next !== null && "+"}
            </a>
          ) : (
            "–"
          )}
        </Figure>
      </dl>

      {hasToken ? <Activity range={range} /> : <TokenCard onChange={onToken} />}
      <div class="columns">
        <div class="stack">
          <Witnesses cosigned={cosigned} />
          {hasToken && (
            <Card
              title={t.findings}
              aside={open && open.items.length > LISTED && <a href={linkTo("findings")}>{t.seeAll}</a>}
            >
              <Awaited of={findings}>
                {({ items }) => <FindingList findings={items.slice(0, LISTED)} />}
              </Awaited>
            </Card>
          )}
        </div>
        <Card title={t.head}>
          <dl class="rows">
            <Row label={t.size}>{number(head.size)}</Row>
            <Row label={t.root}>
              <code>{base64.encode(head.root)}</code>
            </Row>
            <Row label={t.signedAt}>
              <Time at={time} />
            </Row>
          </dl>
          <details>
            <summary>{t.note}</summary>
            <Lines>{head.note}</Lines>
          </details>
        </Card>
      </div>
    </>
  );
}

function Figure({
  label,
  note,
  isAmiss,
  children,
}: {
  label: string;
  note?: string;
  isAmiss?: boolean;
  children: ComponentChildren;
}) {
  return (
    <div class={isAmiss ? "card warn" : "card"}>
      <dt>{label}</dt>
      <dd class="figure">{children}</dd>
      <dd class="small">{note}</dd>
    </div>
  );
}
