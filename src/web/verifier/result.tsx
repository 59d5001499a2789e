import { useState } from "preact/hooks";
import { conclusionsOf, type Contents, LISTED, standingOf, totalOf } from "../../audit/account.js";
import type { Admitted } from "../../audit/bundle.js";
import type { Problem, Verdict } from "../../audit/file.js";
import { ENGLISH } from "../../audit/phrases.js";
import { base64 } from "../../crypto/bytes.js";
import { kindOf } from "../../errors.js";
import { facetsOf } from "../../rules/filter.js";
import type { ProvedConflict, Revealed } from "../../verify.js";
import { DisclosedFields } from "../disclosed.js";
import { Fields } from "../fields.js";
import { Icon, type Tone } from "../icons.js";
import { counted, either, number } from "../language.js";
import { Detail, Finding, Notice, Row } from "../parts.js";
import { Sentence } from "../sentence.js";
import { Text } from "../text.js";
import { CODES, common } from "../words.js";
import type { Checked } from "./check.js";
import { PORTUGUESE } from "./phrases.js";

const t = {
  established: either("This establishes that", "Isto comprova que"),
  open: either("It does not establish", "Isto não comprova"),
  notes: either("Note", "Observação"),
  entries: (total: number) =>
    either(counted(total, "entry", "entries"), counted(total, "entrada", "entradas")),
  receipts: (total: number) =>
    either(counted(total, "receipt", "receipts"), counted(total, "recibo", "recibos")),
  holds: either("What it holds", "O que contém"),
  cites: either("What that cites", "O que é citado"),
  more: (total: number) => either(`and ${number(total)} more`, `e mais ${number(total)}`),
  needs: either(
    "A bundle needs its own log's trust file. Loose receipts need their gateway's key, which step 2 also takes.",
    "Um pacote exige o arquivo de confiança do seu próprio log. Recibos avulsos exigem a chave do gateway, que o passo 2 também aceita.",
  ),
  misbehaviour: either("Misbehaviour proved", "Irregularidade comprovada"),
  forked: either(
    "The log's key signed these trees, and no one history has them. Its operator has shown two histories, or has lost control of the key.",
    "A chave do log assinou estas árvores, e nenhum histórico único contém as duas. O operador mostrou dois históricos, ou perdeu o controle da chave.",
  ),
  log: either("Log", "Log"),
};

const STANDINGS: Record<ReturnType<typeof standingOf>, [Tone, string]> = {
  verified: ["good", either("Verified", "Verificado")],
  findings: ["warn", either("Verified, with findings", "Verificado, com achados")],
  false: ["bad", either("Failed", "Falha na verificação")],
  unchecked: ["warn", either("Could not check", "Não foi possível verificar")],
};

export function Result({ name, verdict, contents }: Checked) {
  const [tone, title] = STANDINGS[standingOf(verdict)];
  return (
    <section class="card">
      <div class={`verdict ${tone}`} role="alert" ref={reveal}>
        <Icon name={tone} />
        <div>
          <h2>{"conflict" in verdict ? t.misbehaviour : title}</h2>
          <p class="sentence">
            <Text>{name}</Text>
            {"bundle" in verdict && ` · ${t.entries(contents.counts.receipt)}`}
            {"receipts" in verdict && ` · ${t.receipts(totalOf(verdict.receipts))}`}
          </p>
        </div>
      </div>
      {"problems" in verdict ? (
        <Problems problems={verdict.problems} />
      ) : "conflict" in verdict ? (
        <Conflict {...verdict.conflict} />
      ) : (
        <Sound verdict={verdict} contents={contents} />
      )}
    </section>
  );
}

/** On a phone, the verdict is below the screen. */
function reveal(verdict: HTMLElement | null): void {
  if (verdict === document.querySelector(".verdict")) verdict?.scrollIntoView({ block: "nearest" });
}

function More({ total }: { total: number }) {
  return total > LISTED ? <p class="quiet">{t.more(total - LISTED)}</p> : null;
}

function Problems({ problems }: { problems: Problem[] }) {
  // What makes the file false must not be among those that are left out.
  const worstFirst = problems.toSorted((a, b) => kindOf(a.code).localeCompare(kindOf(b.code)));
  return (
    <>
      {worstFirst.slice(0, LISTED).map(({ line, code, message }, i) => {
        const isFalse = kindOf(code) === "false";
        const headline = CODES[code] ?? (isFalse ? common.isFalse : common.unchecked);
        return (
          <Notice
            key={i}
            tone={isFalse ? "bad" : "warn"}
            title={
              line === undefined || code === "no_trusted_key"
                ? headline
                : `${common.line} ${line}: ${headline}`
            }
          >
            {code === "no_trusted_key" && <p>{t.needs}</p>}
            <Detail code={code} message={message} />
          </Notice>
        );
      })}
      <More total={problems.length} />
    </>
  );
}

function Conflict({ older, newer }: ProvedConflict) {
  return (
    <>
      <p>{t.forked}</p>
      <dl class="rows">
        <Row label={t.log}>
          <Text>{older.origin}</Text>
        </Row>
        {[...new Set([older, newer])].map(({ size, root }, i) => (
          <Row key={i} label={t.entries(size)}>
            <code>{base64.encode(root)}</code>
          </Row>
        ))}
      </dl>
    </>
  );
}

function Sound({
  verdict,
  contents,
}: {
  verdict: Exclude<Verdict, { problems: unknown } | { conflict: unknown }>;
  contents: Contents;
}) {
  const { established, open } = conclusionsOf(verdict, contents, either(ENGLISH, PORTUGUESE));
  const findings = "bundle" in verdict ? verdict.bundle.findings : [];
  const { kept, counts, last, notes } = contents;
  const lone =
    "proof" in verdict || ("receipts" in verdict && totalOf(verdict.receipts) === 1) ? last : undefined;
  return (
    <>
      {findings.slice(0, LISTED).map(({ index, ...finding }, i) => (
        <Finding key={i} {...finding}>{`${common.entry} ${index}: `}</Finding>
      ))}
      <More total={findings.length} />
      {contents.disclosed.length > 0 && <Disclosed fields={contents.disclosed} />}
      <div class="inputs">
        <Statements title={t.established} items={established} />
        <Statements title={t.open} items={open} />
      </div>
      {notes.size > 0 && <Statements title={t.notes} items={[...notes]} />}
      {lone && <Fields receipt={lone.receipt} />}
      <Entries title={t.holds} entries={kept.receipt} total={counts.receipt} isOpen={counts.receipt === 1} />
      <Entries title={t.cites} entries={kept.cited} total={counts.cited} isOpen={false} />
    </>
  );
}

function Disclosed({ fields }: { fields: Revealed[] }) {
  const [shown, setShown] = useState(200);
  const placed = fields.slice(0, shown).map((field) => ({
    ...field,
    place: field.index === undefined ? field.receiptHash.slice(0, 19) : `${common.entry} ${field.index}`,
  }));
  return (
    <section>
      <h3>{common.disclosed}</h3>
      <DisclosedFields fields={placed} />
      {fields.length > shown && (
        <button onClick={() => setShown(shown * 2)}>{t.more(fields.length - shown)}</button>
      )}
    </section>
  );
}

function Statements({ title, items }: { title: string; items: string[] }) {
  return (
    <section>
      <h3>{title}</h3>
      <ul class="statements" aria-label={title}>
        {items.map((item, i) => (
          <li key={i} class="sentence">
            <Text>{item}</Text>
          </li>
        ))}
      </ul>
    </section>
  );
}

function Entries({
  title,
  entries,
  total,
  isOpen,
}: {
  title: string;
  entries: Admitted[];
  total: number;
  isOpen: boolean;
}) {
  if (total === 0) return null;
  return (
    <section>
      <h3>{title}</h3>
      {entries.map(({ index, entry, signer }) => (
        <details key={index} class="held" open={isOpen}>
          <summary>
            {common.entry} {index}:{" "}
            <Sentence receipt={entry.receipt} facets={facetsOf({ ...entry, signer })} />
          </summary>
          <Fields receipt={entry.receipt} />
        </details>
      ))}
      <More total={total} />
    </section>
  );
}
