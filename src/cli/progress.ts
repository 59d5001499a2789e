export interface Progress {
  /** Draws the bar, on the current line if it was cleared. With no `total`, there is only the count. */
  show(done: number, total: number | undefined, count?: number): void;
  /** Call before anything else is written to the terminal. */
  clear(): void;
}

/** A bar on standard error, if that is a terminal. */
export async function startProgress(noun: string): Promise<Progress> {
  if (!process.stderr.isTTY) return { show: () => undefined, clear: () => undefined };

  const { SingleBar, Format } = await import("cli-progress");
  const bar = new SingleBar({
    format: (options, { progress, total }, { count }: { count: number }) =>
      `${total > 0 ? `[${Format.BarFormat(progress, options)}] ${Math.floor(progress * 100)}% | ` : ""}${count} ${noun}`,
    clearOnComplete: true,
    forceRedraw: true,
    // The library then cuts long lines itself, and changes no terminal setting that a kill would leave behind.
    linewrap: true,
  });
  return {
    show(done, total = 0, count = done) {
      if (bar.isActive) bar.update(done, { count });
      else bar.start(total, done, { count });
    },
    clear: () => bar.stop(),
  };
}
