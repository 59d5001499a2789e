import { requireFresh } from "../checkpoint/checkpoint.js";
import type { Trust } from "../checkpoint/trust.js";
import { textOf } from "../crypto/bytes.js";
import { CounterfoilError, rethrowIfBug } from "../errors.js";
import { type Entry, findSigner, readEntry } from "../receipt/entry.js";
import { MAX_TEXT_BYTES, parseJson } from "../receipt/json.js";
import type { PinnedKey } from "../receipt/keys.js";
import type { Chunks } from "../receipt/split.js";
import { peek } from "../receipt/stream.js";
import type { LooseDisclosures } from "./disclosures.js";
import { checkPinned } from "./receipts.js";
import { type ProvedLeaf, TLOG_PROOF, verifyTlogProof } from "./tlog-proof.js";

export interface ProofVerdict extends ProvedLeaf {
  /** If the proved bytes are a receipt. */
  entry: Entry | undefined;
  /** The key that signed it, if that could be checked. */
  publicKey: string | undefined;
  /** Whether the caller named that key, and not just the receipt itself. */
  isPinned: boolean;
}

export interface Expectations {
  trust: Trust | undefined;
  /** With `trust` too, the receipts in a bundle or a proof must be signed by one of these. */
  keys: readonly PinnedKey[];
  /** Each is checked when its receipt is seen. */
  disclosures?: LooseDisclosures | undefined;
  /** In seconds. */
  maxAge?: number | undefined;
  /** The entry that a C2SP proof is about, if it travels apart. */
  entry?: Uint8Array | undefined;
}

export function startsTlogProof(start: Uint8Array): boolean {
  return new TextDecoder().decode(start.subarray(0, 64)).trimStart().startsWith(TLOG_PROOF);
}

/** A proof may be about any bytes. Where they are a receipt, a false signature must not pass as verified. */
export async function judgeProofFile(
  chunks: Chunks,
  trust: Trust,
  { keys, maxAge, entry: given }: Expectations,
): Promise<ProofVerdict> {
  const { start: bytes } = await peek(chunks, MAX_TEXT_BYTES + 1);
  if (bytes.length > MAX_TEXT_BYTES)
    throw new CounterfoilError("usage", "a C2SP proof may have at most 1 MiB");
  // A receipt is logged in its canonical form, however its file is laid out.
  const proved = verifyTlogProof(textOf(bytes), trust, given && (asEntry(given)?.leaf ?? given));
  const entry = asEntry(proved.leaf);
  const isPinned = keys.length > 0;
  if (isPinned && !entry)
    throw new CounterfoilError("unknown_key", "the entry is not a receipt, so no key signed it");

  let publicKey;
  if (entry && isPinned) ({ publicKey } = checkPinned(entry, keys));
  else if (entry && "publicKey" in entry.claims.key)
    publicKey = findSigner(entry, [entry.claims.key.publicKey]);
  requireFresh(proved.checkpoint, trust, maxAge);
  return { ...proved, entry, publicKey, isPinned };
}

function asEntry(bytes: Uint8Array): Entry | undefined {
  try {
    return readEntry(parseJson(bytes));
  } catch (error) {
    rethrowIfBug(error);
    return undefined;
  }
}
