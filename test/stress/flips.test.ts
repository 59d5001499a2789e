import { rmSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { CounterfoilError } from "../../src/errors.js";
import type { Ledger } from "../../src/ledger/ledger.js";
import { hashOf } from "../../src/receipt/json.js";
import { openLedger } from "../../src/server/index.js";
import { cliIn } from "../support/cli.js";
import { copyOf, dataFile, dataFiles, flipBit, grow } from "../support/folder.js";
import { newFolder } from "../support/ledger.js";
import { range } from "../support/receipts.js";

const FLIPS = Number(process.env.FLIPS ?? 60);

/** Every entry by its hash, its time and findings, the tiles, and a search. */
async function answersOf({ reads }: Ledger): Promise<string> {
  const items = await reads.provedItems(range(reads.head.size), reads.head.size);
  const byHash = await Promise.all(items.map(async ({ leaf }) => (await reads.entry(hashOf(leaf))).index));
  const matches = await reads.matches({ tool: "refund", since: 0, order: "oldest", limit: 10_000 });
  return JSON.stringify([
    reads.head.note,
    items.map((item) => ({ ...item, leaf: hashOf(item.leaf) })),
    byHash,
    matches,
  ]);
}

test.each([/\.ldb$/, /\.log$/, /^MANIFEST|^CURRENT/])(
  "a flipped bit anywhere in %s gives the right answers, or a coded refusal that changes no file",
  async (name) => {
    const sound = await newFolder();
    await grow(sound, 1100);
    await grow(sound, 100);
    const reference = await openLedger(copyOf(sound), { threads: 1 });
    const right = await answersOf(reference).finally(() => reference.close());

    let refused = 0;
    for (const [i, place] of fc.sample(fc.noBias(fc.nat(2 ** 30)), { numRuns: FLIPS }).entries()) {
      const dir = copyOf(sound);
      flipBit(dataFile(dir, name), place / (2 ** 30 + 1));
      const found = dataFiles(dir);
      const ledger = await openLedger(dir, { threads: 1 }).catch((error: unknown) => {
        expect(error).toBeInstanceOf(CounterfoilError);
      });
      if (ledger) {
        expect(await answersOf(ledger).finally(() => ledger.close())).toBe(right);
      } else {
        refused++;
        // In a process of its own, since it has LevelDB read what is damaged.
        if (i % 6 === 0) expect(await cliIn(dir)("fsck --dir .")).toMatchObject({ code: 1, stderr: "" });
        expect(dataFiles(dir)).toEqual(found);
      }
      rmSync(dir, { recursive: true });
    }
    expect(refused).toBeGreaterThan(FLIPS / 2);
  },
);
