import { concat, hex, readUint64, textOf, uint64, utf8 } from "../crypto/bytes.js";
import { sha256 } from "../crypto/index.js";
import { CounterfoilError } from "../errors.js";
import { joinEntries, splitEntries } from "../merkle/tile.js";
import type { Field } from "../rules/filter.js";
import { type Ruling, TOPICS } from "../rules/rulebook.js";
import type { Write } from "../store/store.js";
import { checksumOf } from "../store/seal.js";

// Where things lie in the store; docs/formats.md has the same map. A key is one letter and big-endian numbers.
// Capitals are primary data. Lower case is derived, and can be dropped and rebuilt from the entries.

/** Changing primary data needs a migration. */
export const PRIMARY_VERSION = 2;
/** Changing derived data needs only a new number here. */
export const DERIVED_VERSION = 4;

export const PRIMARY_VERSION_KEY = utf8("V");
export const CHECKPOINTS = { from: utf8("C"), to: utf8("D") };
const RUN = utf8("E");

export const DERIVED = { from: utf8("a"), to: utf8("{") };
export const DERIVED_VERSION_KEY = utf8("v");
export const VERSIONS: readonly Write[] = [
  { key: PRIMARY_VERSION_KEY, value: uint64(PRIMARY_VERSION) },
  { key: DERIVED_VERSION_KEY, value: uint64(DERIVED_VERSION) },
];
export const CONTROL_COUNT_KEY = utf8("n");
const CONTROL = utf8("c");
const TILE = utf8("t");
const FACT = hex.encode(utf8("h"));
const RULING = utf8("f");
const POSTINGS = utf8("p");
export const TIMES = utf8("s");
export const TIME_SPANS = utf8("r");

/**
 * Each commit writes its own checkpoint and deletes the one before. LevelDB drops a damaged commit from its
 * write-ahead file in silence and keeps later ones; the checkpoint that it failed to delete then gives it away.
 */
export function checkpointKey(size: number): Uint8Array {
  return concat([CHECKPOINTS.from, uint64(size)]);
}

/** A run is named by its last index, so the first run at or after an index is the one that holds it. */
export function runKey(lastIndex: number): Uint8Array {
  return concat([RUN, uint64(lastIndex)]);
}

/** Holds the index of the control entry with this sequence number. */
export function controlKey(sequence: number): Uint8Array {
  return concat([CONTROL, uint64(sequence)]);
}

export function tileKey(level: number, index: number): Uint8Array {
  return concat([TILE, Uint8Array.of(level), uint64(index)]);
}

/** Holds what the rulebook keeps under a key of its own: a receipt hash, and perhaps a suffix. */
export function factKey(key: string): Uint8Array {
  const hash = Buffer.from(FACT + key.slice("sha256:".length, HASH_LENGTH), "hex");
  return key.length === HASH_LENGTH ? hash : concat([hash, utf8(key.slice(HASH_LENGTH))]);
}

const HASH_LENGTH = "sha256:".length + 64;

/** Holds a ruling that has open findings. */
export function rulingKey(index: number, topic: Ruling["topic"] = TOPICS[0]): Uint8Array {
  return concat([RULING, uint64(index), Uint8Array.of(TOPICS.indexOf(topic))]);
}

/** With a block's number after it, holds the block's entries that have this value. */
export function postingsPrefix(field: Field, value: string): Uint8Array {
  return concat([POSTINGS, sha256(utf8(`${field}=${value}`)).subarray(0, 16)]);
}

export function blockKey(prefix: Uint8Array, block: number): Uint8Array {
  return concat([prefix, uint64(block)]);
}

export function encodeJson(value: unknown): Uint8Array {
  return utf8(JSON.stringify(value));
}

export function decodeJson(value: Uint8Array): unknown {
  return JSON.parse(textOf(value));
}

/** Entries of one commit, stored as one value: fewer keys to compact, and neighbours compress each other. */
export interface Run {
  first: number;
  /** Unix milliseconds. NaN where the stored time is damaged. */
  loggedAt: number;
  leaves: Uint8Array[];
}

/** No run crosses a multiple of this, so none crosses a tile. */
export const RUN_LENGTH = 16;
/** Reading one entry reads its run, so a run ends once it is this large. */
const RUN_BYTES = 32 << 10;

export function encodeRuns({ first, loggedAt, leaves }: Run): Write[] {
  const writes = [];
  let start = 0;
  let bytes = 0;
  for (const [i, leaf] of leaves.entries()) {
    bytes += leaf.length;
    if (i + 1 < leaves.length && (first + i + 1) % RUN_LENGTH !== 0 && bytes < RUN_BYTES) continue;
    const [key, time] = [runKey(first + i), uint64(loggedAt).subarray(2)];
    const check = uint64(timeCheck(key, time)).subarray(6);
    writes.push({ key, value: concat([check, time, joinEntries(leaves.slice(start, i + 1))]) });
    start = i + 1;
    bytes = 0;
  }
  return writes;
}

export function decodeRun(key: Uint8Array, value: Uint8Array): Run {
  const last = readUint64(key, 1);
  const leaves = splitEntries(value.subarray(8));
  if (!leaves?.length)
    throw new CounterfoilError("damaged", `the stored entries that end at ${last} are unreadable`);
  const [check, time] = [readUint64(value.subarray(0, 2)), value.subarray(2, 8)];
  const loggedAt = check === 0 || check === timeCheck(key, time) ? readUint64(time) : NaN;
  return { first: last + 1 - leaves.length, loggedAt, leaves };
}

/** No hash covers a logging time, so two bytes before it do. They are 0 only in runs that format 1 wrote. */
function timeCheck(key: Uint8Array, time: Uint8Array): number {
  return (checksumOf(key, time) % 0xffff) + 1;
}
