import { parseDecimal } from "../checkpoint/body.js";
import { type Checkpoint, openCheckpoint, requireQuorum } from "../checkpoint/checkpoint.js";
import { LINE_END, type Trust } from "../checkpoint/trust.js";
import { base64 } from "../crypto/bytes.js";
import { CounterfoilError, quote, within } from "../errors.js";
import { leafHash } from "../merkle/hash.js";
import { checkInclusion, type Proof } from "../merkle/verify.js";

// c2sp.org/tlog-proof, with the entry as its extra data.

export const TLOG_PROOF = "c2sp.org/tlog-proof@";
const HEADER = `${TLOG_PROOF}v1`;

export interface ProvedLeaf {
  index: number;
  /** The entry's bytes. */
  leaf: Uint8Array;
  checkpoint: Checkpoint;
}

export function formatTlogProof({ index, leaf, checkpoint }: ProvedLeaf, proof: Proof): string {
  return [HEADER, `extra ${base64.encode(leaf)}`, `index ${index}`, ...proof, "", checkpoint.note].join("\n");
}

/**
 * Proves that `entry`, or else the proof's extra data, is in a tree that a trusted log signed and its quorum
 * cosigned. It says nothing of what the entry is or who signed it.
 */
export function verifyTlogProof(text: string, trust: Trust, entry?: Uint8Array): ProvedLeaf {
  // No signed line can hold a carriage return, so an editor's line ends change nothing.
  const [header = "", ...lines] = text.trim().split(LINE_END);
  if (header !== HEADER) {
    const code = header.startsWith(TLOG_PROOF) ? "unsupported_version" : "unsupported_format";
    throw new CounterfoilError(code, `the first line is ${quote(header)}, and this release reads ${HEADER}`);
  }
  const field = (name: string) =>
    lines[0]?.startsWith(`${name} `) ? lines.shift()?.slice(name.length + 1) : undefined;
  const [extra, index, gap] = [field("extra"), parseDecimal(field("index") ?? ""), lines.indexOf("")];
  const carried = base64.decode(extra ?? "");
  if (!carried || index === undefined || gap < 0) {
    throw new CounterfoilError(
      "malformed",
      'after its first line a proof has "extra BASE64" or not, "index N", hashes, an empty line and a checkpoint',
    );
  }

  const checkpoint = openCheckpoint(`${lines.slice(gap + 1).join("\n")}\n`, trust);
  if (!entry && extra === undefined)
    throw new CounterfoilError("usage", "this proof does not carry its entry; name that file with --entry");
  const leaf = entry ?? carried;
  within(
    entry ? "the given entry" : "its extra data, taken as the entry since no --entry names another",
    () => checkInclusion(leafHash(leaf), index, lines.slice(0, gap), checkpoint),
  );
  requireQuorum(checkpoint);
  return { index, leaf, checkpoint };
}
