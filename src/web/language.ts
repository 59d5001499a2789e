/** The first of the browser's languages that the pages speak. Its region decides how numbers and dates look. */
const LOCALE = navigator.languages.find((tag) => /^(en|pt)(-[A-Z]{2})?$/i.test(tag)) ?? "en";

/** Every text stands beside its translation, so that neither can be missing. */
export function either<T>(english: T, portuguese: T): T {
  return /^pt/i.test(LOCALE) ? portuguese : english;
}

const numbers = new Intl.NumberFormat(LOCALE);
const distances = new Intl.RelativeTimeFormat(LOCALE, { numeric: "auto" });

export function number(value: number): string {
  return numbers.format(value);
}

export function counted(value: number, one: string, many: string): string {
  return `${number(value)} ${value === 1 ? one : many}`;
}

export function dates(options: Intl.DateTimeFormatOptions): (time: number) => string {
  const format = new Intl.DateTimeFormat(LOCALE, options);
  return (time) => format.format(time);
}

export const CLOCK = { hour: "2-digit", minute: "2-digit" } as const;
export const DAY = { year: "numeric", month: "short", day: "numeric" } as const;

const UNITS = [
  ["day", 86_400_000],
  ["hour", 3_600_000],
  ["minute", 60_000],
] as const;

/** Like "5 minutes ago" or "in 3 hours". */
export function distance(time: number, now: number): string {
  const [unit, length] = UNITS.find(([, each]) => Math.abs(time - now) >= 2 * each) ?? ["second", 1000];
  return distances.format(Math.trunc((time - now) / length), unit);
}

/** The key may be anyone's text, such as "constructor". */
export function lookUp<T>(table: Readonly<Record<string, T>>, key: string | undefined): T | undefined {
  return key !== undefined && Object.hasOwn(table, key) ? table[key] : undefined;
}
