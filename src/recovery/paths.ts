import { existsSync } from "node:fs";

/** `path`, or else the first of `path-2`, `path-3` and so on that is free. */
export function unusedPath(path: string): string {
  for (let n = 1; ; n++) {
    const numbered = n === 1 ? path : `${path}-${n}`;
    if (!existsSync(numbered)) return numbered;
  }
}
