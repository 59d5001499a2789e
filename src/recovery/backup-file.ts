import { createReadStream } from "node:fs";
import { pipeline, Readable } from "node:stream";
import { constants, createGunzip, createGzip } from "node:zlib";
import * as v from "valibot";
import { openSignedHead, type SignedHead } from "../checkpoint/checkpoint.js";
import { parseTrust, type Trust } from "../checkpoint/trust.js";
import { concat, equalBytes, utf8 } from "../crypto/bytes.js";
import { CounterfoilError, messageOf, newerFormat, within } from "../errors.js";
import type { StoredEntry } from "../ledger/entries.js";
import { leafHash } from "../merkle/hash.js";
import { Tree } from "../merkle/tree.js";
import { parseJson } from "../receipt/json.js";
import { splitStream } from "../receipt/split.js";

// JSON Lines in gzip, whose checksum covers what the signed tree does not: a header, then [time, entry] for each entry.

const FORMAT = "counterfoil.backup";
const VERSION = 1;
const Marked = v.object({ format: v.literal(FORMAT), version: v.number() });
const Header = v.object({ checkpoint: v.string(), trust: v.string() });
const LINE_END = utf8("]\n");
const CHUNK_BYTES = 256 << 10;

export type Kept = Omit<StoredEntry, "index">;
/** A log's entries from the first on, a few at a time. */
export type Entries = AsyncIterable<readonly Kept[]>;

/** A log, wherever it is read from. */
export interface Copy {
  head: SignedHead;
  /** The text of its trust file. */
  trust: string;
  entries(): Entries;
}

export function formatBackup(copy: Copy): AsyncIterable<Uint8Array> {
  const { head, trust } = copy;
  async function* lines() {
    yield `${JSON.stringify({ format: FORMAT, version: VERSION, checkpoint: head.note, trust })}\n`;
    for await (const entries of copy.entries())
      yield concat(entries.flatMap(({ loggedAt, leaf }) => [utf8(`[${loggedAt},`), leaf, LINE_END]));
  }
  const zip = createGzip({ level: constants.Z_BEST_SPEED, chunkSize: CHUNK_BYTES });
  // A failure reaches whoever reads the last stream.
  return pipeline(Readable.from(lines(), { objectMode: false }), zip, () => undefined);
}

/**
 * Verifies its checkpoint, under `trust` or else under the trust file that it carries. Each reading of its entries
 * throws at its end unless they were the signed tree's.
 */
export async function openBackup(path: string, trust?: Pick<Trust, "logs">): Promise<Copy> {
  const header = await readHeader(path);
  const open = () => openSignedHead(header.checkpoint, trust ?? parseTrust(header.trust));
  const head = within(path, open);
  const entries = () => verified(entriesIn(path), head, path);
  return { head, trust: header.trust, entries };
}

/** Reads all of it. */
export async function checkBackup(backup: Copy, onProgress?: OnProgress): Promise<void> {
  let done = 0;
  for await (const entries of backup.entries()) onProgress?.((done += entries.length), backup.head.size);
}

export type OnProgress = (done: number, total: number) => void;

async function readHeader(path: string): Promise<v.InferOutput<typeof Header>> {
  for await (const [line] of linesIn(path)) {
    if (!line) continue;
    const header = within(`${path} is not a backup`, () => parseJson(line), "unsupported_format");
    if (!v.is(Marked, header)) break;
    if (header.version > VERSION) throw newerFormat(`the backup ${path}`, header.version, VERSION);
    if (v.is(Header, header)) return header;
    break;
  }
  throw new CounterfoilError("unsupported_format", `${path} is not a backup that "counterfoil backup" wrote`);
}

async function* entriesIn(path: string): Entries {
  let index = -1;
  for await (const lines of linesIn(path)) {
    yield lines.flatMap((line) => {
      if (index++ < 0) return [];
      const [start, time] = /^\[(\d{1,14}),/.exec(String.fromCharCode(...line.subarray(0, 16))) ?? [];
      if (start === undefined)
        throw new CounterfoilError("malformed", `${path} is damaged at entry ${index - 1}`);
      return { loggedAt: Number(time), leaf: line.subarray(start.length, -1) };
    });
  }
}

async function* linesIn(path: string): AsyncGenerator<Uint8Array[]> {
  const unzipped = pipeline(
    createReadStream(path),
    createGunzip({ chunkSize: CHUNK_BYTES }),
    () => undefined,
  );
  let hasBegun = false;
  try {
    for await (const items of splitStream(unzipped, { lines: true })) {
      hasBegun = true;
      yield items.map(({ bytes }) => bytes);
    }
  } catch (cause) {
    const why = messageOf(cause);
    if (cause instanceof Error && "syscall" in cause)
      throw new CounterfoilError("usage", `cannot read the backup: ${why}`, { cause });
    throw hasBegun
      ? new CounterfoilError("malformed", `${path} is damaged or cut short: ${why}`, { cause })
      : new CounterfoilError(
          "unsupported_format",
          `${path} is not a backup as it was written, or is damaged: ${why}`,
          { cause },
        );
  }
}

export async function* verified(entries: Entries, head: SignedHead, path: string): Entries {
  const tree = Tree.empty();
  for await (const some of entries) {
    for (const { leaf } of some) tree.append(leafHash(leaf));
    tree.markSaved();
    if (tree.size > head.size) break;
    yield some;
  }
  if (tree.size !== head.size || !equalBytes(tree.root(), head.root)) {
    throw new CounterfoilError(
      "bad_proof",
      `the entries in ${path} are not the ${head.size} that its checkpoint signs`,
    );
  }
}
