import type { ComponentChildren } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { type Checkpoint, CounterfoilError } from "../../verify.js";
import { isOutage, type Loaded, useFragment, useLoad, useTitle } from "../hooks.js";
import { Icon } from "../icons.js";
import { either, lookUp } from "../language.js";
import { Empty, Failure, Header, Loading, Notice, start } from "../parts.js";
import { Text } from "../text.js";
import { common } from "../words.js";
import { Access, TokenCard } from "./access.js";
import { Alarm, useAlarm } from "./alarm.js";
import { Conversation } from "./conversation.js";
import { Entry } from "./entry.js";
import { Findings } from "./findings.js";
import { Keys } from "./keys.js";
import { memory, setToken, tokenInUse } from "./memory.js";
import { Overview } from "./overview.js";
import { linkTo, type Route, routeOf } from "./routes.js";
import { Search } from "./search.js";
import { REFRESH_MS, Session, SessionContext } from "./session.js";

const TABS = {
  "": either("Overview", "Visão geral"),
  search: either("Search", "Busca"),
  findings: either("Findings", "Achados"),
  keys: either("Keys", "Chaves"),
  access: either("Access", "Acesso"),
};

const t = {
  titles: { ...TABS, entry: common.entry, conversation: either("Conversation", "Conversa") },
  views: either("Views", "Seções"),
  failed: either("CHECK FAILED", "FALHA NA VERIFICAÇÃO"),
  unpinned: either(
    "This page is taking the server's word for the log's key.",
    "A chave do log foi informada pelo próprio servidor e não foi confirmada.",
  ),
  pin: either("Pin a trust file", "Fixar um arquivo de confiança"),
  pinned: either(
    "Checking against your pinned trust file.",
    "Verificando com o seu arquivo de confiança fixado.",
  ),
  refused: either(
    "Your token has expired or was revoked. Paste another.",
    "Seu token expirou ou foi revogado. Cole outro.",
  ),
  nothing: either("Nothing is shown", "Nada é mostrado"),
  review: either("Review your trust file", "Revise o seu arquivo de confiança"),
  noView: either("There is no such page", "Esta página não existe"),
  withheld: either(
    "This log cannot be matched with what you trust and have seen.",
    "Este log não corresponde àquilo em que você confia e que já viu.",
  ),
};

function App() {
  useFragment();
  const token = takeLinkedToken();
  const route = routeOf(location.hash.slice(1));
  const { alarm, raise, dismiss } = useAlarm();
  const [revision, setRevision] = useState(0);
  const [wasRefused, setRefused] = useState(false);
  const reopen = () => setRevision((count) => count + 1);

  useEffect(() => memory.trust.watch(reopen), []);
  useEffect(() => memory.keptToken.watch(reopen), []);

  function onFailure(error: CounterfoilError): void {
    if (error.kind === "false") raise(error);
    if (error.code !== "unauthorized" || token !== tokenInUse()) return;
    setToken(undefined);
    setRefused(true);
  }
  const opened = useLoad(() => Session.open(onFailure), [revision, token]);
  const session = opened.value;
  const standing = useLoad(async () => session?.head(), [session], REFRESH_MS);

  useTitle(alarm ? t.failed : `${lookUp(t.titles, route.view) ?? t.noView} ${route.id.slice(0, 15)}`.trim());
  const main = useRef<HTMLElement>(null);
  const shown = useRef(`${route.view}/${route.id}`);
  useLayoutEffect(() => {
    // As after a real navigation, a keyboard or a screen reader starts from the top of the new view.
    if (shown.current === (shown.current = `${route.view}/${route.id}`)) return;
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [route.view, route.id]);

  const isPinned = session?.isPinned ?? memory.trust.get() !== undefined;
  return (
    <SessionContext.Provider value={session}>
      <Header name={standing.value && <Text>{standing.value.origin}</Text>}>
        <nav aria-label={t.views}>
          {Object.entries(TABS).map(([view, label]) => (
            <a key={view} href={linkTo(view)} aria-current={view === route.view ? "page" : undefined}>
              {label}
            </a>
          ))}
        </nav>
      </Header>
      {alarm && <Alarm alarm={alarm} onDismiss={dismiss} />}
      <aside class={isPinned ? "strip plain" : "strip warn"}>
        <Icon name={isPinned ? "key" : "warn"} />
        <p>
          {isPinned ? t.pinned : t.unpinned} {!isPinned && <a href={linkTo("access")}>{t.pin}</a>}
        </p>
      </aside>
      <main ref={main} tabIndex={-1}>
        {wasRefused && token === undefined && <Notice tone="warn" title={t.refused} role="alert" />}
        {route.view === "access" ? (
          <Access onChange={reopen} failure={standing.error} />
        ) : opened.error !== undefined ? (
          <Failure error={opened.error} retry={opened.retry} />
        ) : (
          <Checked standing={standing} hasAlarm={alarm !== undefined}>
            {(head) =>
              route.view === "" || session?.hasToken ? (
                <View route={route} head={head} onToken={reopen} />
              ) : (
                <TokenCard onChange={reopen} />
              )
            }
          </Checked>
        )}
      </main>
    </SessionContext.Provider>
  );
}

/** Nothing is shown of a log that fails, or has never passed. One that only stops answering stays on the screen. */
function Checked({
  standing,
  hasAlarm,
  children,
}: {
  standing: Loaded<Checkpoint | undefined>;
  hasAlarm: boolean;
  children: (head: Checkpoint) => ComponentChildren;
}) {
  const { value, error, retry } = standing;
  const isAway = isOutage(error);
  if (error !== undefined && !isAway) {
    return (
      <>
        <h1>{t.nothing}</h1>
        <p>
          {t.withheld} <a href={linkTo("access")}>{t.review}</a>
        </p>
        {!(error instanceof CounterfoilError && error.kind === "false" && hasAlarm) && (
          <Failure error={error} retry={retry} />
        )}
      </>
    );
  }
  return (
    <>
      {isAway && <Failure error={error} retry={retry} />}
      {value ? children(value) : !isAway && <Loading />}
    </>
  );
}

function View({
  route: { view, id, params },
  head,
  onToken,
}: {
  route: Route;
  head: Checkpoint;
  onToken: () => void;
}) {
  const views = {
    "": <Overview head={head} range={params.get("range")} onToken={onToken} />,
    search: <Search params={params} />,
    entry: <Entry key={id} id={id} />,
    conversation: <Conversation params={params} />,
    findings: <Findings cursor={params.get("cursor")} />,
    keys: <Keys />,
  };
  return lookUp(views, view) ?? <Empty title={t.noView} />;
}

/**
 * The demo's link carries its token. A trust file never comes that way, since the server's operator writes links too.
 * Returns the token that is then in use.
 */
function takeLinkedToken(): string | undefined {
  const { view, id, params } = routeOf(location.hash.slice(1));
  const { token, ...rest } = Object.fromEntries(params) as Record<string, string | undefined>;
  if (token !== undefined) {
    if (/^[!-~]+$/.test(token)) memory.tabToken.set(token);
    history.replaceState(null, "", linkTo(id ? `${view}/${id}` : view, rest));
  }
  return tokenInUse();
}

start(<App />, { needsStorage: true });
