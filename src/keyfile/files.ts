import { closeSync, existsSync, fdatasync, openSync, writeSync } from "node:fs";
import { lstat, open, readFile, rename, rm, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { promisify } from "node:util";
import { textOf } from "../crypto/bytes.js";
import { CounterfoilError, messageOf, within } from "../errors.js";

/** Creates a file that must not exist yet, for its owner alone unless `mode` says otherwise, and syncs it. */
export async function createFile(path: string, content: string | Uint8Array, mode = 0o600): Promise<void> {
  const file = await open(path, "wx", mode);
  try {
    await file.writeFile(content);
    await file.sync();
  } finally {
    await file.close();
  }
  await syncFolder(dirname(path));
}

interface ReplaceOptions {
  mode?: number;
  /** Given the new file before it replaces the old one; it throws to keep that. */
  check?: (written: string) => Promise<unknown>;
}

/** Writes beside `path`, syncs, and then moves there, so that a failure leaves neither half a file nor a spoiled old one. */
export async function replaceFile(
  path: string,
  pieces: AsyncIterable<string | Uint8Array> | Iterable<string | Uint8Array>,
  { mode, check }: ReplaceOptions = {},
): Promise<void> {
  // A link, a device or a pipe must be written to, not replaced.
  if ((await lstat(path).catch(() => undefined))?.isFile() === false) return writeFile(path, pieces);
  const partial = `${path}.${process.pid}.partial`;
  try {
    await writeFile(partial, pieces, { flag: "wx", flush: true, mode });
    await check?.(partial);
    await rename(partial, path);
  } finally {
    await rm(partial, { force: true });
  }
}

/** Changes bytes of an existing file in place, and syncs them. Only the sync waits for the disk, off this thread. */
export async function overwrite(path: string, bytes: Uint8Array, position = 0): Promise<void> {
  const file = openSync(path, "r+");
  try {
    const written = writeSync(file, bytes, 0, bytes.length, position);
    if (written < bytes.length) throw new Error(`only ${written} bytes reached ${path}`);
    await promisify(fdatasync)(file);
  } finally {
    closeSync(file);
  }
}

/** A new file survives a power cut only once its folder is synced too. */
export async function syncFolder(path: string): Promise<void> {
  // Windows cannot sync a folder.
  if (process.platform === "win32") return;
  const folder = await open(path);
  await folder.sync().finally(() => folder.close());
}

/** `what` names the file's purpose in errors. */
export async function readText(path: string, what: string): Promise<string> {
  const bytes = await readFile(path).catch((cause: unknown) => {
    throw new CounterfoilError("usage", `cannot read ${what}: ${messageOf(cause)}`, { cause });
  });
  return within(path, () => textOf(bytes));
}

export async function readIfThere(path: string): Promise<string | undefined> {
  return existsSync(path) ? readText(path, path) : undefined;
}

/** `path`, or else the first of `path-2`, `path-3` and so on that is free. */
export function unusedPath(path: string): string {
  for (let n = 1; ; n++) {
    const numbered = n === 1 ? path : `${path}-${n}`;
    if (!existsSync(numbered)) return numbered;
  }
}
