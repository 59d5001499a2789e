// Every view has an address. It is all after the "#", so the server never sees it.

export interface Route {
  view: string;
  /** Of an entry, its index or hash. */
  id: string;
  params: URLSearchParams;
}

export function routeOf(fragment: string): Route {
  const [, view = "", id = "", query = ""] = /^\/?([^/?]*)\/?([^?]*)\??(.*)$/s.exec(fragment) ?? [];
  return { view, id, params: new URLSearchParams(query) };
}

export function linkTo(view: string, params: Record<string, string | number | undefined> = {}): string {
  const given = Object.entries(params).flatMap(([name, value]) =>
    value === undefined ? [] : [[name, String(value)]],
  );
  const query = new URLSearchParams(given).toString();
  return `#/${view}${query && `?${query}`}`;
}

export function entryLink(reference: number | string): string {
  return `#/entry/${reference}`;
}

export function conversationLink(id: string): string {
  return linkTo("conversation", { id });
}
