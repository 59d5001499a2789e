import type { ComponentChildren } from "preact";
import type { Query } from "../../verify.js";
import { either } from "../language.js";
import { Export } from "./export.js";
import type { Page } from "./query.js";
import { linkTo } from "./routes.js";

const t = {
  previous: either("Previous", "Anterior"),
  next: either("Next", "Próxima"),
  proved: either(
    "This browser has checked each entry's signature and its place in the log. Only an audit shows that none was left out.",
    "Este navegador verificou a assinatura de cada entrada e o seu lugar no log. Só uma auditoria mostra que nenhuma ficou de fora.",
  ),
};

interface Paging {
  page: Page;
  view: string;
  params: URLSearchParams;
}

/** One page of a query's entries, between its export and its pager. */
export function Listing({
  title,
  query,
  children,
  ...paging
}: Paging & { title: string; query: Query; children: ComponentChildren }) {
  return (
    <>
      <Export query={query}>
        <h2 tabIndex={-1} ref={arrive}>
          {title}
        </h2>
      </Export>
      {children}
      <Pager {...paging} />
    </>
  );
}

/** A search replaces the form and the pager, and the keyboard must not be left nowhere. */
function arrive(heading: HTMLElement | null): void {
  if (document.activeElement === document.body) heading?.focus({ preventScroll: true });
}

function Pager({ page, view, params }: Paging) {
  const link = (side: "before" | "after", label: string) =>
    page[side] !== undefined && (
      <a
        class="button"
        href={linkTo(view, {
          ...Object.fromEntries(params),
          before: undefined,
          after: undefined,
          [side]: page[side],
        })}
        onClick={() => scrollTo(0, 0)}
      >
        {label}
      </a>
    );
  return (
    <div class="heading">
      <p class="small">{t.proved}</p>
      <div class="actions">
        {link("before", t.previous)}
        {link("after", t.next)}
      </div>
    </div>
  );
}
