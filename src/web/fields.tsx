import type { ComponentChildren } from "preact";
import { printableJson } from "../errors.js";
import { signedFieldsOf } from "../receipt/entry.js";
import type { Json, JsonObject } from "../receipt/json.js";
import { parseTime } from "../receipt/time.js";
import { either, lookUp } from "./language.js";
import { Row } from "./parts.js";
import { JsonText, Text, Time } from "./text.js";

/** In the order in which they are shown. Any other field follows under its own name. */
const LABELS: Record<string, string> = {
  agent_id: either("Agent", "Agente"),
  subject: either("On behalf of", "Em nome de"),
  approver_id: either("Approver", "Aprovador"),
  tool_name: either("Tool", "Ferramenta"),
  tool: either("Tool", "Ferramenta"),
  action: either("Action", "Ação"),
  name: either("Name", "Nome"),
  role: either("Role", "Papel"),
  agents: either("May sign for", "Pode assinar por"),
  decision: either("Decision", "Decisão"),
  code: either("Ground", "Fundamento"),
  rule: either("Rule", "Regra"),
  reason: either("Reason", "Motivo"),
  outcome: either("Outcome", "Desfecho"),
  withheld_by: either("Result withheld by", "Resultado retido por"),
  args_changed: either("Ran with changed arguments", "Rodou com argumentos alterados"),
  timestamp: either("Time", "Horário"),
  issued_at: either("Time", "Horário"),
  executed_at: either("Ran at", "Executada em"),
  approved_at: either("Approved at", "Aprovada em"),
  expires_at: either("Expires at", "Expira em"),
  valid_from: either("Valid from", "Válida desde"),
  valid_until: either("Valid until", "Válida até"),
  conversation_id: either("Conversation", "Conversa"),
  session_id: either("Conversation", "Conversa"),
  policy_id: either("Policy", "Política"),
  policy_version: either("Policy", "Política"),
  request_id: either("Request for approval", "Pedido de aprovação"),
  parent_approval_ref: either("Approval used", "Aprovação usada"),
  decision_ref: either("Its decision", "Sua decisão"),
  corrects: either("Corrects", "Corrige"),
  tool_args_hash: either("Fingerprint of the arguments", "Impressão digital dos argumentos"),
  result_hash: either("Fingerprint of the result", "Impressão digital do resultado"),
  action_digest: either("Fingerprint of the action", "Impressão digital da ação"),
  committed_fields_root: either("Fingerprint of the private fields", "Impressão digital dos campos privados"),
  token_hash: either("Fingerprint of the token", "Impressão digital do token"),
  commitments: either("Kind of fingerprints", "Tipo das impressões digitais"),
  public_key: either("Public key", "Chave pública"),
  admin_key: either("Admin's key", "Chave do administrador"),
  algorithm: either("Algorithm", "Algoritmo"),
  issuer_id: either("Issuer", "Emissor"),
  origin: either("Log", "Registro"),
  sequence: either("Place in its chain", "Posição na cadeia"),
  previous_receipt_hash: either("Previous receipt", "Recibo anterior"),
  previousReceiptHash: either("Previous receipt", "Recibo anterior"),
  type: either("Kind of entry", "Tipo de entrada"),
  format_version: either("Format version", "Versão do formato"),
  id: either("Identifier", "Identificador"),
  nonce: either("Random value", "Valor aleatório"),
};
const ORDER = Object.keys(LABELS);

interface FieldsProps {
  receipt: JsonObject;
  /** Where a field's text leads, if anywhere. */
  linkOf?: (name: string, value: string) => string | undefined;
}

/** Every signed field. A label is always shown with the field's own name, so that no other can pass for it. */
export function Fields({ receipt, linkOf }: FieldsProps) {
  const placeOf = (name: string) => (ORDER.includes(name) ? ORDER.indexOf(name) : ORDER.length);
  const fields = Object.entries(signedFieldsOf(receipt)).sort(([a], [b]) => placeOf(a) - placeOf(b));
  return (
    <dl class="rows">
      {fields.map(([name, value]) => {
        const href = typeof value === "string" ? linkOf?.(name, value) : undefined;
        const label = (
          <>
            {lookUp(LABELS, name)}
            <code>
              <Text>{name}</Text>
            </code>
          </>
        );
        return (
          <Row key={name} label={label}>
            {href === undefined ? valueOf(name, value) : <a href={href}>{valueOf(name, value)}</a>}
          </Row>
        );
      })}
    </dl>
  );
}

function valueOf(name: string, value: Json): ComponentChildren {
  if (typeof value !== "string" || value === "") return <JsonBlock value={value} />;
  const time =
    Object.hasOwn(LABELS, name) && /^timestamp$|_at$|^valid_/.test(name) ? parseTime(value) : undefined;
  if (time !== undefined) return <Time at={time} />;
  const text = <Text>{value}</Text>;
  return /^(sha256:)?[\w-]{32,}$/.test(value) ? <code>{text}</code> : text;
}

export function JsonBlock({ value }: { value: Json }) {
  return (
    <pre translate={false}>
      <JsonText>{printableJson(value)}</JsonText>
    </pre>
  );
}
