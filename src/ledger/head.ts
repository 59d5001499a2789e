import { openSignedHead, type SignedHead, unverifiedHead } from "../checkpoint/checkpoint.js";
import { ED25519, noteKey } from "../checkpoint/note.js";
import { equalBytes, readUint64, textOf } from "../crypto/bytes.js";
import { CounterfoilError, newerFormat, within } from "../errors.js";
import type { Reads, Store } from "../store/store.js";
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
  if (signed > head.size)
    throw new RolledBack(`is behind last-checkpoint: it has ${head.size} entries`, signed);
  return head;
}

/** The last checkpoint before any commit that was lost. */
export async function readUnbroken(
  store: Reads,
  logKey: Uint8Array,
): Promise<{ head: SignedHead; hasLater: boolean }> {
  const [[version], [checkpoint, later]] = await Promise.all([
    store.get([layout.PRIMARY_VERSION_KEY]),
    store.scan({ ...layout.CHECKPOINTS, limit: 2 }),
  ]);
  if (version && readUint64(version) > layout.PRIMARY_VERSION)
    throw newerFormat("the data", readUint64(version), layout.PRIMARY_VERSION);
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
    throw new RolledBack("differs from last-checkpoint: it holds another history", signed.size);
}

export class RolledBack extends CounterfoilError {
  /** The size of the tree that the data lacks. */
  readonly signed: number;

  constructor(how: string, signed: number) {
    super(
      "bad_folder",
      `the data ${how}, and this key has signed a log of ${signed}. Going on would sign two histories. ${WAYS_ON}`,
    );
    this.signed = signed;
  }
}

export const ONLY_A_SUCCESSOR =
  'To go on in a successor log, take your newest backup, or make one now under a new name with "counterfoil backup"; ' +
  'then move the data aside, and run "counterfoil restore"';

export const WAYS_ON = `Put the newest data back if you can. ${ONLY_A_SUCCESSOR}`;

/** For `catch`. Where a shared store has lost what this node showed, nodes that never saw that must stop too. */
export function objectOn({ shared }: Store): (error: unknown) => Promise<never> {
  return async (error) => {
    if (!(shared && error instanceof RolledBack)) throw error;
    await shared.stop({
      kind: "conflict",
      reason: `it lacks the tree of ${error.signed} entries that a node has shown`,
    });
    // This says so, and what to do.
    await shared.look({ confirm: false });
    throw error;
  };
}
