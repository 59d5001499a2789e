import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

/** Text that LevelDB's compression leaves whole, so that a search of its files would find it. */
export function secret(name: string): string {
  return `z${createHash("sha256").update(name).digest("base64url").replace(/[-_]/g, "").slice(0, 16)}`;
}

/** Those of `texts` of which half or more stands in some file under `dir`. */
export function onDisk(dir: string, texts: readonly string[]): string[] {
  const files = readdirSync(dir, { recursive: true, withFileTypes: true })
    // To read it would release the lock.
    .filter((each) => each.isFile() && each.name !== "LOCK")
    .map((each) => readFileSync(join(each.parentPath, each.name)));
  const halves = (text: string) => [text.slice(0, text.length / 2), text.slice(text.length / 2)];
  return texts.filter((text) => files.some((bytes) => halves(text).some((half) => bytes.includes(half))));
}
