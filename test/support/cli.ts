import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";

export const ROOT = join(import.meta.dirname, "../..");
export const CLI = join(ROOT, "dist/cli/main.cjs");

export interface RunOptions {
  cwd?: string;
  input?: string | Uint8Array;
  env?: NodeJS.ProcessEnv;
}

export async function run(program: string, args: string[], { cwd, input, env }: RunOptions = {}) {
  const child = spawn(program, args, { cwd, env: { ...process.env, ...env } });
  // A command may finish without reading its input.
  child.stdin.on("error", () => undefined).end(input);
  const [stdout, stderr] = await Promise.all([text(child.stdout), text(child.stderr), once(child, "exit")]);
  return { code: child.exitCode, stdout, stderr };
}

/** The built command, run in `cwd`. Words are split at spaces; pass any that hold one in `rest`. */
export function cliIn(cwd: string, options: RunOptions = {}) {
  return (words: string, ...rest: string[]) =>
    run(process.execPath, [CLI, ...words.split(" "), ...rest], { cwd, ...options });
}

/** Starts `serve` as a process of its own, and waits until it listens. */
export function serveIn(cwd: string, args: string[] = ["--port", "0"], command = [process.execPath, CLI]) {
  return startIn(cwd, [...command, "serve", ...args]);
}

/** The same for any program that begins by printing its address. */
export async function startIn(cwd: string, [program = "", ...args]: string[]) {
  const child = spawn(program, args, { cwd });
  const stderr = text(child.stderr);
  const exited = once(child, "exit").then(() => child.exitCode);
  const stop = (signal: NodeJS.Signals = "SIGTERM") => (child.kill(signal), exited);
  onTestFinished(() => stop("SIGKILL").then(() => undefined));

  const [banner] = (await Promise.race([
    once(child.stdout, "data"),
    exited.then(async () => [await stderr]),
  ])) as unknown[];
  const url = /https?:\/\/\S+/.exec(String(banner))?.[0];
  if (url === undefined) throw new Error(`${program} did not start: ${String(banner)}`);
  return { url, banner: String(banner), pid: child.pid, stop, stderr };
}
