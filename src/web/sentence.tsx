import type { ComponentChildren } from "preact";
import { APPROVAL, ERASURE, textIn } from "../receipt/claims.js";
import { readReceipt, signedFieldsOf } from "../receipt/entry.js";
import type { Control } from "../receipt/control.js";
import type { JsonObject } from "../receipt/json.js";
import type { Facets } from "../rules/filter.js";
import { VALUES } from "./field-words.js";
import type { Tone } from "./icons.js";
import { either, lookUp } from "./language.js";
import { Badge } from "./parts.js";
import { Text } from "./text.js";
import { ROLES } from "./words.js";

export interface Told {
  receipt: JsonObject;
  facets: Partial<Facets>;
}

/** What an entry says, in one line. */
export function Sentence(told: Told) {
  return <span class="sentence">{sentenceOf(told)}</span>;
}

function named(text: string | undefined, otherwise: string): ComponentChildren {
  return text === undefined ? (
    otherwise
  ) : (
    <b>
      <Text max={80}>{text}</Text>
    </b>
  );
}

function sentenceOf({ receipt, facets }: Told): ComponentChildren {
  const { control } = readReceipt(receipt).claims;
  if (control) return ofControl(control);
  const fields = signedFieldsOf(receipt);
  const agent = named(facets.agent, either("an agent", "um agente"));
  const tool = named(facets.tool, either("a tool", "uma ferramenta"));
  if (facets.type === ERASURE) {
    return either(
      <>The gateway of {agent} erased the values of some calls</>,
      <>O gateway de {agent} apagou os valores de algumas chamadas</>,
    );
  }
  if (facets.type === APPROVAL) {
    const approver = named(facets.approver, "");
    return either(
      <>
        {approver} approved a call of {tool}
      </>,
      <>
        {approver} aprovou uma chamada de {tool}
      </>,
    );
  }
  if (facets.decision === "deny" && fields.code === "rejected") {
    const approver = named(textIn(fields.approver_id), either("An approver", "Um aprovador"));
    return either(
      <>
        {approver} rejected a call of {tool} by {agent}
      </>,
      <>
        {approver} rejeitou uma chamada de {tool} por {agent}
      </>,
    );
  }
  if (facets.decision !== undefined) {
    const decided = {
      allow: either(
        <>
          {agent} was allowed to call {tool}
        </>,
        <>
          {agent} teve permissão para chamar {tool}
        </>,
      ),
      ask: either(
        <>
          {agent} needed approval to call {tool}
        </>,
        <>
          {agent} precisou de aprovação para chamar {tool}
        </>,
      ),
      deny: either(
        <>
          {agent} was not allowed to call {tool}
        </>,
        <>
          {agent} não teve permissão para chamar {tool}
        </>,
      ),
    };
    return (
      lookUp(decided, facets.decision) ??
      either(
        <>
          {agent} asked to call {tool}
        </>,
        <>
          {agent} pediu para chamar {tool}
        </>,
      )
    );
  }
  if (facets.tool === undefined) {
    const type = named(facets.type, "");
    return either(
      <>
        {agent} recorded {type}
      </>,
      <>
        {agent} logu {type}
      </>,
    );
  }
  const ended = {
    error: either(
      <>
        {agent} called {tool}, which failed
      </>,
      <>
        {agent} chamou {tool}, que falhou
      </>,
    ),
    cancelled: either(
      <>
        A call of {tool} by {agent} was cancelled
      </>,
      <>
        Uma chamada de {tool} por {agent} foi cancelada
      </>,
    ),
    unknown: either(
      <>
        {agent} may have called {tool}
      </>,
      <>
        {agent} pode ter chamado {tool}
      </>,
    ),
  };
  return (
    lookUp(ended, textIn(fields.outcome)) ??
    either(
      <>
        {agent} called {tool}
      </>,
      <>
        {agent} chamou {tool}
      </>,
    )
  );
}

function ofControl(control: Control): ComponentChildren {
  if (control.type === "ledger.genesis.v1") return either("The log was created", "O log foi criado");
  if (!("name" in control)) return either("A key was revoked", "Uma chave foi revogada");
  const name = named(control.name, "");
  if (control.type === "ledger.key.v1") {
    const role = ROLES[control.role];
    return either(
      <>
        A key was registered for the {role} {name}
      </>,
      <>
        Uma chave foi cadastrada para o {role} {name}
      </>,
    );
  }
  return control.action === "add"
    ? either(<>{name} was given read access</>, <>{name} recebeu acesso de leitura</>)
    : either(<>{name} lost read access</>, <>{name} perdeu o acesso de leitura</>);
}

const TONES: Record<string, Tone> = { allow: "good", ask: "warn", deny: "bad" };

export function DecisionBadge({ facets: { type, decision } }: Pick<Told, "facets">) {
  if (type === APPROVAL) return <Badge tone="good">{either("Approved", "Aprovado")}</Badge>;
  if (decision === undefined) return null;
  const label = lookUp(VALUES.decision, decision) ?? <Text max={20}>{decision}</Text>;
  return <Badge tone={lookUp(TONES, decision) ?? "plain"}>{label}</Badge>;
}
