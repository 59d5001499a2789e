import { existsSync } from "node:fs";
import { mkdir, readFile, stat } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { DEADLINE_MS, hostTimeout } from "../adapters/claude/events.js";
import { mentionsHook, withHook } from "../adapters/claude/settings.js";
import { CounterfoilError, ifGone, messageOf, within } from "../errors.js";
import { readAgentFile } from "../gateway/remote.js";
import { replaceFile } from "../keyfile/files.js";
import { deadlineOf } from "./hook.js";
import { report, warn } from "./output.js";

interface InstallOptions {
  project: string;
  gateway: string;
  deadline?: string;
  local?: boolean;
  json?: boolean;
}

export async function install(options: InstallOptions): Promise<void> {
  const { project, deadline, local } = options;
  if (!(await stat(project).catch(ifGone))?.isDirectory())
    throw new CounterfoilError("usage", `there is no folder ${project}; --project names the project's own`);
  const deadlineMs =
    deadline === undefined
      ? DEADLINE_MS
      : await deadlineOf(deadline).catch((error: unknown) => {
          throw new CounterfoilError("usage", messageOf(error));
        });
  const gateway = resolve(options.gateway);
  const flags = ["--gateway", gateway, ...(deadline === undefined ? [] : ["--deadline", deadline])];
  // Absolute paths: the host's PATH and folder are not this shell's.
  const handler = {
    type: "command",
    command: process.execPath,
    args: [join(import.meta.dirname, "main.cjs"), "hook", ...flags],
    timeout: hostTimeout(deadlineMs),
    onFailure: "block",
  };

  const file = resolve(project, ".claude", local ? "settings.local.json" : "settings.json");
  const other = resolve(file, "..", local ? "settings.json" : "settings.local.json");
  if (mentionsHook((await readFile(other).catch(ifGone))?.toString() ?? ""))
    throw new CounterfoilError(
      "usage",
      `the hook is in ${other} already, and two would each decide every call; remove that one first`,
    );
  if (existsSync(gateway)) await readAgentFile(gateway);
  const before = await readFile(file).catch(ifGone);
  const { text, warnings } = within(`${file} is left as it is`, () => withHook(before, handler), "usage");
  const changed = text !== before?.toString();
  if (changed) {
    await mkdir(dirname(file), { recursive: true });
    await replaceFile(file, [text], { mode: before && (await stat(file)).mode });
  }
  if (!existsSync(gateway))
    warnings.push(`every call is blocked until "counterfoil gateway serve" writes ${gateway}`);
  warn(...warnings.map((warning) => `warning: ${warning}`));
  report(options, { file, changed, warnings }, [
    changed ? `installed the hook in ${file}` : `the hook is already in ${file}`,
  ]);
}
