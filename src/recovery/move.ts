import { existsSync } from "node:fs";
import { rename, rm } from "node:fs/promises";
import { join } from "node:path";
import type { SignedHead } from "../checkpoint/checkpoint.js";
import { equalBytes, hex } from "../crypto/bytes.js";
import { randomBytes } from "../crypto/index.js";
import { CounterfoilError } from "../errors.js";
import { createFile, readIfThere, syncFolder, unusedPath } from "../keyfile/files.js";
import { loadSigner } from "../keyfile/keys.js";
import { recordOf, withDatabase } from "../ledger/data.js";
import { readHead } from "../ledger/head.js";
import type { Paths } from "../ledger/paths.js";
import { readStopped, removeCopies } from "../store/level-copy.js";
import { requireNotStopped, requireUnchanged } from "../store/postgres-standing.js";
import type { Reads } from "../store/store.js";

// Moving a log is a restore while its old store still stands. That store must be exactly at the backup, and is
// retired before the new one can sign. The folder is then as after a lost disk: no data, and the last checkpoint.

export interface OldStore {
  /** Throws unless it is at the backup's checkpoint, and brings the folder's record up to that. */
  check(): Promise<void>;
  /** Checks again while nothing can commit, and then nothing ever can. */
  retire(): Promise<void>;
}

export function oldFolderData(paths: Paths, head: SignedHead): OldStore {
  return {
    check: () => readStopped(paths.data, (stored) => requireAt(head, stored, paths)),
    retire: () =>
      readStopped(paths.data, async (stored) => {
        await requireAt(head, stored, paths);
        const kept = unusedPath(`${paths.data}.moved`);
        await rename(paths.data, kept);
        await createFile(
          join(kept, "MOVED"),
          "This log went on in PostgreSQL. This copy must never be served.\n",
        );
        await removeCopies(kept);
      }),
  };
}

export function oldDatabase(paths: Paths, url: string, head: SignedHead): OldStore {
  const claim = `${paths.database}.moving`;
  const amend = (retires: boolean) =>
    withDatabase(paths, url, async (store) => {
      // If this is cut off just after the database is retired, the claim lets this folder, and no other, try again.
      if (retires && !existsSync(claim)) await createFile(claim, hex.encode(randomBytes(16)));
      const reason = `its log was moved elsewhere (${(await readIfThere(claim)) ?? "unclaimed"})`;
      await store.amend(async (rows, standing) => {
        const { stopped } = standing;
        // The backup is whole, so damage here is no reason to stay.
        if (stopped?.reason !== reason && stopped?.kind !== "damaged") requireNotStopped(standing);
        requireUnchanged(standing);
        await requireAt(head, rows, paths);
        return retires ? { kind: "moved", reason } : stopped;
      });
    });
  return {
    check: () => amend(false),
    async retire() {
      await amend(true);
      await rename(paths.lastSeen, paths.lastCheckpoint);
      await Promise.all([rm(claim), rm(paths.database), syncFolder(paths.secrets)]);
    },
  };
}

async function requireAt(backup: SignedHead, stored: Reads, paths: Paths): Promise<void> {
  const { publicKey } = await loadSigner(paths.logKey);
  const record = recordOf(paths, publicKey);
  const head = await readHead(stored, publicKey, (await record.read()).largest);
  if (!equalBytes(head.root, backup.root)) {
    throw new CounterfoilError(
      "usage",
      `the backup, of ${backup.size} entries, is not the log as it is now, with ${head.size}. To move it, stop it everywhere, and then make a new backup`,
    );
  }
  // The backup has shown this tree already.
  await record.write(head.note);
}
