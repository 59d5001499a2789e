import { type Activity as Counts, ActivityReply } from "../../client/api.js";
import { present } from "../../errors.js";
import { formatTime } from "../../receipt/time.js";
import { VALUES } from "../field-words.js";
import { useLoad } from "../hooks.js";
import { CLOCK, dates, either, lookUp, number } from "../language.js";
import { Awaited, Card, Empty } from "../parts.js";
import { linkTo } from "./routes.js";
import { useSession } from "./session.js";

const t = {
  title: either("Activity by decision", "Atividade por decisão"),
  period: either("Period", "Período"),
  none: either("Nothing in this period", "Nada neste período"),
  longer: either("No entry claims a time in it.", "Nenhuma entrada declara um horário dentro dele."),
  table: either("As a table", "Ver tabela"),
  how: either(
    "Counted by the ledger, by the time that each entry claims. Other entries are outcomes, approvals, key changes and calls with no decision.",
    "Contado pelo servidor, pelo horário que cada entrada declara. As outras entradas são resultados, aprovações, mudanças de chaves e chamadas sem decisão.",
  ),
};

const SERIES = [
  ["allow", VALUES.decision.allow],
  ["ask", VALUES.decision.ask],
  ["deny", VALUES.decision.deny],
  ["other", either("Other entries", "Outras entradas")],
] as const;

interface Range {
  label: string;
  periods: number;
  format: (time: number) => string;
  /** The start of the period that is `offset` from the present one, by the reader's own calendar. */
  start: (now: Date, offset: number) => number;
}

const RANGES = {
  hour: {
    label: either("1 hour", "1 hora"),
    periods: 60,
    format: dates(CLOCK),
    start: (now, offset) => (Math.floor(now.getTime() / 60_000) + offset) * 60_000,
  },
  day: {
    label: either("24 hours", "24 horas"),
    periods: 24,
    format: dates(CLOCK),
    start: (now, offset) =>
      now.getTime() - (now.getMinutes() - offset * 60) * 60_000 - (now.getTime() % 60_000),
  },
  month: {
    label: either("30 days", "30 dias"),
    periods: 30,
    format: dates({ month: "short", day: "numeric" }),
    start: (now, offset) => new Date(now.getFullYear(), now.getMonth(), now.getDate() + offset).getTime(),
  },
  year: {
    label: either("12 months", "12 meses"),
    periods: 12,
    format: dates({ year: "numeric", month: "short" }),
    start: (now, offset) => new Date(now.getFullYear(), now.getMonth() + offset).getTime(),
  },
} satisfies Record<string, Range>;

interface Period extends Counts {
  label: string;
  href: string;
}

export function Activity({ range: name }: { range: string | null }) {
  const session = useSession();
  const range: Range = lookUp(RANGES, name ?? undefined) ?? RANGES.month;
  const loaded = useLoad(
    async (): Promise<Period[]> => {
      const now = new Date();
      const bounds = Array.from({ length: range.periods + 1 }, (_, i) =>
        range.start(now, i + 1 - range.periods),
      );
      const { periods } = await session.ledgersWord(ActivityReply, `v1/activity?bounds=${bounds.join()}`);
      return periods.map((counts, i) => {
        const [since, until] = [present(bounds[i]), present(bounds[i + 1])];
        const href = linkTo("search", { since: formatTime(since), until: formatTime(until) });
        return { ...counts, label: range.format(since), href };
      });
    },
    [session, range],
    60_000,
  );

  const ranges = (
    <nav class="segments" aria-label={t.period}>
      {Object.entries(RANGES).map(([key, each]) => (
        <a key={key} href={linkTo("", { range: key })} aria-current={each === range || undefined}>
          {each.label}
        </a>
      ))}
    </nav>
  );
  return (
    <Card title={t.title} aside={ranges}>
      <div class="stack activity">
        <Awaited of={loaded}>
          {(periods) =>
            periods.some(totalOf) ? <Chart periods={periods} /> : <Empty title={t.none}>{t.longer}</Empty>
          }
        </Awaited>
      </div>
    </Card>
  );
}

function totalOf(counts: Counts): number {
  return SERIES.reduce((sum, [kind]) => sum + counts[kind], 0);
}

/** A round, even number that is at least `highest`. */
function scaleFor(highest: number): number {
  const unit = 10 ** Math.floor(Math.log10(highest));
  return Math.ceil(highest / unit / (unit === 1 ? 2 : 1)) * (unit === 1 ? 2 : unit);
}

function Chart({ periods }: { periods: Period[] }) {
  const scale = scaleFor(Math.max(...periods.map(totalOf)));
  const labelled = periods.length / 6;
  return (
    <>
      <ul class="legend">
        {SERIES.map(([kind, label]) => (
          <li key={kind}>
            <i class={kind} />
            {label} <b>{number(periods.reduce((sum, period) => sum + period[kind], 0))}</b>
          </li>
        ))}
      </ul>
      {/* The table below has the same numbers and links, for a keyboard or a screen reader. */}
      <div class="chart" aria-hidden="true">
        <div class="scale">
          {[scale, scale / 2, 0].map((mark) => (
            <span key={mark}>{number(mark)}</span>
          ))}
        </div>
        <div class="bars">
          {periods.map((period, i) => (
            <a
              key={period.href}
              href={period.href}
              tabIndex={-1}
              title={[
                period.label,
                ...SERIES.map(([kind, label]) => `${label}: ${number(period[kind])}`),
              ].join("\n")}
            >
              {SERIES.map(
                ([kind]) =>
                  period[kind] > 0 && (
                    <i key={kind} class={kind} style={{ height: `${(period[kind] / scale) * 100}%` }} />
                  ),
              )}
              {i % labelled === Math.floor(labelled / 2) && (
                <span class={Math.floor(i / labelled) % 2 ? "minor" : undefined}>{period.label}</span>
              )}
            </a>
          ))}
        </div>
      </div>
      <details>
        <summary>{t.table}</summary>
        <table class="numbers">
          <thead>
            <tr>
              <th>{t.period}</th>
              {SERIES.map(([kind, label]) => (
                <th key={kind}>{label}</th>
              ))}
            </tr>
          </thead>
          <tbody>
            {periods.filter(totalOf).map((period) => (
              <tr key={period.href}>
                <td>
                  <a href={period.href}>{period.label}</a>
                </td>
                {SERIES.map(([kind]) => (
                  <td key={kind}>{number(period[kind])}</td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </details>
      <p class="small">{t.how}</p>
    </>
  );
}
