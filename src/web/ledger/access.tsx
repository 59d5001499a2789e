import { useState } from "preact/hooks";
import { unverifiedHead } from "../../checkpoint/checkpoint.js";
import { formatTrust } from "../../checkpoint/trust.js";
import { Transport } from "../../client/transport.js";
import { present, within } from "../../errors.js";
import { parseTrust } from "../../verify.js";
import { download, FileDrop, readSmall } from "../files.js";
import { isOutage, submitted, useAction } from "../hooks.js";
import { counted, either } from "../language.js";
import { Badge, Card, Failure } from "../parts.js";
import { Text } from "../text.js";
import { memory, setToken, tokenInUse } from "./memory.js";
import { CONNECTION } from "./session.js";

const t = {
  title: either("Access and trust", "Acesso e confiança"),
  token: either("Reader token", "Token de leitura"),
  tokenWhy: either(
    "Receipts are private. To read them, paste the token that the log's admin gave you.",
    "Os recibos são privados. Para lê-los, cole o token que o administrador do log lhe deu.",
  ),
  tokenHow: either("The admin makes one with", "O administrador cria um com"),
  tokenOwn: either("The operator's own is in", "O do operador está em"),
  misfit: either("Does not match this log", "Não corresponde a este log"),
  keep: either(
    "Keep it on this device, for other tabs too",
    "Guardar neste dispositivo, também para outras abas",
  ),
  use: either("Use this token", "Usar este token"),
  inUse: either("In use", "Em uso"),
  kept: either("It is kept on this device.", "Está guardado neste dispositivo."),
  inTab: either("It is kept until this tab is closed.", "Fica guardado até esta aba ser fechada."),
  forgetToken: either("Forget the token", "Esquecer o token"),
  trust: either("Trust file", "Arquivo de confiança"),
  trustWhy: either(
    "It names the log's key and its witnesses. Get it by a route that the server's operator cannot alter; it is usually called trust.policy.",
    "Ele indica a chave do log e as suas testemunhas. Obtenha-o por um caminho que o operador do servidor não possa alterar; em geral se chama trust.policy.",
  ),
  choose: either("Choose a trust file", "Escolha um arquivo de confiança"),
  pinned: either("Pinned", "Fixado"),
  unpinned: either("Not pinned", "Não fixado"),
  unpin: either("Unpin", "Desafixar"),
  served: either(
    "This page itself comes from the server, which could alter it. For evidence that matters, download a bundle and check it with the offline verifier, from",
    "Esta própria página vem do servidor, que poderia alterá-la. Para evidências importantes, baixe um pacote e verifique-o no verificador off-line, gerado por",
  ),
  memory: either("What this browser remembers", "O que este navegador lembra"),
  nothing: either("No tree head yet.", "Nenhum checkpoint ainda."),
  remembers: (size: number) =>
    either(
      `Each visit must extend the tree of ${counted(size, "entry", "entries")} that it last saw of`,
      `Cada visita precisa estender a última árvore vista, de ${counted(size, "entrada", "entradas")}, do log`,
    ),
  save: either("Save that checkpoint", "Salvar esse checkpoint"),
  forget: either("Forget it", "Apagar o checkpoint"),
  sure: either(
    "Forget it only if you know that this address now has another log. A rollback up to now could no longer be noticed here.",
    "Só o apague se você sabe que este endereço agora tem outro log. Uma reversão feita até agora não poderia mais ser notada aqui.",
  ),
};

interface Changing {
  onChange: () => void;
}

function forget(slot: typeof memory.trust, onChange: () => void): void {
  slot.set(undefined);
  onChange();
}

export function Access({ onChange, failure }: Changing & { failure: unknown }) {
  return (
    <>
      <h1>{t.title}</h1>
      {failure !== undefined && <Failure error={failure} />}
      <div class="columns">
        <TrustCard onChange={onChange} fits={failure === undefined || isOutage(failure)} />
        <div class="stack">
          <TokenCard onChange={onChange} />
          <MemoryCard onChange={onChange} />
        </div>
      </div>
    </>
  );
}

export function TokenCard({ onChange }: Changing) {
  const [[token, setTyped], [keep, setKeep]] = [useState(""), useState(false)];
  const { run, error, isBusy } = useAction();
  function store(value: string | undefined): void {
    setToken(value, { keep });
    setTyped("");
    document.querySelector("main")?.focus({ preventScroll: true });
    onChange();
  }
  async function use(): Promise<void> {
    await new Transport({ ...CONNECTION, token: token.trim() }).bytes({
      path: "v1/witnesses",
      withToken: true,
    });
    store(token.trim());
  }

  if (tokenInUse() !== undefined) {
    return (
      <Card title={t.token} aside={<Badge tone="good">{t.inUse}</Badge>}>
        <p>{memory.keptToken.get() === undefined ? t.inTab : t.kept}</p>
        <div class="actions">
          <button onClick={() => store(undefined)}>{t.forgetToken}</button>
        </div>
      </Card>
    );
  }
  return (
    <Card title={t.token}>
      <p>{t.tokenWhy}</p>
      <form class="stack token" onSubmit={submitted(() => run(use))}>
        <input
          type="password"
          aria-label={t.token}
          placeholder="cfr_…"
          autocomplete="off"
          required
          value={token}
          onInput={({ currentTarget }) => setTyped(currentTarget.value)}
        />
        <label class="check">
          <input type="checkbox" checked={keep} onChange={() => setKeep(!keep)} />
          {t.keep}
        </label>
        <div class="actions">
          <button class="primary" aria-disabled={isBusy}>
            {t.use}
          </button>
        </div>
      </form>
      {error !== undefined && <Failure error={error} />}
      <p class="small">
        {t.tokenHow} <code>counterfoil reader add NAME</code>. {t.tokenOwn}{" "}
        <code>ledger/secrets/reader.token</code>.
      </p>
    </Card>
  );
}

function TrustCard({ onChange, fits }: Changing & { fits: boolean }) {
  const pinned = memory.trust.get();
  const { run, error } = useAction();
  async function pin(file: File): Promise<void> {
    const text = await readSmall(file);
    memory.trust.set(formatTrust(within(file.name, () => parseTrust(text))));
    onChange();
  }
  return (
    <Card
      title={t.trust}
      aside={
        pinned ? (
          <Badge tone={fits ? "good" : "bad"}>{fits ? t.pinned : t.misfit}</Badge>
        ) : (
          <Badge tone="warn">{t.unpinned}</Badge>
        )
      }
    >
      <p>{t.trustWhy}</p>
      <FileDrop label={t.choose} onFiles={([file]) => run(() => pin(present(file)))} />
      {error !== undefined && <Failure error={error} />}
      {pinned && (
        <>
          <Lines>{pinned}</Lines>
          <div class="actions">
            <button onClick={() => forget(memory.trust, onChange)}>{t.unpin}</button>
          </div>
        </>
      )}
      <p class="small">
        {t.served} <code>counterfoil verify --page FILE</code>.
      </p>
    </Card>
  );
}

function MemoryCard({ onChange }: Changing) {
  const note = memory.checkpoint.get();
  if (note === undefined) return <Card title={t.memory}>{t.nothing}</Card>;
  const { size, origin } = unverifiedHead(note);
  return (
    <Card title={t.memory}>
      <p>
        {t.remembers(size)} <Text>{origin}</Text>.
      </p>
      <div class="actions">
        <button onClick={() => download("checkpoint.txt", [note])}>{t.save}</button>
        <button onClick={() => confirm(t.sure) && forget(memory.checkpoint, onChange)}>{t.forget}</button>
      </div>
    </Card>
  );
}

export function Lines({ children: text }: { children: string }) {
  return (
    <pre class="well">
      {text
        .trimEnd()
        .split("\n")
        .map((line) => [<Text key={line}>{line}</Text>, "\n"])}
    </pre>
  );
}
