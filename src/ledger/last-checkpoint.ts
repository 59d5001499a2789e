import { readFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import type { SignedHead } from "../checkpoint/checkpoint.js";
import { textOf } from "../crypto/bytes.js";
import { CounterfoilError, rethrowIfBug } from "../errors.js";
import { createFile, overwrite } from "../keyfile/files.js";
import { ONLY_A_SUCCESSOR, openOwnCheckpoint } from "./head.js";

// Two slots, written in turn and in place, each a checkpoint padded with spaces. A write that is torn spoils
// only its own slot, whose signature then fails, and the other still holds the last head that anyone saw.

/** A disk page, so that a write to one slot never touches the other. */
const SLOT_BYTES = 4096;
const BLANK = Buffer.alloc(SLOT_BYTES, " ");

export interface Recorded extends SignedHead {
  /** False if a slot is spoiled, which may have held a later one. */
  isWhole: boolean;
  /** The largest size that any slot shows, spoiled or not. */
  largest: number;
}

/** The newest signed checkpoint, kept apart from the store so that a store that went back in time shows. */
export interface CheckpointRecord {
  read(): Promise<Recorded>;
  /** After a `read`, or on a new file. Synced before it resolves. A failure leaves the previous one readable. */
  write(note: string): Promise<void>;
}

export function createLastCheckpoint(path: string): Promise<void> {
  return createFile(path, BLANK.toString().repeat(2));
}

/** On a shared store it is only a lower bound, and nodes on one machine may share the file. */
export function lastCheckpointAt(
  path: string,
  logKey: Uint8Array,
  { isShared = false } = {},
): CheckpointRecord {
  let slots: Buffer[] = [BLANK, BLANK];
  let nextSlot = 0;

  function open(slot: Buffer): SignedHead | undefined {
    try {
      return openOwnCheckpoint(`${textOf(slot).trimEnd()}\n`, logKey);
    } catch (error) {
      rethrowIfBug(error);
      return undefined;
    }
  }

  return {
    async read() {
      slots = slotsOf(await readFile(path));
      const heads = slots.map(open);
      const [first, second] = heads;
      const newest = (second?.size ?? -1) > (first?.size ?? -1) ? second : first;
      if (!newest) {
        throw new CounterfoilError(
          "bad_folder",
          `${path} holds no checkpoint that this log's key signed, so nothing shows that the data is the newest. ${ONLY_A_SUCCESSOR}`,
        );
      }
      nextSlot = newest === first ? 1 : 0;
      const sizes = isShared ? [] : slots.map(sizeIn);
      const isWhole = slots.every((slot, i) => heads[i] ?? slot.equals(BLANK));
      return { ...newest, isWhole, largest: Math.max(newest.size, ...sizes) };
    },

    async write(note) {
      const slot = Buffer.from(BLANK);
      slot.write(note);
      const found = slotsOf(readFileSync(path));
      if (found.some((each, i) => !slots[i]?.equals(each))) {
        // The database's lock does not cover two ledgers that share these secrets, each with data of its own.
        if (!isShared) throw new Error("something else has changed last-checkpoint");
        const sizes = (slots = found).map(sizeIn);
        nextSlot = sizes.indexOf(Math.min(...sizes));
      }
      await overwrite(path, slot, nextSlot * SLOT_BYTES);
      slots[nextSlot] = slot;
      nextSlot = 1 - nextSlot;
    },
  };
}

function slotsOf(file: Buffer): Buffer[] {
  return [file.subarray(0, SLOT_BYTES), file.subarray(SLOT_BYTES, 2 * SLOT_BYTES)];
}

/** As it claims, signed or not. */
function sizeIn(slot: Buffer): number {
  return Number(/^.*\n(\d{1,15})\n/.exec(slot.toString("latin1"))?.[1] ?? 0);
}
