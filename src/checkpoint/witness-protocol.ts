import { base64, hex, utf8 } from "../crypto/bytes.js";
import { sha256 } from "../crypto/index.js";
import { CounterfoilError } from "../errors.js";
import { HASH_BYTES } from "../merkle/hash.js";
import type { Proof } from "../merkle/verify.js";
import { parseDecimal } from "./body.js";

// What logs and witnesses say to each other (c2sp.org/tlog-witness).

/** Of a request or a reply: room for the 16 signatures of 5 kB that a note may have. */
export const MAX_MESSAGE_BYTES = 128 << 10;
const MAX_PROOF_HASHES = 63;

export interface Submission {
  /** The size that the sender takes the witness to have cosigned last. */
  old: number;
  proof: Proof;
  note: string;
}

export function formatSubmission({ old, proof, note }: Submission): string {
  return [`old ${old}`, ...proof, "", note].join("\n");
}

/** The note is not read yet. */
export function parseSubmission(text: string): Submission {
  const gap = text.indexOf("\n\n");
  const [first = "", ...proof] = text.slice(0, gap).split("\n");
  const old = first.startsWith("old ") ? parseDecimal(first.slice("old ".length)) : undefined;
  const areHashes =
    proof.length <= MAX_PROOF_HASHES && proof.every((hash) => base64.decode(hash, HASH_BYTES));
  if (gap >= 0 && old !== undefined && areHashes) return { old, proof, note: text.slice(gap + 2) };
  throw new CounterfoilError(
    "malformed",
    `the body is "old SIZE", up to ${MAX_PROOF_HASHES} base64 hashes, an empty line and a checkpoint`,
  );
}

/** How a witness's monitoring endpoint names a log. */
export function originHash(origin: string): string {
  return hex.encode(sha256(utf8(origin)));
}
