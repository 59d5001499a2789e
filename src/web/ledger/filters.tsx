import { DECISIONS } from "../../client/api.js";
import { formatTime, parseTime } from "../../receipt/time.js";
import { either } from "../language.js";
import { FILTERS, TIMES } from "./query.js";
import { linkTo } from "./routes.js";

type Name = (typeof FILTERS)[number];

const LABELS: Record<Name, string> = {
  agent: either("Agent", "Agente"),
  tool: either("Tool", "Ferramenta"),
  decision: either("Decision", "Decisão"),
  conversation: either("Conversation", "Conversa"),
  since: either("From", "De"),
  until: either("Before", "Antes de"),
  signer: either("Signer", "Signatário"),
  approver: either("Approver", "Aprovador"),
  policy: either("Policy", "Política"),
  type: either("Kind of entry", "Tipo de entrada"),
  logged_since: either("Logged from", "Registrada desde"),
  logged_until: either("Logged before", "Registrada antes de"),
  approval: either("Hash of an approval", "Hash de uma aprovação"),
  cites: either("Hash of the decision cited", "Hash da decisão citada"),
  action: either("Fingerprint of an action", "Impressão digital de uma ação"),
  order: either("Order", "Ordem"),
};
const NAMES = Object.keys(LABELS) as Name[];
const [COMMON, RARE] = [NAMES.slice(0, 6), NAMES.slice(6)];

const t = {
  more: either("More filters", "Mais filtros"),
  search: either("Search", "Buscar"),
  clear: either("Clear", "Limpar"),
  newest: either("Newest first", "Mais recentes primeiro"),
  oldest: either("Oldest first", "Mais antigas primeiro"),
  exact: either(
    "Values must match exactly. Times are in",
    "Os valores precisam ser exatos. Os horários estão em",
  ),
};

/** `onRepeat` is for a search that leaves the address as it is. */
export function Filters({ params, onRepeat }: { params: URLSearchParams; onRepeat: () => void }) {
  function submit(form: HTMLFormElement): void {
    const values = NAMES.map((name): [string, string | undefined] => {
      const input = form.elements.namedItem(name) as HTMLInputElement;
      // A field cannot hold every value of a link, such as one with a line break.
      if (name !== "order" && input.dataset.edited === undefined)
        return [name, params.get(name) ?? undefined];
      if (input.value === "") return [name, undefined];
      return [name, isTime(name) ? formatTime(new Date(input.value).getTime()) : input.value];
    });
    const before = location.hash;
    location.hash = linkTo("search", Object.fromEntries(values));
    if (location.hash === before) onRepeat();
  }
  const fields = (names: Name[]) => (
    <div class="filters">
      {names.map((name) => (
        <label key={name}>
          <span>{LABELS[name]}</span>
          <Field name={name} value={params.get(name) ?? ""} />
        </label>
      ))}
    </div>
  );

  return (
    <form
      class="card"
      role="search"
      onInput={({ target }) => ((target as HTMLElement).dataset.edited = "")}
      onSubmit={(event) => (event.preventDefault(), submit(event.currentTarget))}
    >
      {fields(COMMON)}
      <details open={RARE.some((name) => params.has(name))}>
        <summary>{t.more}</summary>
        {fields(RARE)}
      </details>
      <datalist id="decisions">
        {DECISIONS.map((decision) => (
          <option key={decision} value={decision} />
        ))}
      </datalist>
      <div class="actions">
        <button class="primary">{t.search}</button>
        {params.size > 0 && (
          <a class="button" href={linkTo("search")}>
            {t.clear}
          </a>
        )}
        <p class="small">
          {t.exact} {new Intl.DateTimeFormat().resolvedOptions().timeZone}.
        </p>
      </div>
    </form>
  );
}

function isTime(name: string): boolean {
  return TIMES.some((each) => each === name);
}

function Field({ name, value }: { name: Name; value: string }) {
  if (name === "order") {
    return (
      <select name={name}>
        <option value="">{t.newest}</option>
        <option value="oldest" selected={value === "oldest"}>
          {t.oldest}
        </option>
      </select>
    );
  }
  if (isTime(name))
    return <input name={name} type="datetime-local" max="9999-12-31T00:00" defaultValue={wallClock(value)} />;
  const list = name === "decision" ? "decisions" : undefined;
  return (
    <input
      name={name}
      type="text"
      defaultValue={value}
      list={list}
      autocapitalize="none"
      spellcheck={false}
    />
  );
}

/** An instant as a field shows it: in the reader's zone, to the minute. */
function wallClock(text: string): string {
  const time = parseTime(text);
  if (time === undefined) return "";
  return new Date(time - new Date(time).getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}
