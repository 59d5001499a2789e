import { readText } from "../keyfile/files.js";
import { recordOf } from "../ledger/data.js";
import { scanStored } from "../ledger/entries.js";
import { openOwnCheckpoint } from "../ledger/head.js";
import type { Paths } from "../ledger/paths.js";
import type { Reads } from "../store/store.js";
import type { Entries } from "./backup-file.js";

// What can be had from a folder that may be damaged.

const STEP = 1024;

/** Unchecked. A damaged logging time must not cost the entries, so it becomes the one before. */
export async function* storedEntries(
  store: Reads,
  from: number,
  to: number,
  onDamagedTime?: (index: number) => void,
): Entries {
  let last = 0;
  for (let start = from; start < to; start += STEP) {
    yield (await scanStored(store, start, Math.min(start + STEP, to))).map(({ index, leaf, loggedAt }) => {
      if (Number.isNaN(loggedAt)) onDamagedTime?.(index);
      else last = loggedAt;
      return { leaf, loggedAt: last };
    });
  }
}

/** The checkpoints that it keeps outside its data, as far as they can be read. */
export async function signedIn(paths: Paths, logKey: Uint8Array) {
  const orNone = () => undefined;
  const cosigned = readText(paths.cosigned, "").then((note) => openOwnCheckpoint(note, logKey));
  return {
    cosigned: await cosigned.catch(orNone),
    signed: await recordOf(paths, logKey).read().catch(orNone),
  };
}
