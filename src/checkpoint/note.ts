import { base64, concat, equalBytes, hex, utf8 } from "../crypto/bytes.js";
import { sha256, type Signer, signWith, verifySignature } from "../crypto/index.js";
import { ML_DSA_44_KEY_BYTES } from "../crypto/ml-dsa.js";
import { CounterfoilError, present, quote } from "../errors.js";

// Signed notes (c2sp.org/signed-note).

export const ED25519 = 0x01;
export const COSIGNATURE = 0x04;
export const ML_DSA_44 = 0x06;

const KEY_BYTES: Record<number, number> = {
  [ED25519]: 32,
  [COSIGNATURE]: 32,
  [ML_DSA_44]: ML_DSA_44_KEY_BYTES,
};

const MAX_NOTE_LENGTH = 1 << 20;
const MAX_SIGNATURES = 100;

export interface NoteKey {
  readonly name: string;
  readonly type: number;
  readonly publicKey: Uint8Array;
  /** Four bytes that pick this key's lines out of a note. They prove nothing. */
  readonly id: Uint8Array;
}

export interface Note {
  /** What is signed, with its final newline. */
  readonly text: string;
  readonly lines: readonly { name: string; id: Uint8Array; signature: Uint8Array }[];
}

export function isKeyName(name: string): boolean {
  // A Unicode pattern that spanned the name would use stack for each character, and a trust file has no limit.
  return name !== "" && !/[\p{White_Space}\p{Cc}\p{Cs}+]/u.test(name);
}

export function noteKey(name: string, type: number, publicKey: Uint8Array): NoteKey {
  return { name, type, publicKey, id: sha256(utf8(`${name}\n`), Uint8Array.of(type), publicKey).slice(0, 4) };
}

export function formatVerifierKey({ name, id, type, publicKey }: NoteKey): string {
  return `${name}+${hex.encode(id)}+${base64.encode(concat([Uint8Array.of(type), publicKey]))}`;
}

export function parseVerifierKey(text: string): NoteKey {
  const [, name = "", id, encoded = ""] = /^([^+]+)\+([0-9a-f]{8})\+(.+)$/.exec(text) ?? [];
  const bytes = base64.decode(encoded);
  const key = bytes?.[0] === undefined ? undefined : noteKey(name, bytes[0], bytes.subarray(1));
  if (!key || !isKeyName(name) || hex.encode(key.id) !== id) {
    throw new CounterfoilError(
      "malformed",
      "not a verifier key (NAME+ID+KEY), or its ID does not match its key",
    );
  }
  const length = KEY_BYTES[key.type] ?? key.publicKey.length;
  if (key.publicKey.length !== length)
    throw new CounterfoilError("malformed", `a verifier key of type ${key.type} has ${length} bytes`);
  return key;
}

export function parseNote(note: string): Note {
  const split = note.lastIndexOf("\n\n");
  if (note.length > MAX_NOTE_LENGTH || split < 0 || !note.endsWith("\n")) {
    throw malformedNote("it must be text, an empty line and signature lines, within 1 MiB");
  }
  // The specification forbids ASCII controls other than newline, and says nothing of DEL and C1.
  if (/[^\n\x20-\u{10ffff}]|\p{Cs}/u.test(note)) throw malformedNote("it holds a control character");
  const lines = note.slice(split + 2, -1).split("\n");
  if (lines.length > MAX_SIGNATURES) throw malformedNote(`it has over ${MAX_SIGNATURES} signatures`);
  return { text: note.slice(0, split + 1), lines: lines.map(parseSignatureLine) };
}

function parseSignatureLine(line: string): Note["lines"][number] {
  const [, name = "", encoded = ""] = /^— (\S+) (\S+)$/u.exec(line) ?? [];
  const bytes = base64.decode(encoded);
  if (!isKeyName(name) || !bytes || bytes.length < 5)
    throw malformedNote(`${quote(line)} is no signature line`);
  return { name, id: bytes.subarray(0, 4), signature: bytes.subarray(4) };
}

/** Throws unless `key` signed the note. */
export function checkSignature(note: Note, key: NoteKey): void {
  const signatures = signaturesBy(note, key);
  if (
    signatures.length === 0 ||
    !signatures.every((each) => verifySignature(each, utf8(note.text), key.publicKey))
  ) {
    throw new CounterfoilError(
      "bad_checkpoint",
      `the checkpoint is not signed by the trusted key of ${key.name}`,
    );
  }
}

export async function signLine(text: string, name: string, signer: Signer): Promise<string> {
  return formatLine(noteKey(name, ED25519, signer.publicKey), await signWith(signer, utf8(text)));
}

/** The lines that claim to be this key's, unchecked. */
export function signaturesBy(note: Note, key: NoteKey): Uint8Array[] {
  return note.lines
    .filter((line) => line.name === key.name && equalBytes(line.id, key.id))
    .map((line) => line.signature);
}

/** The first of them as text, for a note whose lines of that key have been checked. */
export function lineOf(note: Note, key: NoteKey): string {
  return formatLine(key, present(signaturesBy(note, key)[0]));
}

export function formatLine(key: NoteKey, signature: Uint8Array): string {
  return `— ${key.name} ${base64.encode(concat([key.id, signature]))}\n`;
}

function malformedNote(reason: string): CounterfoilError {
  return new CounterfoilError("bad_checkpoint", `the checkpoint is not a signed note: ${reason}`);
}
