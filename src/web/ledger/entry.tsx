import { linkOf, type Snapshot } from "../../client/snapshot.js";
import { describeKey } from "../../receipt/keys.js";
import { HASH_PATTERN, readHash } from "../../receipt/shape.js";
import { parseTime } from "../../receipt/time.js";
import { CounterfoilError, type Found } from "../../verify.js";
import { Fields, JsonBlock } from "../fields.js";
import { download } from "../files.js";
import { useAction } from "../hooks.js";
import { either } from "../language.js";
import { Awaited, Card, Empty, Failure, Finding, Row } from "../parts.js";
import { DecisionBadge, Sentence } from "../sentence.js";
import { Time } from "../text.js";
import { common } from "../words.js";
import { Disclosures } from "./disclosures.js";
import { FailedMarks, Marks } from "./marks.js";
import { Path } from "./path.js";
import { conversationLink, entryLink, linkTo } from "./routes.js";
import { useChecked, useSession } from "./session.js";
import { Timeline } from "./timeline.js";

const t = {
  none: either("The ledger has no such entry", "O log não tem essa entrada"),
  withheld: either(
    "What the server sent for this entry is not shown",
    "O que o servidor enviou para esta entrada não é mostrado",
  ),
  bundle: either("Download evidence bundle", "Baixar pacote de evidências"),
  conversation: either("Read the conversation", "Ler a conversa"),
  fields: either("What was signed", "O que foi assinado"),
  raw: either("As JSON, with its signature", "Em JSON, com a assinatura"),
  call: either("Decision, approval and outcome", "Decisão, aprovação e resultado"),
  alone: either(
    "The ledger shows no other entry for this call.",
    "O log não mostra outra entrada para esta chamada.",
  ),
  chain: either("In its chain", "Encadeamento"),
  previous: either("Previous", "Anterior"),
  next: either("Next", "Seguinte"),
  first: either("It links to no earlier receipt.", "Não aponta para nenhum recibo anterior."),
  missing: either(
    "It links to a receipt that the ledger does not show.",
    "Aponta para um recibo que o log não mostra.",
  ),
  last: either("The ledger shows none.", "Nenhuma entrada posterior no log."),
  hash: either("Its hash", "Hash da entrada"),
  key: either("Signing key", "Chave que assinou"),
  logged: either("Logged at, by the ledger's word", "Registrada em, segundo o servidor"),
  path: either("Its path to the root", "Caminho até a raiz"),
};

export function Entry({ id }: { id: string }) {
  return (
    <Awaited of={useChecked((client) => client.snapshot(), [])}>
      {(snapshot) => <Within snapshot={snapshot} id={id} />}
    </Awaited>
  );
}

function Within({ snapshot, id }: { snapshot: Snapshot; id: string }) {
  const reference = /^\d{1,15}$/.test(id) ? Number(id) : (readHash(id) ?? id);
  const loaded = useChecked(async () => (await snapshot.entry(reference)) ?? null, [snapshot]);
  const { error } = loaded;
  if (error instanceof CounterfoilError && error.kind === "false") {
    return (
      <>
        <h1>{t.withheld}</h1>
        <FailedMarks code={error.code} />
        <Failure error={error} retry={loaded.retry} />
      </>
    );
  }
  return (
    <Awaited of={loaded}>
      {(found) => (found ? <Proved snapshot={snapshot} found={found} /> : <Empty title={t.none} />)}
    </Awaited>
  );
}

interface Proof {
  snapshot: Snapshot;
  found: Found;
}

function Proved({ snapshot, found }: Proof) {
  const { index, receipt, receiptHash, publicKey, facets, findings, loggedAt } = found;
  const session = useSession();
  const saving = useAction();
  async function save(): Promise<void> {
    const { text } = await session.checked((client) => client.prove(index));
    download(`evidence-${index}.json`, [text]);
  }

  return (
    <>
      <div class="heading">
        <div>
          <p class="quiet">
            {common.entry} {index} · <Time at={facets.time} /> <DecisionBadge {...found} />
          </p>
          <h1>
            <Sentence {...found} />
          </h1>
        </div>
        <div class="actions">
          {facets.conversation !== undefined && (
            <a class="button" href={conversationLink(facets.conversation)}>
              {t.conversation}
            </a>
          )}
          <button class="primary" aria-disabled={saving.isBusy} onClick={() => saving.run(save)}>
            {t.bundle}
          </button>
        </div>
      </div>
      {saving.error !== undefined && <Failure error={saving.error} />}
      {findings.map((finding) => (
        <Finding key={finding.code} {...finding} />
      ))}
      <Marks found={found} checkpoint={snapshot.checkpoint} />

      <div class="columns">
        <div class="stack">
          {found.signer.role !== "admin" && <Call snapshot={snapshot} found={found} />}
          <Card title={t.fields}>
            <Fields receipt={receipt} linkOf={(name, value) => fieldLink(found, name, value)} />
            <details>
              <summary>{t.raw}</summary>
              <div class="well">
                <JsonBlock value={receipt} />
              </div>
            </details>
          </Card>
        </div>
        <div class="stack">
          <Chain snapshot={snapshot} found={found} />
          <Disclosures found={found} />
          <Card title={t.path}>
            <Path found={found} checkpoint={snapshot.checkpoint} />
            <dl class="rows">
              <Row label={t.hash}>
                <code>{receiptHash}</code>
              </Row>
              <Row label={t.key}>
                <code>{describeKey(publicKey)}</code>
              </Row>
              <Row label={t.logged}>
                <Time at={parseTime(loggedAt ?? "")} />
              </Row>
            </dl>
          </Card>
        </div>
      </div>
    </>
  );
}

function fieldLink({ facets }: Found, name: string, value: string): string | undefined {
  if (/_ref$|^previous|^corrects$/.test(name) && HASH_PATTERN.test(value)) return entryLink(value);
  if (name === "conversation_id" && value === facets.conversation) return conversationLink(value);
  const field = (["agent", "tool", "policy", "approver", "decision", "type"] as const).find(
    (each) => name.startsWith(each) && facets[each] === value,
  );
  return field && linkTo("search", { [field]: value });
}

function Call({ snapshot, found }: Proof) {
  return (
    <Card title={t.call}>
      <Awaited of={useChecked(() => snapshot.callOf(found), [found])}>
        {(entries) =>
          entries.length > 1 ? (
            <Timeline entries={entries} current={found.index} />
          ) : (
            <p class="quiet">{t.alone}</p>
          )
        }
      </Awaited>
    </Card>
  );
}

function Chain({ snapshot, found }: Proof) {
  const neighbour = (each: Found | undefined, otherwise: string) =>
    each ? (
      <>
        <a href={entryLink(each.index)}>
          {common.entry} {each.index}
        </a>
        : <Sentence {...each} />
      </>
    ) : (
      <span class="quiet">{otherwise}</span>
    );
  return (
    <Card title={t.chain}>
      <Awaited of={useChecked(() => snapshot.neighbours(found), [found])}>
        {({ previous, next }) => (
          <dl class="rows">
            <Row label={t.previous}>
              {neighbour(previous, linkOf(found) === undefined ? t.first : t.missing)}
            </Row>
            <Row label={t.next}>{neighbour(next, t.last)}</Row>
          </dl>
        )}
      </Awaited>
    </Card>
  );
}
