import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

/** Text that LevelDB's compression leaves almost whole, so that a search of its files would find it. */
export function secret(name: string): string {
  return `z${createHash("sha256").update(name).digest("base64url").replace(/[-_]/g, "").slice(0, 16)}`;
}

/** Those of `texts` of which eight characters in a row stand in some file under `dir`. */
export function onDisk(dir: string, texts: readonly string[]): string[] {
  const files = readdirSync(dir, { recursive: true, withFileTypes: true })
    // To read it would release the lock.
    .filter((each) => each.isFile() && each.name !== "LOCK")
    .map((each) => readFileSync(join(each.parentPath, each.name)));
  const piecesOf = (text: string) => Array.from({ length: text.length - 7 }, (_, i) => text.slice(i, i + 8));
  return texts.filter((text) => piecesOf(text).some((piece) => files.some((bytes) => bytes.includes(piece))));
}
