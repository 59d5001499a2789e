import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { type Checkpoint, CounterfoilError } from "../../verify.js";
import { type Loaded, useFragment, useLoad, useTitle } from "../hooks.js";
import { Icon } from "../icons.js";
import { either, lookUp } from "../language.js";
import { Empty, Failure, Header, Loading, start } from "../parts.js";
import { Text } from "../text.js";
import { common } from "../words.js";
import { Access, TokenCard } from "./access.js";
import { Alarm, useAlarm } from "./alarm.js";
import { Conversation } from "./conversation.js";
import { Entry } from "./entry.js";
import { Findings } from "./findings.js";
import { Keys } from "./keys.js";
import { memory } from "./memory.js";
import { Overview, REFRESH_MS } from "./overview.js";
import { linkTo, type Route, routeOf } from "./routes.js";
import { Search } from "./search.js";
import { Session, SessionContext } from "./session.js";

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
  failed: either("CHECK FAILED", "FALHA NA CONFERÊNCIA"),
  unpinned: either(
    "This page is taking the server's word for the log's key.",
    "Esta página está confiando na palavra do servidor quanto à chave do registro.",
  ),
  pin: either("Pin a trust file", "Fixar um arquivo de confiança"),
  pinned: either(
    "Checking against your pinned trust file.",
    "Conferindo com o seu arquivo de confiança fixado.",
  ),
  noView: either("There is no such page", "Esta página não existe"),
  withheld: either(
    "Nothing is shown, since this log cannot be matched with what you trust and have seen.",
    "Nada é mostrado, pois este registro não confere com aquilo em que você confia e que já viu.",
  ),
};

function App() {
  const fragment = useFragment();
  const route = routeOf(fragment);
  const { alarm, raise, dismiss } = useAlarm();
  const [revision, setRevision] = useState(0);
  const reopen = () => setRevision((count) => count + 1);

  const opened = useLoad(() => Session.open(raise), [revision]);
  const session = opened.value;
  const standing = useLoad(async () => session?.head(), [session], REFRESH_MS);

  useTitle(alarm ? t.failed : (lookUp(t.titles, route.view) ?? t.noView));
  const main = useRef<HTMLElement>(null);
  const shown = useRef(`${route.view}/${route.id}`);
  useEffect(() => {
    // As after a real navigation, a keyboard or a screen reader starts from the top of the new view.
    if (shown.current === (shown.current = `${route.view}/${route.id}`)) return;
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [fragment]);

  const isPinned = memory.trust.get() !== undefined;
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
        {route.view === "access" ? (
          <Access onChange={reopen} failure={standing.error} />
        ) : opened.error !== undefined ? (
          <Failure error={opened.error} retry={opened.retry} />
        ) : (
          <Checked standing={standing}>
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
  children,
}: {
  standing: Loaded<Checkpoint | undefined>;
  children: (head: Checkpoint) => ComponentChildren;
}) {
  const { value, error, retry } = standing;
  const isAway = error instanceof CounterfoilError && ["unreachable", "overloaded"].includes(error.code);
  if (error !== undefined && !isAway) {
    return (
      <>
        <Failure error={error} retry={retry} />
        <p>{t.withheld}</p>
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

// The demo's link carries its token. A trust file never comes that way, since the server's operator writes links too.
const token = routeOf(location.hash.slice(1)).params.get("token");
if (token !== null) {
  if (/^[!-~]+$/.test(token)) memory.tabToken.set(token);
  history.replaceState(null, "", linkTo(""));
}
start(<App />);
