import { writeSync } from "node:fs";
import { open } from "node:fs/promises";
import type { SignedHead } from "../checkpoint/checkpoint.js";
import { textOf } from "../crypto/bytes.js";
import { CounterfoilError, rethrowIfBug } from "../errors.js";
import { createFile } from "../keyfile/files.js";
import { openOwnCheckpoint } from "./head.js";
import type { CheckpointRecord } from "./log.js";

// Two slots, written in turn and in place, each a checkpoint padded with spaces. A write that is torn spoils
// only its own slot, whose signature then fails, and the other still holds the last head that anyone saw.

/** A disk page, so that a write to one slot never touches the other. */
const SLOT_BYTES = 4096;

export function createLastCheckpoint(path: string): Promise<void> {
  return createFile(path, " ".repeat(2 * SLOT_BYTES));
}

export async function openLastCheckpoint(path: string, logKey: Uint8Array): Promise<CheckpointRecord> {
  const file = await open(path, "r+");
  let nextSlot = 0;

  async function readSlot(slot: number): Promise<SignedHead | undefined> {
    const { buffer } = await file.read(Buffer.alloc(SLOT_BYTES, " "), 0, SLOT_BYTES, slot * SLOT_BYTES);
    try {
      return openOwnCheckpoint(`${textOf(buffer).trimEnd()}\n`, logKey);
    } catch (error) {
      rethrowIfBug(error);
      return undefined;
    }
  }

  return {
    async read() {
      const [first, second] = [await readSlot(0), await readSlot(1)];
      const newest = (second?.size ?? -1) > (first?.size ?? -1) ? second : first;
      if (!newest)
        throw new CounterfoilError("bad_folder", `${path} holds no checkpoint that this log's key signed`);
      nextSlot = newest === first ? 1 : 0;
      return newest;
    },
    async write(note) {
      const slot = Buffer.alloc(SLOT_BYTES, " ");
      slot.write(note);
      // This only reaches the page cache; the wait is in the sync, which is off the main thread.
      const written = writeSync(file.fd, slot, 0, SLOT_BYTES, nextSlot * SLOT_BYTES);
      if (written < SLOT_BYTES) throw new Error(`only ${written} bytes reached ${path}`);
      await file.datasync();
      nextSlot = 1 - nextSlot;
    },
    close: () => file.close(),
  };
}
