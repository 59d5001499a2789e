import { concat, readUint64, uint64, utf8 } from "../crypto/bytes.js";
import { type Signer, signWith, verifySignature } from "../crypto/index.js";
import { verifyMlDsa44 } from "../crypto/ml-dsa.js";
import { CounterfoilError } from "../errors.js";
import { parseCheckpointText } from "./body.js";
import {
  COSIGNATURE,
  formatLine,
  ML_DSA_44,
  type Note,
  noteKey,
  type NoteKey,
  signaturesBy,
} from "./note.js";

// Timestamped signatures on a checkpoint (c2sp.org/tlog-cosignature).

export function isCosigner({ type }: NoteKey): boolean {
  return type === COSIGNATURE || type === ML_DSA_44;
}

/**
 * When `key` cosigned the note, in Unix seconds, where 0 says nothing of when. Undefined if it did not, or if
 * its algorithm is unknown. A false line of that key throws.
 */
export function cosignedAt(note: Note, key: NoteKey): number | undefined {
  if (!isCosigner(key)) return undefined;
  const times = signaturesBy(note, key).map((bytes) => {
    const time = readUint64(bytes);
    if (Number.isSafeInteger(time) && isTrue(bytes.subarray(8), note.text, time, key)) return time;
    throw new CounterfoilError("bad_checkpoint", `the checkpoint's cosignature by ${key.name} is false`);
  });
  return times.length > 0 ? Math.max(...times) : undefined;
}

export async function cosignLine(text: string, time: number, name: string, signer: Signer): Promise<string> {
  const signature = await signWith(signer, ed25519Message(text, time));
  return formatLine(noteKey(name, COSIGNATURE, signer.publicKey), concat([uint64(time), signature]));
}

function isTrue(signature: Uint8Array, text: string, time: number, key: NoteKey): boolean {
  if (key.type === COSIGNATURE) return verifySignature(signature, ed25519Message(text, time), key.publicKey);
  const message = mlDsaMessage(text, time, key.name);
  return message !== undefined && verifyMlDsa44(signature, message, key.publicKey);
}

function ed25519Message(text: string, time: number): Uint8Array {
  return utf8(`cosignature/v1\ntime ${time}\n${text}`);
}

/** A checkpoint is signed as the subtree from 0 to its size. Undefined if a name is too long to be signed. */
function mlDsaMessage(text: string, time: number, cosigner: string): Uint8Array | undefined {
  const { origin, size, root } = parseCheckpointText(text);
  const [name, log] = [utf8(cosigner), utf8(origin)];
  if (name.length > 255 || log.length > 255) return undefined;
  return concat([
    utf8("subtree/v1\n\0"),
    Uint8Array.of(name.length, ...name),
    uint64(time),
    Uint8Array.of(log.length, ...log),
    uint64(0),
    uint64(size),
    root,
  ]);
}
