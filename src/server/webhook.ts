import { exchange, httpUrl, pause } from "../client/http.js";
import { failureOf, printable } from "../errors.js";

const PAUSES_MS = [0, 500, 2000];

export interface Alert {
  event: "checkpoint_refused" | "audit_failed" | "approval_requested" | "approval_answered";
  message: string;
  [detail: string]: unknown;
}

/** Checks the address now, and not when the alarm comes. What it returns warns of a failure, and never throws. */
export function webhookAt(
  address: string | undefined,
  warn: (message: string) => void,
): (alert: Alert) => Promise<void> {
  if (address === undefined) return () => Promise.resolve();
  const url = httpUrl(address, "--webhook");
  // A webhook's path is often its secret.
  const peer = `the webhook at ${url.origin}`;
  return async (alert) => {
    // Chat services show "text", and would take these three for markup.
    const text = printable(`Counterfoil: ${alert.message}`).replace(
      /[&<>]/g,
      (char) => ENTITIES[char] ?? char,
    );
    const body = JSON.stringify({ ...alert, text });
    const request = {
      peer,
      body,
      headers: { "content-type": "application/json" },
      timeoutMs: 5000,
      maxBytes: 1 << 20,
    };
    let failure;
    for (const wait of PAUSES_MS) {
      await pause(wait);
      failure = await exchange(url, request).then(
        ({ status }) => (status < 300 ? undefined : `${peer} answered ${status}`),
        (error: unknown) => failureOf(error).message,
      );
      if (failure === undefined) return;
    }
    warn(`the alert was not delivered: ${failure}`);
  };
}

const ENTITIES: Record<string, string> = { "&": "&amp;", "<": "&lt;", ">": "&gt;" };
