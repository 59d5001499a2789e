import { stat } from "node:fs/promises";

export interface Progress {
  advance(bytes: number, receipts: number): void;
  /** Makes room for a line of output; the bar comes back by itself. */
  clear(): void;
  stop(): void;
}

/** A bar on standard error, if that is a terminal. A pipe has no size, so it gets only the count. */
export async function startProgress(files: readonly string[]): Promise<Progress> {
  const { stderr } = process;
  if (!stderr.isTTY) return { advance: () => undefined, clear: () => undefined, stop: () => undefined };

  const sizes = await Promise.all(
    files.map((file) =>
      stat(file).then(
        ({ size }) => size,
        () => 0,
      ),
    ),
  );
  const { SingleBar } = await import("cli-progress");
  const bar = new SingleBar({
    format: `${sizes.includes(0) ? "" : "[{bar}] {percentage}% | {eta_formatted} left | "}{receipts} receipts`,
    stream: stderr,
    clearOnComplete: true,
    forceRedraw: true,
    // Cutting long lines ourselves leaves no terminal setting to restore if the process is killed.
    linewrap: true,
    etaBuffer: 200,
  });
  bar.start(
    sizes.reduce((sum, size) => sum + size, 0),
    0,
    { receipts: 0 },
  );
  return {
    advance: (bytes, receipts) => bar.increment(bytes, { receipts }),
    clear: () => stderr.write("\r\x1b[K"),
    stop: () => bar.stop(),
  };
}
