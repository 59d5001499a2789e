import { openSignedHead, type SignedHead, unverifiedHead } from "../checkpoint/checkpoint.js";
import { ED25519, noteKey } from "../checkpoint/note.js";
import { readUint64, textOf } from "../crypto/bytes.js";
import type { Signer } from "../crypto/index.js";
import { CounterfoilError, newerFormat, within } from "../errors.js";
import type { Store } from "../store/store.js";
import * as layout from "./layout.js";

/** The stored checkpoint, verified under the log's own key. */
export async function readHead(store: Store, signer: Signer): Promise<SignedHead> {
  const [version] = await store.get([layout.PRIMARY_VERSION_KEY]);
  if (version && readUint64(version) > layout.PRIMARY_VERSION)
    throw newerFormat("the data", readUint64(version), layout.PRIMARY_VERSION);
  const [checkpoint, later] = await store.scan({ ...layout.CHECKPOINTS, limit: 2 });
  if (!version || !checkpoint) {
    throw new CounterfoilError("bad_folder", "the database holds no log: it has no version or no checkpoint");
  }
  const [key, note] = checkpoint;
  if (later) {
    throw new CounterfoilError(
      "damaged",
      `the data has lost the commit that began at entry ${readUint64(key, 1)}, though it has later ones`,
    );
  }
  const place = "the data is damaged, or belongs to another log key";
  return within(place, () => openOwnCheckpoint(textOf(note), signer.publicKey), "bad_folder");
}

/** Verifies a checkpoint under the log's key, whatever origin it names. */
export function openOwnCheckpoint(note: string, publicKey: Uint8Array): SignedHead {
  const { origin } = unverifiedHead(note);
  return openSignedHead(note, { logs: [{ key: noteKey(origin, ED25519, publicKey) }] });
}
