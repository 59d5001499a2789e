import type { ComponentChildren } from "preact";
import { INVISIBLE, printable } from "../errors.js";
import { formatTime } from "../receipt/time.js";
import { useNow } from "./hooks.js";
import { CLOCK, dates, DAY, distance } from "./language.js";
import { common } from "./words.js";

// Whatever someone else wrote reaches the screen through these. Nothing in it is invisible, it cannot reorder
// its neighbours, and the browser does not translate it.

export function Text({ children: text, max = Infinity }: { children: string; max?: number }) {
  const shown = text.length > max ? `${text.slice(0, max).toWellFormed()}…` : text;
  return (
    <bdi translate={false}>
      {shown
        .split(new RegExp(`(${INVISIBLE.source})`, "u"))
        .map((part, i) => (i % 2 ? escape(printable(part)) : part))}
    </bdi>
  );
}

/** From `printableJson`. On the screen it is exactly the text given, less a `bare` string's quotation marks. */
export function JsonText({ children: text, bare }: { children: string; bare?: boolean }) {
  if (bare) return literal(text.slice(1, -1));
  return <>{text.split(/("[^"\\]*(?:\\.[^"\\]*)*":?)/).map((part, i) => (i % 2 ? literal(part) : part))}</>;
}

function literal(text: string) {
  return (
    <bdi dir="ltr" class={text.endsWith('":') ? "json-name" : undefined}>
      {text.split(/(\\u[\da-f]{4}|\\.)/).map((part, i) => (i % 2 && part[1] === "u" ? escape(part) : part))}
    </bdi>
  );
}

function escape(code: string): ComponentChildren {
  return (
    <mark dir="ltr" title={common.hidden}>
      {code}
    </mark>
  );
}

const moment = dates({ ...DAY, ...CLOCK, second: "2-digit", timeZoneName: "short" });

/** In the reader's zone. */
export function Time({ at, format = moment }: { at: number | undefined; format?: (time: number) => string }) {
  if (at === undefined) return <span class="quiet">–</span>;
  const exact = formatTime(at);
  return (
    <time dateTime={exact} title={exact}>
      {Number.isNaN(new Date(at).getTime()) ? exact : format(at)}
    </time>
  );
}

export function Distance({ to }: { to: number }) {
  const now = useNow();
  return <Time at={to} format={() => distance(to, now)} />;
}
