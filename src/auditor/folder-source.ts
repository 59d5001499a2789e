import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { LogSource } from "../audit/served-tree.js";
import { ifGone } from "../errors.js";

/** A folder with `checkpoint` and `tile/`, as a server of tiles would serve it. */
export function folderSource(dir: string): LogSource {
  return { read: (path) => readFile(join(dir, path)).catch(ifGone) };
}
