import type { Signed } from "../crypto/binding.js";
import { base64url } from "../crypto/bytes.js";
import { ALGORITHMS, verifyMany } from "../crypto/index.js";
import { present } from "../errors.js";
import type { Entry } from "./entry.js";

// Verifiers judge entries one at a time, in order. This only does the costly part of `findSigner` beforehand, side by
// side. It decides nothing: a signature that it does not confirm is verified in its turn.

/** Enough to keep the threads busy, while one batch is judged. */
const AHEAD_BYTES = 512 << 10;
const LEAST_BATCH_BYTES = 32 << 10;

/** An entry that has been read, if it could be, and what judges it. */
export interface Step<Result> {
  entry?: Entry | undefined;
  judge: () => Result;
}

/** A fault in reading is thrown only when the step is judged, so faults come in order. */
export function stepOf<Read extends { entry: Entry | undefined }, Result>(
  read: () => Read,
  judge: (read: Read) => Result,
): Step<Result> {
  try {
    const value = read();
    return { entry: value.entry, judge: () => judge(value) };
  } catch (error) {
    return {
      judge() {
        throw error;
      },
    };
  }
}

type KeyWithId = (id: string) => string | undefined;

/** The same batches, and then any failure to give more. */
export async function* verifiedAhead<S extends Step<unknown>>(
  batches: AsyncIterable<S[]>,
  keyWithId: KeyWithId,
): AsyncGenerator<S[]> {
  const ahead: { bytes: number; verifying: Promise<S[]> }[] = [];
  const rest = () => ahead.map(({ verifying }) => verifying);
  try {
    for await (const batch of batches) {
      const bytes = batch.reduce((sum, { entry }) => sum + (entry?.leaf.length ?? 0), LEAST_BATCH_BYTES);
      ahead.push({ bytes, verifying: verifyAhead(batch, keyWithId).then(() => batch) });
      while (ahead.slice(1).reduce((sum, each) => sum + each.bytes, 0) > AHEAD_BYTES)
        yield await present(ahead.shift()).verifying;
    }
  } catch (error) {
    yield* rest();
    throw error;
  }
  yield* rest();
}

export async function verifyAhead(steps: readonly Step<unknown>[], keyWithId?: KeyWithId): Promise<void> {
  const tries = [];
  for (const { entry } of steps) {
    if (!entry) continue;
    const { key: named } = entry.claims;
    const key = "id" in named ? keyWithId?.(named.id) : named.publicKey;
    const bytes = base64url.decode(key ?? "", ALGORITHMS.Ed25519.keyBytes);
    if (bytes) tries.push({ entry, key, signed: [entry.signature, entry.signed, bytes] satisfies Signed });
  }
  const verdicts = await verifyMany(tries.map(({ signed }) => signed));
  for (const [i, { entry, key }] of tries.entries()) if (verdicts[i]) entry.verifiedBy = key;
}
