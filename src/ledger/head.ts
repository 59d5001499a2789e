import { openSignedHead, type SignedHead, unverifiedHead } from "../checkpoint/checkpoint.js";
import { ED25519, noteKey } from "../checkpoint/note.js";
import { equalBytes, readUint64, textOf } from "../crypto/bytes.js";
import { CounterfoilError, newerFormat, within } from "../errors.js";
import type { Reads } from "../store/store.js";
import * as layout from "./layout.js";

/** The stored checkpoint, verified under the log's own key. It throws if the key has `signed` a larger tree. */
export async function readHead(store: Reads, logKey: Uint8Array, signed: number): Promise<SignedHead> {
  const { head, hasLater } = await readUnbroken(store, logKey);
  if (hasLater) {
    throw new CounterfoilError(
      "damaged",
      `the data has lost the commit that began at entry ${head.size}, though it has later ones`,
    );
  }
  if (signed > head.size) throw rolledBack(`is behind last-checkpoint: it has ${head.size} entries`, signed);
  return head;
}

/** The last checkpoint before any commit that was lost. */
export async function readUnbroken(
  store: Reads,
  logKey: Uint8Array,
): Promise<{ head: SignedHead; hasLater: boolean }> {
  const [version] = await store.get([layout.PRIMARY_VERSION_KEY]);
  if (version && readUint64(version) > layout.PRIMARY_VERSION)
    throw newerFormat("the data", readUint64(version), layout.PRIMARY_VERSION);
  const [checkpoint, later] = await store.scan({ ...layout.CHECKPOINTS, limit: 2 });
  if (!version || !checkpoint)
    throw new CounterfoilError("damaged", "the database holds no log: it has no version or no checkpoint");
  const place = "the data is damaged, or belongs to another log key";
  const head = within(place, () => openOwnCheckpoint(textOf(checkpoint[1]), logKey), "damaged");
  return { head, hasLater: later !== undefined };
}

/** Verifies a checkpoint under the log's key, whatever origin it names. */
export function openOwnCheckpoint(note: string, publicKey: Uint8Array): SignedHead {
  const { origin } = unverifiedHead(note);
  return openSignedHead(note, { logs: [{ key: noteKey(origin, ED25519, publicKey) }] });
}

/** Throws unless the tree that the data gives at `signed.size` is the one that was signed. */
export function requireSameHistory(data: { origin: string; root: Uint8Array }, signed: SignedHead): void {
  if (data.origin !== signed.origin || !equalBytes(data.root, signed.root))
    throw rolledBack("differs from last-checkpoint: it holds another history", signed.size);
}

function rolledBack(how: string, signed: number): CounterfoilError {
  return new CounterfoilError(
    "bad_folder",
    `the data ${how}, and this key has signed a log of ${signed}. Going on would sign two histories. ${WAYS_ON}`,
  );
}

export const ONLY_A_SUCCESSOR =
  'To go on in a successor log, take your newest backup, or make one now under a new name with "counterfoil backup"; ' +
  'then move the data aside, and run "counterfoil restore"';

export const WAYS_ON = `Put the newest data back if you can. ${ONLY_A_SUCCESSOR}`;
