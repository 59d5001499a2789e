import { useEffect, useState } from "preact/hooks";
import { CounterfoilError } from "../errors.js";

export function isOutage(error: unknown): boolean {
  return error instanceof CounterfoilError && ["unreachable", "overloaded"].includes(error.code);
}

export interface Loaded<T> {
  /** The last good one. An outage leaves it in place, and any other failure ends it. */
  value?: T;
  error?: unknown;
  retry: () => void;
}

/** Runs `load` whenever one of `inputs` changes, again during an outage, and with `everyMs` again and again. */
export function useLoad<T>(
  load: (signal: AbortSignal) => Promise<T>,
  inputs: readonly unknown[],
  everyMs?: number,
): Loaded<T> {
  const [state, setState] = useState<{ inputs: readonly unknown[]; value?: T; error?: unknown }>({ inputs });
  const [attempt, setAttempt] = useState(0);
  // What was loaded for other inputs must not be shown, even for one frame.
  const current = (known: typeof state) =>
    inputs.every((input, i) => input === known.inputs[i]) ? known : { inputs };

  useEffect(() => {
    const ended = new AbortController();
    let timer: ReturnType<typeof setTimeout> | undefined;
    async function run(): Promise<void> {
      const outcome = await load(ended.signal).then(
        (value) => ({ value, error: undefined }),
        (error: unknown) => (isOutage(error) ? { error } : { error, value: undefined }),
      );
      if (ended.signal.aborted) return;
      setState((known) => ({ ...current(known), ...outcome }));
      if (everyMs !== undefined || isOutage(outcome.error))
        timer = setTimeout(() => void run(), everyMs ?? 5000);
    }
    void run();
    return () => {
      ended.abort();
      clearTimeout(timer);
    };
  }, [...inputs, attempt]);

  function retry(): void {
    setState((known) => ({ ...known, error: undefined }));
    setAttempt(attempt + 1);
  }
  return { ...current(state), retry };
}

/** For what a person sets off. */
export function useAction() {
  const [state, setState] = useState<{ isBusy: boolean; error?: unknown }>({ isBusy: false });
  function run(action: () => Promise<void>): void {
    if (state.isBusy) return;
    setState({ isBusy: true });
    action().then(
      () => setState({ isBusy: false }),
      (error: unknown) => setState({ isBusy: false, error }),
    );
  }
  return { ...state, run };
}

/** A form's handler. No form here is ever sent anywhere. */
export function submitted(handle: (form: HTMLFormElement, by: HTMLElement | null) => void) {
  return (event: SubmitEvent): void => {
    event.preventDefault();
    handle(event.currentTarget as HTMLFormElement, event.submitter);
  };
}

export function useNow(): number {
  const [, tick] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => tick(Date.now()), 1000);
    return () => clearInterval(timer);
  }, []);
  return Date.now();
}

/** What follows the "#" in the address. It never reaches the server. */
export function useFragment(): string {
  const [, change] = useState(location.hash);
  useEffect(() => {
    const follow = () => change(location.hash);
    follow();
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  return location.hash.slice(1);
}

export function useTitle(title: string): void {
  useEffect(() => void (document.title = `${title} · Counterfoil`), [title]);
}

let restedAt = 0;

/** Checking holds the page's only thread, so a long job awaits this between steps. A hidden tab slows timers, not messages. */
export async function breathe(signal: AbortSignal): Promise<void> {
  if (performance.now() - restedAt > 50) {
    const { port1, port2 } = new MessageChannel();
    await new Promise((resolve) => {
      port1.onmessage = resolve;
      port2.postMessage(null);
    });
    port1.close();
    restedAt = performance.now();
  }
  signal.throwIfAborted();
}
