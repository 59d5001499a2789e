import { type ComponentChildren, render } from "preact";
import { useErrorBoundary, useState } from "preact/hooks";
import { CounterfoilError, messageOf } from "../errors.js";
import type { Loaded } from "./hooks.js";
import { Icon, type Tone } from "./icons.js";
import { either, lookUp } from "./language.js";
import { Text } from "./text.js";
import { CODES, common } from "./words.js";

interface Parent {
  children?: ComponentChildren;
}

export function start(page: ComponentChildren, { needsStorage = false } = {}): void {
  document.documentElement.lang = either("en", "pt-BR");
  // A file dropped beside its place would replace the page.
  for (const type of ["dragover", "drop"] as const)
    addEventListener(type, (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
  const blocked = (
    <main>
      <Notice tone="warn" title={common.blocked} role="alert" />
    </main>
  );
  render(
    needsStorage && !hasStorage() ? blocked : <Boundary>{page}</Boundary>,
    document.body.appendChild(document.createElement("div")),
  );
}

function hasStorage(): boolean {
  try {
    return localStorage instanceof Storage;
  } catch {
    return false;
  }
}

function Boundary({ children }: Parent) {
  const [error] = useErrorBoundary(console.error) as [unknown, unknown];
  return error === undefined ? (
    <>{children}</>
  ) : (
    <main>
      <Failure error={error} retry={() => location.reload()} />
    </main>
  );
}

export function Header({ name, children }: Parent & { name: ComponentChildren }) {
  return (
    <header class="top">
      <button class="skip" onClick={() => document.querySelector("main")?.focus()}>
        {common.skip}
      </button>
      <div class="brand">
        <Icon name="logo" />
        <strong translate={false}>Counterfoil</strong>
        <span>{name}</span>
      </div>
      {children}
    </header>
  );
}

export function Card({
  title,
  aside,
  children,
}: Parent & { title: ComponentChildren; aside?: ComponentChildren }) {
  return (
    <section class="card">
      <div class="heading">
        <h2>{title}</h2>
        {aside}
      </div>
      {children}
    </section>
  );
}

export function Row({ label, children }: Parent & { label: ComponentChildren }) {
  return (
    <div>
      <dt>{label}</dt>
      <dd>{children}</dd>
    </div>
  );
}

export function Badge({ tone, children }: Parent & { tone: Tone }) {
  return (
    <span class={`badge ${tone}`}>
      <Icon name={tone} />
      {children}
    </span>
  );
}

export function Notice({
  tone,
  title,
  role,
  children,
}: Parent & { tone: Tone; title: ComponentChildren; role?: "alert" | "status" }) {
  return (
    <div class={`notice ${tone}`} role={role}>
      <Icon name={tone} />
      <div>
        <strong>{title}</strong>
        {children}
      </div>
    </div>
  );
}

export function Loading({ children = common.loading }: Parent) {
  return (
    <p class="loading" role="status">
      {children}
    </p>
  );
}

export function Empty({ title, children }: Parent & { title: string }) {
  return (
    <div class="empty">
      <Icon name="empty" />
      <strong>{title}</strong>
      {children && <p>{children}</p>}
    </div>
  );
}

/** A message of ours or of a server's, which may quote anyone. */
export function Detail({ code, message }: { code?: string | undefined; message: string }) {
  return (
    <p class="detail" lang="en">
      <Text max={2000}>{code === undefined ? message : `[${code}] ${message}`}</Text>
    </p>
  );
}

export function headlineOf(code: string): string {
  return lookUp(CODES, code) ?? common.isFalse;
}

export function Failure({ error, retry }: { error: unknown; retry?: () => void }) {
  const coded = error instanceof CounterfoilError ? error : undefined;
  const isFalse = coded?.kind === "false";
  const title = !coded ? common.failed : (CODES[coded.code] ?? (isFalse ? common.isFalse : common.unchecked));
  return (
    <Notice tone={isFalse || coded?.code === "damaged" ? "bad" : "warn"} title={title} role="alert">
      <Detail code={coded?.code} message={messageOf(error)} />
      {retry && coded?.code !== "usage" && <button onClick={retry}>{common.retry}</button>}
    </Notice>
  );
}

/** The three states of whatever has to be fetched. */
export function Awaited<T>({
  of,
  children,
}: {
  of: Loaded<T>;
  children: (value: Exclude<T, undefined>) => ComponentChildren;
}) {
  if (of.error !== undefined) return <Failure error={of.error} retry={of.retry} />;
  return of.value === undefined ? <Loading /> : <>{children(of.value as Exclude<T, undefined>)}</>;
}

export function Copyable({ children: text }: { children: string }) {
  const [copied, setCopied] = useState<string>();
  return (
    <div class="copyable">
      <code>
        <Text>{text}</Text>
      </code>
      <button onClick={() => void navigator.clipboard.writeText(text).then(() => setCopied(text))}>
        {copied === text ? common.copied : common.copy}
      </button>
    </div>
  );
}

export function Finding({ code, message, children }: Parent & { code: string; message: string }) {
  return (
    <Notice
      tone="warn"
      title={
        <>
          {children}
          {headlineOf(code)}
        </>
      }
    >
      <Detail code={code} message={message} />
    </Notice>
  );
}
