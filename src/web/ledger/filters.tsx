import type { ComponentChildren } from "preact";
import { printable } from "../../errors.js";
import { formatTime, parseQueryTime } from "../../receipt/time.js";
import { VALUES } from "../field-words.js";
import { submitted } from "../hooks.js";
import { either } from "../language.js";
import { FILTERS, TIMES } from "./query.js";
import { linkTo } from "./routes.js";

type Name = (typeof FILTERS)[number];

const LABELS: Record<Name, string> = {
  agent: either("Agent", "Agente"),
  tool: either("Tool", "Ferramenta"),
  decision: either("Decision", "Decisão"),
  type: either("Kind of entry", "Tipo de entrada"),
  since: either("From", "De"),
  until: either("To", "Até"),
  conversation: either("Conversation", "Conversa"),
  signer: either("Signer", "Signatário"),
  approver: either("Approver", "Aprovador"),
  policy: either("Policy", "Política"),
  logged_since: either("Logged from", "Registrada desde"),
  logged_until: either("Logged up to", "Registrada até"),
  approval: either("Hash of an approval", "Hash de uma aprovação"),
  cites: either("Hash of the decision cited", "Hash da decisão citada"),
  action: either("Fingerprint of an action", "Hash de uma ação"),
  order: either("Order", "Ordem"),
};
const NAMES = Object.keys(LABELS) as Name[];
const [COMMON, RARE] = [NAMES.slice(0, 6), NAMES.slice(6)];

const ANY = { "": either("Any", "Qualquer") };
const CHOICES: Partial<Record<Name, Record<string, string>>> = {
  decision: { ...ANY, ...VALUES.decision },
  type: { ...ANY, ...VALUES.type },
  order: {
    "": either("Newest first", "Mais recentes primeiro"),
    oldest: either("Oldest first", "Mais antigas primeiro"),
  },
};

const t = {
  more: either("More filters", "Mais filtros"),
  search: either("Search", "Buscar"),
  clear: either("Clear", "Limpar"),
  clock: either("Time of day, if not the whole day", "Horário, se não for o dia inteiro"),
  exact: either(
    "Values must match exactly. Times are in",
    "Os valores precisam ser exatos. Os horários estão em",
  ),
};

/** `onRepeat` is for a search that leaves the address as it is. */
export function Filters({ params, onRepeat }: { params: URLSearchParams; onRepeat: () => void }) {
  function submit(form: HTMLFormElement): void {
    const inputOf = (name: string) => form.elements.namedItem(name) as HTMLInputElement | null;
    const values = NAMES.map((name): [string, string | undefined] => {
      const [input, clock] = [inputOf(name), inputOf(`${name}-clock`)];
      // A field cannot hold every value of a link, such as a line break or a fraction of a minute.
      if ((input?.dataset.edited ?? clock?.dataset.edited) === undefined)
        return [name, params.get(name) ?? undefined];
      if (!input?.value) return [name, undefined];
      return [name, clock ? instantOf(name, input.value, clock.value) : input.value];
    });
    const before = location.hash;
    location.hash = linkTo("search", Object.fromEntries(values));
    if (location.hash === before) onRepeat();
  }
  const fields = (names: Name[]) => (
    <div class="filters">
      {names.map((name) => (
        <Field
          key={name}
          name={name}
          value={name === "order" && params.get(name) === "newest" ? "" : (params.get(name) ?? "")}
        />
      ))}
    </div>
  );

  return (
    <form
      class="card"
      role="search"
      onInput={({ target }) => ((target as HTMLElement).dataset.edited = "")}
      onSubmit={submitted(submit)}
    >
      {fields(COMMON)}
      <details open={RARE.some((name) => params.has(name))}>
        <summary>{t.more}</summary>
        {fields(RARE)}
      </details>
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

function Field({ name, value }: { name: Name; value: string }) {
  const labelled = (control: ComponentChildren) => (
    <label>
      <span>{LABELS[name]}</span>
      {control}
    </label>
  );
  const choices = CHOICES[name];
  if (choices) {
    // Other tools' receipts have other values, which come by link.
    const all = Object.hasOwn(choices, value) ? choices : { ...choices, [value]: printable(value) };
    return labelled(
      <select name={name}>
        {Object.entries(all).map(([each, label]) => (
          <option key={each} value={each} selected={each === value}>
            {label}
          </option>
        ))}
      </select>,
    );
  }
  if (TIMES.some((each) => each === name)) {
    const [day, clock] = wallClock(name, value);
    return (
      <div class="instant" role="group" aria-label={LABELS[name]}>
        {labelled(<input name={name} type="date" max="9999-12-30" defaultValue={day} />)}
        <input name={`${name}-clock`} type="time" aria-label={t.clock} title={t.clock} defaultValue={clock} />
      </div>
    );
  }
  return labelled(<input name={name} defaultValue={value} autocapitalize="none" spellcheck={false} />);
}

// As on the command line, a period that ends with a date includes that whole day. Both are in the reader's zone.

function instantOf(name: Name, day: string, clock: string): string {
  const isDayEnd = name.endsWith("until") && clock === "";
  return formatTime(new Date(`${day}T${isDayEnd ? "24:00" : clock || "00:00"}`).getTime());
}

function wallClock(name: Name, text: string): [day: string, clock: string] {
  const time = parseQueryTime(text);
  if (time === undefined) return ["", ""];
  const local = (at: number) => new Date(at - new Date(at).getTimezoneOffset() * 60_000).toISOString();
  const clock = local(time).slice(11, 16);
  if (clock !== "00:00") return [local(time).slice(0, 10), clock];
  return [local(name.endsWith("until") ? time - 60_000 : time).slice(0, 10), ""];
}
