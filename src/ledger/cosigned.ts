import { openCheckpoint, type SignedHead } from "../checkpoint/checkpoint.js";
import { formatVerifierKey, lineOf, parseNote } from "../checkpoint/note.js";
import type { Trust } from "../checkpoint/trust.js";
import { readIfThere, replaceFile } from "../keyfile/files.js";
import type { Sharing } from "../store/store.js";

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

/** Where the newest checkpoint that met the quorum is kept. It is only a cache: witnesses can sign again. */
export interface CosignedCache {
  name: string;
  read(): Promise<string | undefined>;
  write(head: SignedHead): Promise<void>;
}

/** In a shared store, or else in the file. */
export function cosignedCache(path: string, shared: Sharing | undefined): CosignedCache {
  if (!shared)
    return { name: path, read: () => readIfThere(path), write: ({ note }) => replaceFile(path, [note]) };
  return {
    name: "the database's cosigned checkpoint",
    read: async () => (await shared.look({ confirm: false })).cosigned,
    write: (head) => shared.keepCosigned(head),
  };
}
