import { mkdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { leafHash } from "../merkle/hash.js";
import { joinEntries, LEVELS, TILE_WIDTH, tileAbove, tileFile } from "../merkle/tile.js";
import { Tree } from "../merkle/tree.js";
import type { Copy } from "./backup-file.js";

/** Writes a log as c2sp.org/tlog-tiles lays it out, the checkpoint last. */
export async function writeTiles(dir: string, copy: Copy): Promise<void> {
  async function write(name: string, content: Uint8Array | string): Promise<void> {
    await mkdir(dirname(join(dir, name)), { recursive: true });
    await writeFile(join(dir, name), content, { flush: true });
  }
  const writeTile = (level: number | "entries", index: number, width: number, content: Uint8Array) =>
    width > 0 ? write(tileFile(level, { index, width }), content) : undefined;

  const tree = Tree.empty();
  const leaves = [];
  for await (const entries of copy.entries()) {
    for (const { leaf } of entries) {
      tree.append(leafHash(leaf));
      if (leaves.push(leaf) < TILE_WIDTH) continue;
      await writeTile("entries", tileAbove(tree.size - 1, 0), TILE_WIDTH, joinEntries(leaves.splice(0)));
      for (const { level, index, tile } of tree.unsaved())
        if (tile.width === TILE_WIDTH) await writeTile(level, index, TILE_WIDTH, tile.hashes());
      tree.markSaved();
    }
  }
  await writeTile("entries", tileAbove(tree.size, 0), leaves.length, joinEntries(leaves));
  for (const level of LEVELS) {
    const index = tileAbove(tree.size, level);
    const tile = await tree.tile(level, index);
    await writeTile(level, index, tile.width, tile.hashes());
  }
  await write("checkpoint", copy.head.note);
}
