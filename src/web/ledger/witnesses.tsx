import { formatVerifierKey } from "../../checkpoint/note.js";
import { WitnessesReply } from "../../client/api.js";
import type { Checkpoint } from "../../verify.js";
import { type Loaded, useLoad } from "../hooks.js";
import type { Tone } from "../icons.js";
import { counted, either } from "../language.js";
import { Awaited, Badge, Card, Empty } from "../parts.js";
import { Distance, Text } from "../text.js";
import { REFRESH_MS, useSession } from "./session.js";

const t = {
  title: either("Witnesses", "Testemunhas"),
  none: either("This log has no witness", "Este log não tem testemunhas"),
  why: either(
    "Without one, nothing shows that other readers are given the same history as you.",
    "Sem uma, nada mostra que os outros leitores recebem o mesmo histórico que você.",
  ),
  cosigned: (size: number) =>
    either(
      `Cosigned ${counted(size, "entry", "entries")}`,
      `Assinou ${counted(size, "entrada", "entradas")}`,
    ),
  absent: either("Has not cosigned the published tree head", "Não assinou o checkpoint publicado"),
  unlisted: either("Not in your trust file", "Não consta do seu arquivo de confiança"),
  how: either(
    "Cosignatures are checked in this browser. Each state is the ledger's own report.",
    "As assinaturas são verificadas neste navegador. Cada situação é informada pelo próprio servidor.",
  ),
};

const STATES = {
  ok: ["good", either("Answering", "Ativa")],
  slow: ["warn", either("Slow", "Lenta")],
  failing: ["bad", either("Failing", "Com falha")],
  alarm: ["bad", either("Disputes this log", "Contesta este log")],
  unknown: ["plain", either("Not heard yet", "Sem resposta ainda")],
  unasked: ["warn", either("Not asked by the ledger", "Não consultada pelo servidor")],
} satisfies Record<string, [Tone, string]>;

export function Witnesses({ cosigned }: { cosigned: Loaded<Checkpoint | null> }) {
  const session = useSession();
  const { value: reported } = useLoad(
    async () =>
      session.hasToken ? (await session.ledgersWord(WitnessesReply, "v1/witnesses")).items : undefined,
    [session],
    REFRESH_MS,
  );
  // A witness is its key. Names mean something only within one trust file.
  const trusted = session.trust.witnesses.map(({ name, key }) => ({ name, key: formatVerifierKey(key) }));
  const others = reported?.filter(({ key }) => !trusted.some((each) => each.key === key)) ?? [];

  function stateOf(key: string) {
    if (!reported) return null;
    const [tone, label] = STATES[reported.find((each) => each.key === key)?.state ?? "unasked"];
    return <Badge tone={tone}>{label}</Badge>;
  }
  function cosignatureOf(name: string, checkpoint: Checkpoint | null) {
    const time = checkpoint?.witnesses.find((each) => each.name === name)?.time;
    if (!checkpoint || time === undefined) return t.absent;
    return (
      <>
        {t.cosigned(checkpoint.size)}
        {time > 0 && [", ", <Distance key={0} to={time * 1000} />]}
      </>
    );
  }

  return (
    <Card title={t.title}>
      {trusted.length + others.length === 0 ? (
        <Empty title={t.none}>{t.why}</Empty>
      ) : (
        <Awaited of={cosigned}>
          {(checkpoint) => (
            <>
              <ul class="list">
                {[...trusted, ...others].map(({ name, key }, i) => (
                  <li key={key} class="heading">
                    <div>
                      <b>
                        <Text max={80}>{name}</Text>
                      </b>
                      <p class="small">{i < trusted.length ? cosignatureOf(name, checkpoint) : t.unlisted}</p>
                    </div>
                    {stateOf(key)}
                  </li>
                ))}
              </ul>
              <p class="small">{t.how}</p>
            </>
          )}
        </Awaited>
      )}
    </Card>
  );
}
