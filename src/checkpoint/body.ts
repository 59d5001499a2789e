import { base64 } from "../crypto/bytes.js";
import { CounterfoilError } from "../errors.js";
import { HASH_BYTES } from "../merkle/hash.js";
import type { TreeHead } from "../merkle/verify.js";

// The signed text of a checkpoint (c2sp.org/tlog-checkpoint).

export function checkpointText(origin: string, { size, root }: TreeHead): string {
  return `${origin}\n${size}\n${base64.encode(root)}\n`;
}

/** Reads without verifying. Lines after the third are signed but mean nothing to us. */
export function parseCheckpointText(text: string): TreeHead & { origin: string } {
  const [origin, decimal = "", encodedRoot = "", ...rest] = text.slice(0, -1).split("\n");
  const [size, root] = [parseDecimal(decimal), base64.decode(encodedRoot, HASH_BYTES)];
  if (!origin || size === undefined || !root || rest.includes("")) {
    throw new CounterfoilError(
      "bad_checkpoint",
      "the checkpoint's lines are not an origin, a size and a root",
    );
  }
  return { origin, size, root };
}

/** A size or an index as C2SP formats spell it. Undefined for anything else, or past 2^53 - 1. */
export function parseDecimal(text: string): number | undefined {
  return /^(0|[1-9]\d*)$/.test(text) && Number.isSafeInteger(Number(text)) ? Number(text) : undefined;
}
