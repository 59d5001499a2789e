export interface Progress {
  /** Draws the bar, on the current line if it was cleared. With no `total`, there is only the count. */
  show(done: number, total: number | undefined, count?: number): void;
  /** Call before anything else is written to the terminal. */
  clear(): void;
}

/** A bar on standard error, if that is a terminal. */
export async function startProgress(noun: string): Promise<Progress> {
  if (!process.stderr.isTTY) return { show: () => undefined, clear: () => undefined };

  const { SingleBar } = await import("cli-progress");
  let bar: InstanceType<typeof SingleBar> | undefined;
  return {
    show(done, total = 0, count = done) {
      bar ??= new SingleBar({
        format: `${total > 0 ? "[{bar}] {percentage}% | " : ""}{count} ${noun}`,
        clearOnComplete: true,
        forceRedraw: true,
        // The library then cuts long lines itself, and changes no terminal setting that a kill would leave behind.
        linewrap: true,
      });
      if (bar.isActive) bar.update(done, { count });
      else bar.start(total, done, { count });
    },
    clear: () => bar?.stop(),
  };
}
