import { openCheckpoint, type SignedHead } from "../checkpoint/checkpoint.js";
import { formatVerifierKey, lineOf, parseNote } from "../checkpoint/note.js";
import type { Trust } from "../checkpoint/trust.js";

/** One of the log's checkpoints, with the cosignature lines gathered for it, each verified, by verifier key. */
export interface Cosigned {
  head: SignedHead;
  lines: Map<string, string>;
}

/** Takes apart a note that `signedHead` made. It throws unless the log signed it. */
export function openCosigned(note: string, trust: Trust): Cosigned {
  const { witnesses, ...head } = openCheckpoint(note, trust);
  const parsed = parseNote(note);
  const cosigners = trust.witnesses.filter(({ name }) => witnesses.some((each) => each.name === name));
  const lines = new Map(cosigners.map(({ key }) => [formatVerifierKey(key), lineOf(parsed, key)]));
  return {
    head: { ...head, note: [...lines.values()].reduce((rest, line) => rest.replace(line, ""), note) },
    lines,
  };
}

export function signedHead({ head, lines }: Cosigned): SignedHead {
  return { ...head, note: head.note + [...lines.values()].join("") };
}
