const RFC_3339 = /^(\d{4}-\d\d-\d\d)[Tt ]((?:[01]\d|2[0-3]):\d\d):(\d\d)(?:\.(\d+))?([Zz]|[+-]\d\d:\d\d)$/;

/** An RFC 3339 time in any of its spellings, as Unix milliseconds, rounded down. Undefined for anything else. */
export function parseTime(text: string): number | undefined {
  const [, date, minute, second, fraction = "", zone] = RFC_3339.exec(text) ?? [];
  if (date === undefined || zone === undefined) return undefined;
  // A leap second counts as the last instant of its minute.
  const seconds = second === "60" ? "59.999" : `${second}.${fraction.padEnd(3, "0").slice(0, 3)}`;
  const time = Date.parse(`${date}T${minute}:${seconds}${zone.toUpperCase()}`);
  // Date.parse turns 30 February into a day in March.
  const realDay = new Date(date).getUTCDate() === Number(date.slice(8));
  return realDay && !Number.isNaN(time) ? time : undefined;
}

/** RFC 3339 in UTC, with milliseconds only where there are some. */
export function formatTime(milliseconds: number): string {
  const date = new Date(milliseconds);
  // A signed time may lie beyond the calendar that Date knows.
  return Number.isNaN(date.getTime())
    ? `${milliseconds} ms after 1970`
    : date.toISOString().replace(".000Z", "Z");
}

/** Now, in the form that receipts use: whole seconds. */
export function timestamp(): string {
  return formatTime(Math.floor(Date.now() / 1000) * 1000);
}

/** The times at which a key may claim to have signed: `from` inclusive, `until` exclusive. */
export interface Window {
  from?: number | undefined;
  until?: number | undefined;
}
