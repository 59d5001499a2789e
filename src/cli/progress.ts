import { stat } from "node:fs/promises";

export interface Progress {
  /** Draws the bar, on the current line if it was cleared. */
  advance(bytes: number, receipts: number): void;
  /** Call before anything else is written to the terminal. */
  clear(): void;
}

/** A bar on standard error, if that is a terminal. A pipe has no size, so it gets only the count. */
export async function startProgress(files: readonly string[]): Promise<Progress> {
  if (!process.stderr.isTTY) return { advance: () => undefined, clear: () => undefined };

  const sizes = await Promise.all(
    files.map(async (file) => (await stat(file).catch(() => undefined))?.size ?? 0),
  );
  const total = sizes.reduce((sum, size) => sum + size, 0);
  const { SingleBar } = await import("cli-progress");
  const bar = new SingleBar({
    format: `${sizes.includes(0) ? "" : "[{bar}] {percentage}% | "}{receipts} receipts`,
    clearOnComplete: true,
    forceRedraw: true,
    // The library then cuts long lines itself, and changes no terminal setting that a kill would leave behind.
    linewrap: true,
  });
  let done = 0;
  return {
    advance(bytes, receipts) {
      done += bytes;
      if (bar.isActive) bar.update(done, { receipts });
      else bar.start(total, done, { receipts });
    },
    clear: () => bar.stop(),
  };
}
