import { useState } from "preact/hooks";
import { FileDrop } from "../files.js";
import { useLoad, useTitle } from "../hooks.js";
import { either } from "../language.js";
import { Card, Empty, Failure, Header, Loading, start } from "../parts.js";
import { Text } from "../text.js";
import { common } from "../words.js";
import { check, type Given } from "./check.js";
import { Result } from "./result.js";

const t = {
  name: either("Offline verifier", "Verificador off-line"),
  title: either("Check evidence", "Verifique uma evidência"),
  about: either(
    "This page is one file. It makes no request, and what you give it stays on this device.",
    "Esta página é um único arquivo. Ela não faz nenhuma requisição, e o que você lhe der fica neste dispositivo.",
  ),
  evidence: either("1. The evidence", "1. A evidência"),
  evidenceWhy: either(
    "A bundle, a file of receipts, a C2SP proof or a conflict file.",
    "Um pacote, um arquivo de recibos, uma prova C2SP ou um arquivo de conflito.",
  ),
  chooseEvidence: either("Choose the evidence", "Escolha a evidência"),
  apart: either("For disclosed fields that came apart", "Para campos revelados que vieram à parte"),
  trust: either("2. What you trust", "2. Em que você confia"),
  trustWhy: either(
    "Get the log's trust file by another route than the evidence.",
    "Obtenha o arquivo de confiança por outro caminho que não o da evidência.",
  ),
  chooseTrust: either("Choose a trust file", "Escolha um arquivo de confiança"),
  keys: either("For loose receipts: the gateway's key", "Para recibos avulsos: a chave do gateway"),
  chooseKey: either("Choose a key file", "Escolha um arquivo de chave"),
  pasteKey: either("Or paste the public key", "Ou cole a chave pública"),
  needsEvidence: either("The verdict appears here", "O veredito aparece aqui"),
  needsTrust: either("Now add what you trust", "Agora informe em que você confia"),
  needsTrustWhy: either(
    "A key inside the evidence proves nothing.",
    "Uma chave dentro da evidência não prova nada.",
  ),
  checking: either("Checking…", "Verificando…"),
  clear: either("Start again", "Recomeçar"),
};

const NOTHING: Given = { evidence: [], trust: undefined, keyFiles: [], keyText: "", disclosures: [] };

function App() {
  useTitle(t.name);
  const [given, setGiven] = useState(NOTHING);
  const change = (part: Partial<Given>) => setGiven((before) => ({ ...before, ...part }));
  const hasKeys = given.keyFiles.length > 0 || given.keyText.trim() !== "";

  /** People drop both files at once. A trust file that is already chosen is never replaced this way. */
  function takeEvidence(files: File[]): void {
    const trust = given.trust ? undefined : files.find(({ name }) => name.endsWith(".policy"));
    const evidence = files.filter((file) => file !== trust);
    change({ ...(evidence.length > 0 && { evidence }), ...(trust && { trust }) });
  }

  return (
    <>
      <Header name={t.name} />
      <main tabIndex={-1}>
        <div class="heading">
          <div>
            <h1>{t.title}</h1>
            <p class="quiet">{t.about}</p>
          </div>
          {given !== NOTHING && <button onClick={() => setGiven(NOTHING)}>{t.clear}</button>}
        </div>
        <div class="inputs">
          <Card title={t.evidence}>
            <p class="small">{t.evidenceWhy}</p>
            <FileDrop label={t.chooseEvidence} multiple onFiles={takeEvidence}>
              <Names files={given.evidence} />
            </FileDrop>
            <details>
              <summary>{t.apart}</summary>
              <FileDrop
                label={common.chooseDisclosures}
                multiple
                onFiles={(disclosures) => change({ disclosures })}
              >
                <Names files={given.disclosures} />
              </FileDrop>
            </details>
          </Card>
          <Card title={t.trust}>
            <p class="small">{t.trustWhy}</p>
            <FileDrop label={t.chooseTrust} onFiles={([trust]) => change({ trust })}>
              <Names files={given.trust ? [given.trust] : []} />
            </FileDrop>
            <details>
              <summary>{t.keys}</summary>
              <div class="stack">
                <FileDrop label={t.chooseKey} multiple onFiles={(keyFiles) => change({ keyFiles })}>
                  <Names files={given.keyFiles} />
                </FileDrop>
                <label>
                  <span>{t.pasteKey}</span>
                  <input
                    spellcheck={false}
                    value={given.keyText}
                    onInput={({ currentTarget }) => change({ keyText: currentTarget.value })}
                  />
                </label>
              </div>
            </details>
          </Card>
        </div>
        {given.evidence.length === 0 ? (
          <Empty title={t.needsEvidence} />
        ) : given.trust || hasKeys ? (
          <Results given={given} />
        ) : (
          <Empty title={t.needsTrust}>{t.needsTrustWhy}</Empty>
        )}
      </main>
    </>
  );
}

function Names({ files }: { files: readonly File[] }) {
  return (
    <>
      {files.map(({ name }, i) => (
        <b key={i} class="chosen">
          <Text>{name}</Text>
        </b>
      ))}
    </>
  );
}

function Results({ given }: { given: Given }) {
  const [share, setShare] = useState(0);
  const { value, error } = useLoad((signal) => (setShare(0), check(given, signal, setShare)), [given]);
  if (error !== undefined) return <Failure error={error} />;
  if (value)
    return (
      <>
        {value.map((checked, i) => (
          <Result key={i} {...checked} />
        ))}
      </>
    );
  return (
    <div>
      <Loading>{t.checking}</Loading>
      <progress value={share} aria-label={t.checking} />
    </div>
  );
}

start(<App />);
