import type { Signer } from "../crypto/index.js";
import { CounterfoilError, quote } from "../errors.js";
import type { TreeHead } from "../merkle/verify.js";
import { checkpointText, parseCheckpointText } from "./body.js";
import { cosignedAt, cosignLine } from "./cosignature.js";
import { checkSignature, COSIGNATURE, noteKey, parseNote, signaturesBy, signLine } from "./note.js";
import { meetsQuorum, type Trust } from "./trust.js";

/** How far ahead of the verifier's clock a signed time may be, and still show that a checkpoint is recent. */
const CLOCK_SKEW_SECONDS = 300;

/** A tree head with the note that signs it (c2sp.org/tlog-checkpoint). */
export interface SignedHead extends TreeHead {
  readonly origin: string;
  readonly note: string;
  /** When the log says it signed, in Unix seconds. Logs other than Counterfoil's do not say. */
  readonly time: number | undefined;
}

/** A checkpoint that a trusted log signed. */
export interface Checkpoint extends SignedHead {
  /** The trust file's witnesses that cosigned it, and when. A time of 0 does not say when. */
  readonly witnesses: readonly { name: string; time: number }[];
  /** False only if the trust file has a quorum and these witnesses do not make it. */
  readonly quorumMet: boolean;
  /** Witnessed only if the trust file has a quorum and they do. */
  readonly status: "logged" | "witnessed";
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
    const at = cosignedAt(note, key);
    return at === undefined ? [] : [{ name, time: at }];
  });
  const quorumMet = meetsQuorum(trust, witnesses);
  const status = quorumMet && trust.quorum !== "none" ? "witnessed" : "logged";
  return { origin, size, root, note: signed, time, witnesses, quorumMet, status };
}

/** Verifies the log's signature alone, so that a false line under a witness's name cannot excuse the log. */
export function openSignedHead(signed: string, { logs }: Pick<Trust, "logs">): SignedHead {
  return openCheckpoint(signed, { logs, witnesses: [], groups: [], quorum: "none" });
}

/** It verifies nothing: for a note that was verified before it was kept, or to learn whose key to try. */
export function unverifiedHead(note: string): Omit<SignedHead, "time"> {
  return { ...parseCheckpointText(parseNote(note).text), note };
}

export function requireQuorum(checkpoint: Checkpoint): void {
  if (checkpoint.quorumMet) return;
  const names = checkpoint.witnesses.map(({ name }) => name).join(", ") || "no witness";
  throw new CounterfoilError(
    "quorum_not_met",
    `the log signed this checkpoint, but the trust file's quorum is not met: ${names} cosigned it`,
  );
}

/**
 * Throws unless the quorum is met, and with `maxAge`, by cosignatures of the last so many seconds: so that
 * recently, those witnesses had seen no larger tree. Under "quorum none", the log's own time or any witness's will do.
 */
export function requireFresh(
  checkpoint: Checkpoint,
  trust: Trust,
  maxAge: number | undefined,
  now = Date.now(),
): void {
  requireQuorum(checkpoint);
  if (maxAge === undefined) return;
  const seconds = Math.floor(now / 1000);
  const isDated = (time: number) => time > 0 && time <= seconds + CLOCK_SKEW_SECONDS;
  const dated = checkpoint.witnesses.filter(({ time }) => isDated(time));
  const isQuorumSince = (since: number) =>
    meetsQuorum(
      trust,
      dated.filter(({ time }) => time >= since),
    );
  const isWitnessed = checkpoint.status === "witnessed";
  const times = [...dated.map(({ time }) => time), isWitnessed ? 0 : (checkpoint.time ?? 0)];
  const age = seconds - Math.max(...times.filter(isDated).filter(isQuorumSince));
  if (age <= maxAge) return;

  const by = isWitnessed ? "cosigned by a quorum" : "signed";
  const found = Number.isFinite(age)
    ? `was last ${by} ${age} seconds ago, and the limit is ${maxAge}`
    : `was ${by} at no stated time, or at one that is ahead of this clock`;
  const cause = isWitnessed ? "the log may be frozen" : "a log without witnesses signs only when it grows";
  throw new CounterfoilError("stale_checkpoint", `the checkpoint ${found}; ${cause}`);
}
