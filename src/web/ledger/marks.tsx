import type { ComponentChildren } from "preact";
import { useRef } from "preact/hooks";
import type { Checkpoint, ErrorCode, Found } from "../../verify.js";
import { counted, either } from "../language.js";
import { Failure, Notice } from "../parts.js";
import { Text } from "../text.js";
import { ROLES } from "../words.js";
import { entryLink } from "./routes.js";
import { useChecked, useSession } from "./session.js";

const t = {
  label: either("Checks made in this browser", "Verificações feitas neste navegador"),
  signed: either("Signature verified", "Assinatura verificada"),
  signedBy: (role: string, name: ComponentChildren, entry: ComponentChildren) =>
    either(
      <>
        Signed by the {role} {name}, whose key was registered in entry {entry}.
      </>,
      <>
        Assinada pelo {role} {name}, cuja chave foi cadastrada na entrada {entry}.
      </>,
    ),
  included: either("Inclusion verified", "Inclusão verificada"),
  inTree: (size: number) =>
    either(
      `It is in the log's signed tree of ${counted(size, "entry", "entries")}.`,
      `Está na árvore assinada do log, de ${counted(size, "entrada", "entradas")}.`,
    ),
  witnessed: either("Witnessed", "Testemunhada"),
  cosignedBy: either(
    "A tree that holds it was cosigned by",
    "Uma árvore que a contém foi assinada também por",
  ),
  waiting: either("Asking for cosignatures…", "Buscando as assinaturas das testemunhas…"),
  notYet: either("Not witnessed yet", "Ainda não testemunhada"),
  short: either(
    "The ledger shows no tree that holds it and that the quorum has cosigned.",
    "O servidor não mostra nenhuma árvore que a contenha e que o quórum tenha assinado.",
  ),
  unwitnessed: either("Not witnessed", "Não testemunhada"),
  noQuorum: either("The trust file asks for no witness.", "O arquivo de confiança não exige testemunhas."),
  badSignature: either("Signature refused", "Assinatura recusada"),
  noSignature: either("Signature not checked", "Assinatura não verificada"),
  badInclusion: either("Inclusion failed", "Prova de inclusão inválida"),
  noInclusion: either("Inclusion not established", "Inclusão não comprovada"),
  noWitnesses: either("Witnesses not checked", "Testemunhas não verificadas"),
};

/** An entry is `Found` only once this browser has verified its signature and its inclusion. */
export function Marks({ found, checkpoint }: { found: Found; checkpoint: Checkpoint }) {
  const { name, role, index } = found.signer;
  return (
    <section class="marks" aria-label={t.label}>
      <Notice tone="good" title={t.signed}>
        <p class="sentence">
          {t.signedBy(ROLES[role], <Text max={80}>{name}</Text>, <a href={entryLink(index)}>{index}</a>)}
        </p>
      </Notice>
      <Notice tone="good" title={t.included}>
        {t.inTree(checkpoint.size)}
      </Notice>
      {useSession().trust.quorum === "none" ? (
        <Notice tone="plain" title={t.unwitnessed}>
          {t.noQuorum}
        </Notice>
      ) : (
        <Witnessed found={found} />
      )}
    </section>
  );
}

function Witnessed({ found }: { found: Found }) {
  const proved = useRef<Checkpoint>(null);
  const { value, error, retry } = useChecked(
    async (client) => {
      const cosigned = proved.current ? undefined : await client.cosignedHead();
      if (cosigned?.status === "witnessed" && cosigned.size > found.index) {
        const { checkpoint } = await client.inclusion(found.receipt, { wait: "witnessed" });
        if (checkpoint.status === "witnessed") proved.current = checkpoint;
      }
      return proved.current;
    },
    [found],
    2000,
  );
  if (error !== undefined) return <Failure error={error} retry={retry} />;
  if (value === undefined) return <Notice tone="plain" title={t.waiting} />;
  return value ? (
    <Notice tone="good" title={t.witnessed}>
      <p>
        {t.cosignedBy} <Text max={400}>{value.witnesses.map(({ name }) => name).join(", ")}</Text>.
      </p>
    </Notice>
  ) : (
    <Notice tone="warn" title={t.notYet}>
      {t.short}
    </Notice>
  );
}

const OF_SIGNATURE = /_signature$|_key$|^wrong_(role|agent|approver)$|^outside_window$|_companion$/;

/** Checking stops at the first failure, so the other marks say nothing. */
export function FailedMarks({ code }: { code: ErrorCode }) {
  const mark = (hasFailed: boolean, failed: string, unchecked: string) => (
    <Notice tone={hasFailed ? "bad" : "plain"} title={hasFailed ? failed : unchecked} />
  );
  return (
    <section class="marks" aria-label={t.label}>
      {mark(OF_SIGNATURE.test(code), t.badSignature, t.noSignature)}
      {mark(code === "bad_proof", t.badInclusion, t.noInclusion)}
      <Notice tone="plain" title={t.noWitnesses} />
    </section>
  );
}
