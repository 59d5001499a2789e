import * as v from "valibot";
import { openSignedHead, type SignedHead } from "../checkpoint/checkpoint.js";
import type { Trust } from "../checkpoint/trust.js";
import { equalBytes } from "../crypto/bytes.js";
import { CounterfoilError, rethrowIfBug, within } from "../errors.js";
import { emptyRoot } from "../merkle/hash.js";
import { prefixRoot, type Proof, type TreeHead } from "../merkle/verify.js";
import { checkVersion, isOfFormat } from "../receipt/document.js";
import { type Json, parseJsonText } from "../receipt/json.js";
import { shaped } from "../receipt/shape.js";

// A conflict file holds checkpoints of one log that someone could not fit into one history.

const FORMAT = "counterfoil.conflict";
const VERSION = 1;

const Conflict = v.strictObject({
  format: v.literal(FORMAT),
  version: v.literal(VERSION),
  checkpoints: v.pipe(v.array(v.string()), v.minLength(1), v.maxLength(2)),
  /** What the larger tree holds in place of the smaller one, as `prefixRoot` reads it. */
  proof: v.array(v.string()),
});

/** Two checkpoints that a trusted log signed, and that cannot both be true. */
export interface ProvedConflict {
  older: SignedHead;
  newer: SignedHead;
}

export function isConflict(value: Json): boolean {
  return isOfFormat(value, FORMAT);
}

export function formatConflict(
  heads: readonly Pick<SignedHead, "size" | "note">[],
  proof: Proof = [],
): string {
  const checkpoints = heads.toSorted((a, b) => a.size - b.size).map(({ note }) => note);
  return `${JSON.stringify({ format: FORMAT, version: VERSION, checkpoints, proof }, null, 2)}\n`;
}

/** True only if no one history has both trees. Where their sizes differ, that takes the `proof`. */
export function areInConflict(older: TreeHead, newer: TreeHead, proof: Proof): boolean {
  if (older.size === 0) return !equalBytes(older.root, emptyRoot());
  try {
    const root = older.size === newer.size ? newer.root : prefixRoot(older.size, newer, proof);
    return !equalBytes(older.root, root);
  } catch (error) {
    rethrowIfBug(error);
    return false;
  }
}

/**
 * Proves that a trusted log signed two histories. An accusation that does not hold says nothing of the log,
 * so every failure is of the kind "unchecked".
 */
export function verifyConflict(text: string, trust: Trust): ProvedConflict {
  const value = within(UNPROVED, () => parseJsonText(text), "conflict_unproved");
  return readConflict(value, trust);
}

export function readConflict(value: Json, trust: Pick<Trust, "logs">): ProvedConflict {
  const { older, newer, proof } = openConflict(value, trust);
  if (older.origin !== newer.origin) throw unproved("its checkpoints are of two logs");
  if (areInConflict(older, newer, proof)) return { older, newer };
  throw unproved(
    older.size === newer.size
      ? "the log signed what it holds, but that is one tree"
      : `the log signed trees of ${older.size} and ${newer.size} entries, but the file does not show that they differ; if the log is honest, it can prove that the larger extends the smaller`,
  );
}

/** Checks only that the log signed. A lone checkpoint is both the older and the newer. */
export function openConflict(value: Json, trust: Pick<Trust, "logs">): ProvedConflict & { proof: Proof } {
  checkVersion(value, "the conflict file", VERSION);
  const read = () => {
    const { checkpoints, proof } = shaped(Conflict, value, "the file");
    const heads = checkpoints.map((note) => openSignedHead(note, trust)).sort((a, b) => a.size - b.size);
    const [older, newer = older] = heads as [SignedHead, SignedHead?];
    return { older, newer, proof };
  };
  return within(UNPROVED, read, "conflict_unproved");
}

const UNPROVED = "this proves no misbehaviour";

function unproved(reason: string): CounterfoilError {
  return new CounterfoilError("conflict_unproved", `${UNPROVED}: ${reason}`);
}
