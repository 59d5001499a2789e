import { readdir, readFile, stat } from "node:fs/promises";
import { join } from "node:path";
import crc32c from "crc-32/crc32c.js";
import pLimit from "p-limit";
import { uncompress } from "snappyjs";
import { codeOf, CounterfoilError, ifGone, rethrowIfBug } from "../errors.js";

// LevelDB writes a checksum after each block of a table, but `level` never has it read them. A flipped bit then comes
// back as data, or as a missing key, which no check of what was returned can notice. So they are read here.
// The layout is that of LevelDB's doc/table_format.md.

const FOOTER_BYTES = 48;
const MAGIC = 0xdb4775248b80fb57n;
/** After each block: how it is compressed, and the checksum. */
const TRAILER_BYTES = 5;
const SNAPPY = 1;
const BLOCKS_PER_STEP = 256;
/** Some are read while one is checked. */
const TABLES_AT_ONCE = 4;

interface Handle {
  offset: number;
  size: number;
}

/** Yields after about a millisecond's work. A file that compaction has just removed passes. */
export async function* checkTable(path: string): AsyncGenerator<void> {
  const damaged = (why: string) => new CounterfoilError("damaged", `${path} is damaged: ${why}`);
  const file = await readFile(path).catch((error: unknown) => {
    if (codeOf(error) === "EIO") throw damaged("the disk cannot read it");
    ifGone(error);
  });
  if (!file) return;
  if (file.length < FOOTER_BYTES || file.readBigUInt64LE(file.length - 8) !== MAGIC)
    throw damaged("it does not end as a table does");

  const check = ({ offset, size }: Handle) => {
    const isInside = offset + size + TRAILER_BYTES <= file.length;
    const crc = crc32c.buf(file.subarray(offset, offset + size + 1));
    const masked = (((crc >>> 15) | (crc << 17)) + 0xa282ead8) >>> 0;
    if (!isInside || masked !== file.readUInt32LE(offset + size + 1))
      throw damaged(`the block at byte ${offset} fails its checksum`);
  };

  // The footer names two indexes: of the filter, and of the data.
  const footer = new Cursor(file.subarray(-FOOTER_BYTES));
  for (const index of [footer.handle(), footer.handle()]) {
    check(index);
    const stored = file.subarray(index.offset, index.offset + index.size);
    const isCompressed = file[index.offset + index.size] === SNAPPY;
    for (const [i, block] of handlesIn(isCompressed ? uncompress(stored) : stored).entries()) {
      check(block);
      if (i % BLOCKS_PER_STEP === 0) yield;
    }
  }
}

/** By name. It checks those that changed last, until it has read `bytes`. An unfinished table counts as damaged. */
export async function damagedTables(folder: string, bytes: number): Promise<Map<string, CounterfoilError>> {
  const names = (await readdir(folder)).filter((name) => name.endsWith(".ldb"));
  const stats = await Promise.all(names.map((name) => stat(join(folder, name)).catch(ifGone)));
  const newest = names
    .flatMap((name, i) => (stats[i] ? { name, changed: stats[i].mtimeMs, size: stats[i].size } : []))
    .sort((a, b) => b.changed - a.changed)
    .filter(({ size }) => (bytes -= size) + size > 0);

  const damaged = new Map<string, CounterfoilError>();
  await pLimit(TABLES_AT_ONCE).map(newest, async ({ name }) => {
    try {
      for (const steps = checkTable(join(folder, name)); !(await steps.next()).done;);
    } catch (error) {
      rethrowIfBug(error);
      damaged.set(name, error);
    }
  });
  return damaged;
}

/** The values of an index block. Its rows are followed by 32-bit offsets, and then by the count of those. */
function handlesIn(block: Buffer): Handle[] {
  const end = block.length - 4 * (block.readUInt32LE(block.length - 4) + 1);
  const handles = [];
  for (const rows = new Cursor(block); rows.at < end;) {
    const [, keyLength] = [rows.varint(), rows.varint(), rows.varint()];
    rows.at += keyLength;
    handles.push(rows.handle());
  }
  return handles;
}

class Cursor {
  at = 0;
  readonly #bytes: Uint8Array;

  constructor(bytes: Uint8Array) {
    this.#bytes = bytes;
  }

  varint(): number {
    for (let value = 0, scale = 1; ; scale *= 128) {
      const byte = this.#bytes[this.at++] ?? 0;
      value += (byte % 128) * scale;
      if (byte < 128) return value;
    }
  }

  handle(): Handle {
    return { offset: this.varint(), size: this.varint() };
  }
}
