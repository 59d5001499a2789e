const RFC_3339 =
  /^(\d{4})-(\d\d)-(\d\d)[Tt ]([01]\d|2[0-3]):([0-5]\d):([0-5]\d|60)(?:\.(\d{1,3})\d*)?(?:[Zz]|([+-])([01]\d|2[0-3]):([0-5]\d))$/;

/** An RFC 3339 time in any of its spellings, as Unix milliseconds, rounded down. Undefined for anything else. */
export function parseTime(text: string): number | undefined {
  const match = RFC_3339.exec(text);
  if (!match) return undefined;
  const part = (i: number) => Number(match[i] ?? 0);

  const date = new Date(0);
  const midnight = date.setUTCFullYear(part(1), part(2) - 1, part(3));
  // Date turns 30 February into a day in March.
  if (date.getUTCMonth() !== part(2) - 1) return undefined;
  const offset = (match[8] === "-" ? -1 : 1) * (part(9) * 60 + part(10));
  // A leap second counts as the last instant of its minute.
  const inMinute = Math.min(part(6) * 1000 + Number((match[7] ?? "").padEnd(3, "0")), 59_999);
  return midnight + (part(4) * 60 + part(5) - offset) * 60_000 + inMinute;
}

/** The same from a URL's query, where a "+" that was not escaped has become a space. */
export function parseQueryTime(text: string): number | undefined {
  return parseTime(text.replace(/ (?=\d\d:\d\d$)/, "+"));
}

/** RFC 3339 in UTC, with milliseconds only where there are some. */
export function formatTime(milliseconds: number): string {
  const date = new Date(milliseconds);
  // A signed time may lie beyond the calendar that Date knows.
  return Number.isNaN(date.getTime())
    ? `${milliseconds} ms after 1970`
    : date.toISOString().replace(".000Z", "Z");
}

/** In the form that receipts use: whole seconds. */
export function timestamp(milliseconds = Date.now()): string {
  return formatTime(Math.floor(milliseconds / 1000) * 1000);
}

/** The times at which a key may claim to have signed: `from` inclusive, `until` exclusive. */
export interface Window {
  from?: number | undefined;
  until?: number | undefined;
}

const UNIT_MS = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

/** A number of seconds, or like 90s, 15m, 2h or 7d, in milliseconds. Undefined for anything else. */
export function parseDuration(text: string): number | undefined {
  const [, number, unit = "s"] = /^(\d{1,9}(?:\.\d+)?)([smhd])?$/.exec(text) ?? [];
  return number === undefined ? undefined : Number(number) * UNIT_MS[unit as keyof typeof UNIT_MS];
}
