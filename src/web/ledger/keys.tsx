import { describeKey } from "../../receipt/keys.js";
import { isInPeriod } from "../../rules/filter.js";
import type { Tenure } from "../../rules/keys.js";
import { either } from "../language.js";
import { Awaited, Badge } from "../parts.js";
import { Text, Time } from "../text.js";
import { ROLES } from "../words.js";
import { entryLink, linkTo } from "./routes.js";
import { useChecked } from "./session.js";

const t = {
  title: either("Keys", "Chaves"),
  about: either(
    "Who could sign what, and from which entry to which. This browser worked it out from the admin's signed entries. Only an audit shows that the newest of those were not withheld.",
    "Quem podia assinar o quê, e de qual entrada até qual. Este navegador apurou isso a partir das entradas assinadas pelo administrador. Só uma auditoria mostra que as mais recentes não foram omitidas.",
  ),
  columns: either(
    ["Signer", "May sign", "Entries", "State"],
    ["Signatário", "Pode assinar", "Entradas", "Situação"],
  ),
  signs: {
    admin: either("Changes of keys and readers", "Mudanças de chaves e de leitores"),
    approver: either("Approvals in its own name", "Aprovações em seu próprio nome"),
    gateway: either("Receipts of", "Recibos de"),
  },
  from: either("Dated from", "Com data a partir de"),
  until: either("Dated before", "Com data anterior a"),
  to: either("to", "até"),
  now: either("now", "agora"),
  active: either("In force", "Em vigor"),
  lapsed: either("Outside its dates", "Fora da validade"),
  change: either("Terms changed", "Termos alterados"),
  revocation: either("Revoked", "Revogada"),
};

export function Keys() {
  return (
    <>
      <h1>{t.title}</h1>
      <p class="lead">{t.about}</p>
      <div class="card">
        <Awaited of={useChecked((client) => client.snapshot(), [])}>
          {(snapshot) => (
            <table class="folding">
              <thead>
                <tr>
                  {t.columns.map((label) => (
                    <th key={label}>{label}</th>
                  ))}
                </tr>
              </thead>
              <tbody>
                {snapshot.tenures().map((tenure) => (
                  <Key key={tenure.index} tenure={tenure} size={snapshot.checkpoint.size} />
                ))}
              </tbody>
            </table>
          )}
        </Awaited>
      </div>
    </>
  );
}

function Key({
  tenure: { name, role, publicKey, companion, agents, window, index, end },
  size,
}: {
  tenure: Tenure;
  size: number;
}) {
  const share = (entries: number) => `${(entries / size) * 100}%`;
  const isCurrent = isInPeriod(Date.now(), { since: window.from, until: window.until });
  return (
    <tr>
      <td>
        <a href={linkTo("search", { signer: name })}>
          <b>
            <Text>{name}</Text>
          </b>
        </a>{" "}
        <span class="quiet">({ROLES[role]})</span>
        <p class="quiet">
          <code>
            {describeKey(publicKey)}
            {companion !== undefined && ` + ${describeKey(companion)}`}
          </code>
        </p>
      </td>
      <td>
        {t.signs[role]}{" "}
        {agents.map((agent, i) => [
          i > 0 && ", ",
          <b key={agent}>
            <Text>{agent}</Text>
          </b>,
        ])}
        {(["from", "until"] as const).map(
          (edge) =>
            window[edge] !== undefined && (
              <p key={edge} class="small">
                {t[edge]} <Time at={window[edge]} />
              </p>
            ),
        )}
      </td>
      <td class="tight">
        <a href={entryLink(index)}>{index}</a> {t.to}{" "}
        {end ? <a href={entryLink(end.index)}>{end.index}</a> : t.now}
        <div class="span" aria-hidden="true">
          <i
            class={end && "ended"}
            style={{ marginLeft: share(index), width: share((end?.index ?? size) - index) }}
          />
        </div>
      </td>
      <td class="tight">
        {end ? (
          <Badge tone={end.by === "revocation" ? "bad" : "plain"}>{t[end.by]}</Badge>
        ) : (
          <Badge tone={isCurrent ? "good" : "plain"}>{isCurrent ? t.active : t.lapsed}</Badge>
        )}
      </td>
    </tr>
  );
}
