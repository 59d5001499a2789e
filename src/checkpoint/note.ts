import { base64, concat, equalBytes, hex, readUint64, uint64, utf8 } from "../crypto/bytes.js";
import { sha256, type Signer, verifySignature } from "../crypto/index.js";
import { CounterfoilError, quote } from "../errors.js";

// Signed notes (c2sp.org/signed-note) and their timestamped form (c2sp.org/tlog-cosignature).

export const ED25519 = 0x01;
export const COSIGNATURE = 0x04;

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
  return /^[^\p{White_Space}\p{Cc}\p{Cs}+]+$/u.test(name);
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

/** When `key` cosigned the note, in Unix seconds; undefined if it did not. A false line of that key throws. */
export function cosignedAt(note: Note, key: NoteKey): number | undefined {
  const times = signaturesBy(note, key).map((signature) => {
    const time = readUint64(signature);
    const message = cosignedMessage(note.text, time);
    if (!Number.isSafeInteger(time) || !verifySignature(signature.subarray(8), message, key.publicKey)) {
      throw new CounterfoilError("bad_checkpoint", `the checkpoint's cosignature by ${key.name} is false`);
    }
    return time;
  });
  return times.length > 0 ? Math.max(...times) : undefined;
}

export async function signLine(text: string, name: string, signer: Signer): Promise<string> {
  return formatLine(noteKey(name, ED25519, signer.publicKey), [await signer.sign(utf8(text))]);
}

export async function cosignLine(text: string, time: number, name: string, signer: Signer): Promise<string> {
  const signature = await signer.sign(cosignedMessage(text, time));
  return formatLine(noteKey(name, COSIGNATURE, signer.publicKey), [uint64(time), signature]);
}

/** The lines that claim to be this key's, unchecked. */
export function signaturesBy(note: Note, key: NoteKey): Uint8Array[] {
  return note.lines
    .filter((line) => line.name === key.name && equalBytes(line.id, key.id))
    .map((line) => line.signature);
}

function cosignedMessage(text: string, time: number): Uint8Array {
  return utf8(`cosignature/v1\ntime ${time}\n${text}`);
}

function formatLine(key: NoteKey, parts: Uint8Array[]): string {
  return `— ${key.name} ${base64.encode(concat([key.id, ...parts]))}\n`;
}

function malformedNote(reason: string): CounterfoilError {
  return new CounterfoilError("bad_checkpoint", `the checkpoint is not a signed note: ${reason}`);
}
