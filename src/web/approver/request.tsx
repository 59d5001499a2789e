import { useMemo, useRef, useState } from "preact/hooks";
import type { Shown, ShownRequest } from "../../client/approver.js";
import type { RequestStatus } from "../../client/gateway-api.js";
import { present, printable, printableJson } from "../../errors.js";
import { parseTime } from "../../receipt/time.js";
import { OWN_URL } from "../address.js";
import { submitted, useAction } from "../hooks.js";
import type { Tone } from "../icons.js";
import { either } from "../language.js";
import { Copyable, Notice, Row } from "../parts.js";
import { Distance, JsonText, Text, Time } from "../text.js";
import { common } from "../words.js";
import { KeyFailure } from "./enrolment.js";

/** Nobody reads more than this on a page, and what cannot be read here is not approved here. */
const MAX_SHOWN = 100_000;

const t = {
  wants: either("wants to call", "solicita executar"),
  arguments: either("With exactly these arguments", "Com exatamente estes argumentos"),
  hidden: either(
    "This request holds invisible or direction-changing characters",
    "Este pedido contém caracteres invisíveis ou que mudam a direção do texto",
  ),
  hiddenWhy: either(
    "They are marked as codes. Elsewhere, the text may look like something that it is not.",
    "Eles estão marcados como códigos. Em outro lugar, o texto pode parecer algo que não é.",
  ),
  tooLong: either(
    "The arguments are too long to show here",
    "Os argumentos são longos demais para mostrar aqui",
  ),
  tooLongWhy: either(
    "You can reject the request, or read it with a key file and this command.",
    "Você pode rejeitar o pedido, ou lê-lo com um arquivo de chave e este comando.",
  ),
  cwd: either("In the folder", "Na pasta"),
  subject: either("On behalf of", "Em nome de"),
  conversation: either("Conversation", "Conversa"),
  rule: either("Rule", "Regra"),
  noRule: either("No rule allows it", "Nenhuma regra o permite"),
  expires: either("Expires", "Expira"),
  log: either("Log", "Log"),
  policy: either("Policy", "Política"),
  approve: either("Approve", "Aprovar"),
  reject: either("Reject…", "Rejeitar…"),
  reason: either("The reason, which the agent is told", "Motivo (será informado ao agente)"),
  confirm: either("Reject", "Rejeitar"),
};

const ENDINGS: Record<Exclude<RequestStatus["status"], "pending">, [Tone, string]> = {
  approved: ["good", either("Approved to run once", "Aprovado para uma única execução")],
  used: ["good", either("Approved and used", "Aprovado e usado")],
  rejected: ["bad", either("Rejected", "Rejeitado")],
  expired: ["plain", either("Expired", "Expirado")],
  void: ["plain", either("No longer valid", "Não é mais válido")],
};

interface RequestProps {
  request: ShownRequest;
  onApprove: (shown: ShownRequest) => Promise<void>;
  onReject: (reason: string) => Promise<void>;
}

/** One member of what is signed, as JSON. A string is shown without its quotation marks. */
function Signed({ name, of }: { name: keyof Shown; of: Shown }) {
  const json = useMemo(() => printableJson(of[name]), [of, name]);
  return (
    <span class="signed" data-signed={name} translate={false}>
      <JsonText bare={name !== "arguments"}>{json}</JsonText>
    </span>
  );
}

/** The text that an approval is computed from, read back from the screen. */
function textOn(card: Element): string {
  const members = Array.from(
    card.querySelectorAll<HTMLElement>("[data-signed]"),
    ({ dataset, textContent }) =>
      dataset.signed === "arguments" ? `"arguments":${textContent}` : `"${dataset.signed}":"${textContent}"`,
  );
  return `{${members.join()}}`;
}

/** Prices hold no-break spaces, and emoji hold joiners. A warning for those would soon go unread. */
const ORDINARY = /[\u00a0\u202f]|(?<=\p{Extended_Pictographic}\p{Emoji_Modifier}?)\ufe0f?\u200d?/gu;

function hidesSomething(shown: Shown): boolean {
  return printable(JSON.stringify(shown).replace(ORDINARY, "")).replaceAll("\\\\", "").includes("\\u");
}

export function Request({ request, onApprove, onReject }: RequestProps) {
  const { id, text, rule, reason, status, approver } = request;
  const shown = useMemo(() => JSON.parse(text) as Shown, [text]);
  const hasHidden = useMemo(() => hidesSomething(shown), [shown]);
  const card = useRef<HTMLElement>(null);
  const fits = text.length <= MAX_SHOWN;
  const expires = parseTime(request.expires);
  const signed = (name: keyof Shown) => <Signed name={name} of={shown} />;
  const row = (name: "cwd" | "conversation") =>
    shown[name] !== undefined && <Row label={t[name]}>{signed(name)}</Row>;

  return (
    <article
      ref={card}
      class={status === "pending" ? "card request" : "card request over"}
      aria-labelledby={`title-${id}`}
    >
      <h2 id={`title-${id}`} class="sentence">
        <b>{signed("agent")}</b> {t.wants} <b>{signed("tool")}</b>
      </h2>
      {hasHidden && (
        <Notice tone="warn" title={t.hidden}>
          {t.hiddenWhy}
        </Notice>
      )}
      {fits ? (
        <figure>
          <figcaption class="small">{t.arguments}</figcaption>
          <pre>{signed("arguments")}</pre>
        </figure>
      ) : (
        <Notice tone="warn" title={t.tooLong}>
          {t.tooLongWhy}
          <Copyable>{`counterfoil approve --key FILE --url ${OWN_URL}#${id}`}</Copyable>
        </Notice>
      )}
      <dl class="rows">
        {row("cwd")}
        {shown.subject !== undefined && (
          <Row label={t.subject}>
            <Text>{shown.subject}</Text>
          </Row>
        )}
        <Row label={t.rule}>
          {rule === null ? t.noRule : <Text max={1000}>{rule}</Text>}
          <p class="small">
            <Text max={1000}>{reason}</Text>
          </p>
        </Row>
        <Row label={t.expires}>
          {expires !== undefined && <Distance to={expires} />}
          <p class="small">
            <Time at={expires} />
          </p>
        </Row>
        {row("conversation")}
      </dl>
      <div class="answer" aria-live="polite" tabIndex={-1} onClickCapture={keepFocus}>
        {status === "pending" ? (
          <Answer
            onApprove={
              fits
                ? () => onApprove({ ...request, text: textOn(present(card.current ?? undefined)) })
                : undefined
            }
            onReject={onReject}
          />
        ) : (
          <Notice
            tone={ENDINGS[status][0]}
            title={
              <>
                {ENDINGS[status][1]}
                {approver !== undefined &&
                  ENDINGS[status][0] !== "plain" && [" · ", <Text key={0}>{approver}</Text>]}
              </>
            }
          />
        )}
      </div>
      <p class="small sentence">
        {t.log} {signed("log")} · {t.policy} {signed("policy")}
      </p>
    </article>
  );
}

function Answer({
  onApprove,
  onReject,
}: {
  onApprove: (() => Promise<void>) | undefined;
  onReject: RequestProps["onReject"];
}) {
  const [reason, setReason] = useState<string>();
  const { run, isBusy, error } = useAction();
  return (
    <div class="stack">
      {reason === undefined ? (
        <div class="choices">
          <button aria-disabled={isBusy} onClick={() => isBusy || setReason("")}>
            {t.reject}
          </button>
          {onApprove && (
            <button class="primary" aria-disabled={isBusy} onClick={() => run(onApprove)}>
              {t.approve}
            </button>
          )}
        </div>
      ) : (
        <form
          class="stack"
          onKeyDown={({ key }) => key === "Escape" && setReason(undefined)}
          onSubmit={submitted(() => run(() => onReject(reason)))}
        >
          <label>
            <span>{t.reason}</span>
            <input
              ref={focus}
              required
              pattern=".*\S.*"
              maxLength={4096}
              value={reason}
              onInput={({ currentTarget }) => setReason(currentTarget.value)}
            />
          </label>
          {/* In this order, a second tap on "Cancel" cannot land on "Approve". */}
          <div class="choices">
            <button type="button" onClick={() => setReason(undefined)}>
              {common.cancel}
            </button>
            <button class="primary bad" aria-disabled={isBusy}>
              {t.confirm}
            </button>
          </div>
        </form>
      )}
      <KeyFailure error={error} />
    </div>
  );
}

/** The button that was pressed is about to go, and the keyboard must keep its place. */
function keepFocus({ currentTarget, target }: Event): void {
  if (target instanceof HTMLButtonElement) (currentTarget as HTMLElement).focus({ preventScroll: true });
}

function focus(input: HTMLElement | null): void {
  input?.focus();
}
