import { useEffect, useState } from "preact/hooks";
import type { CounterfoilError } from "../../verify.js";
import { download } from "../files.js";
import { Icon } from "../icons.js";
import { either } from "../language.js";
import { Detail, headlineOf } from "../parts.js";
import { Time } from "../text.js";
import { memory } from "./memory.js";

const t = {
  title: either("Do not rely on this ledger", "Não confie neste log"),
  advice: either(
    "A check made in this browser failed. Tell whoever answers for the log, and have it audited with",
    "Uma verificação feita neste navegador falhou. Avise o responsável pelo log e peça uma auditoria com",
  ),
  seen: either("Seen", "Visto em"),
  save: either("Save the evidence", "Salvar a evidência"),
  dismiss: either("Dismiss", "Descartar o alerta"),
  sure: either(
    "Dismiss this warning? It will return only if a check fails again.",
    "Descartar este alerta? Ele só voltará se uma verificação falhar de novo.",
  ),
};

interface Raised {
  code: string;
  message: string;
  time: number;
  /** The text of a conflict file. */
  conflict?: string | undefined;
}

function stored(): Raised | undefined {
  const text = memory.alarm.get();
  return text === undefined ? undefined : (JSON.parse(text) as Raised);
}

/** It outlasts the visit, so a server cannot end it by behaving again. The first stands, unless a later one has evidence. */
export function useAlarm() {
  const [alarm, setAlarm] = useState(stored);
  useEffect(() => memory.alarm.watch(() => setAlarm(stored())), []);
  function raise({ code, message, conflict }: CounterfoilError): void {
    const earlier = stored();
    const raised =
      earlier && (earlier.conflict ?? !conflict) ? earlier : { code, message, conflict, time: Date.now() };
    setAlarm(raised);
    memory.alarm.set(JSON.stringify(raised));
  }
  function dismiss(): void {
    memory.alarm.set(undefined);
    setAlarm(undefined);
  }
  return { alarm, raise, dismiss };
}

export function Alarm({
  alarm: { code, message, time, conflict },
  onDismiss,
}: {
  alarm: Raised;
  onDismiss: () => void;
}) {
  return (
    <section class="alarm" role="alert">
      <Icon name="bad" />
      <div>
        <h2>{t.title}</h2>
        <p>
          <strong>{headlineOf(code)}.</strong> {t.advice} <code>counterfoil audit</code>.
        </p>
        <Detail code={code} message={message} />
        <p class="detail">
          {t.seen} <Time at={time} />
        </p>
        <div class="actions">
          {conflict !== undefined && (
            <button onClick={() => download("conflict.json", [conflict])}>{t.save}</button>
          )}
          <button onClick={() => confirm(t.sure) && onDismiss()}>{t.dismiss}</button>
        </div>
      </div>
    </section>
  );
}
