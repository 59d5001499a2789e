import { base64 } from "../crypto/bytes.js";
import type { Signer } from "../crypto/index.js";
import { CounterfoilError, quote } from "../errors.js";
import { HASH_BYTES } from "../merkle/hash.js";
import type { TreeHead } from "../merkle/verify.js";
import {
  checkSignature,
  COSIGNATURE,
  cosignedAt,
  cosignLine,
  noteKey,
  parseNote,
  signaturesBy,
  signLine,
} from "./note.js";
import { meetsQuorum, type Trust } from "./trust.js";

/** A tree head with the note that signs it (c2sp.org/tlog-checkpoint). */
export interface SignedHead extends TreeHead {
  readonly origin: string;
  readonly note: string;
  /** When the log says it signed, in Unix seconds. Logs other than Counterfoil's do not say. */
  readonly time: number | undefined;
}

/** A checkpoint that a trusted log signed. */
export interface Checkpoint extends SignedHead {
  /** The trust file's witnesses that cosigned it, and when. */
  readonly witnesses: readonly { name: string; time: number }[];
  /** False only if the trust file has a quorum and these witnesses do not make it. */
  readonly quorumMet: boolean;
}

export function checkpointText(origin: string, { size, root }: TreeHead): string {
  return `${origin}\n${size}\n${base64.encode(root)}\n`;
}

/** The log signs twice with one key: a plain line for every C2SP client, and a cosignature that adds the time. */
export async function signCheckpoint(
  origin: string,
  tree: TreeHead,
  time: number,
  log: Signer,
): Promise<SignedHead> {
  const text = checkpointText(origin, tree);
  const lines = await Promise.all([signLine(text, origin, log), cosignLine(text, time, origin, log)]);
  return { origin, size: tree.size, root: tree.root, time, note: `${text}\n${lines.join("")}` };
}

/** Verifies that a trusted log signed the note. The quorum is reported; `requireQuorum` enforces it. */
export function openCheckpoint(signed: string, trust: Trust): Checkpoint {
  const note = parseNote(signed);
  const { origin, size, root } = parseCheckpointText(note.text);

  const keys = trust.logs.map((log) => log.key).filter((key) => key.name === origin);
  // One origin may be listed with several keys; the note's lines say which to use.
  const log = keys.find((key) => signaturesBy(note, key).length > 0) ?? keys[0];
  if (!log) {
    throw new CounterfoilError("no_trusted_key", `the trust file has no key for the log ${quote(origin)}`);
  }
  checkSignature(note, log);
  const time = cosignedAt(note, noteKey(origin, COSIGNATURE, log.publicKey));

  const witnesses = trust.witnesses.flatMap(({ name, key }) => {
    // A witness whose algorithm we cannot check counts for nothing.
    const at = key.type === COSIGNATURE ? cosignedAt(note, key) : undefined;
    return at === undefined ? [] : [{ name, time: at }];
  });
  const quorumMet = meetsQuorum(
    trust,
    witnesses.map(({ name }) => name),
  );
  return { origin, size, root, note: signed, time, witnesses, quorumMet };
}

export function requireQuorum(checkpoint: Checkpoint): void {
  if (checkpoint.quorumMet) return;
  const names = checkpoint.witnesses.map(({ name }) => name).join(", ") || "no witness";
  throw new CounterfoilError(
    "quorum_not_met",
    `the log signed this checkpoint, but the trust file's quorum is not met: ${names} cosigned it`,
  );
}

/** Reads without verifying. Lines after the third are signed but mean nothing to us. */
export function parseCheckpointText(text: string): TreeHead & { origin: string } {
  const [origin, size = "", encodedRoot = "", ...rest] = text.slice(0, -1).split("\n");
  const root = base64.decode(encodedRoot, HASH_BYTES);
  if (
    !origin ||
    !/^(0|[1-9]\d*)$/.test(size) ||
    !Number.isSafeInteger(Number(size)) ||
    !root ||
    rest.includes("")
  ) {
    throw new CounterfoilError(
      "bad_checkpoint",
      "the checkpoint's lines are not an origin, a size and a root",
    );
  }
  return { origin, size: Number(size), root };
}
