import { ED25519, formatVerifierKey, type NoteKey, parseVerifierKey } from "../checkpoint/note.js";
import { CounterfoilError, quote, within } from "../errors.js";

/** A key that a witness accepts for one log. A log may have several. */
export interface LogKey {
  origin: string;
  key: NoteKey;
}

/** A verifier key, then a space and the log's origin if that is not the key's name. */
export function parseLogKey(text: string): LogKey {
  const [, vkey = "", origin] = /^(\S*)(?:\s+(.+))?$/.exec(text.trim()) ?? [];
  const key = within(quote(text), () => parseVerifierKey(vkey), "usage");
  if (key.type === ED25519) return { origin: origin ?? key.name, key };
  throw new CounterfoilError(
    "usage",
    `the key ${key.name} has type ${key.type}, and a log needs an Ed25519 key (type 1)`,
  );
}

export function formatLogKey({ origin, key }: LogKey): string {
  return `${formatVerifierKey(key)} ${origin}`;
}
