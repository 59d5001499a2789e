import type { Command } from "commander";
import { command, lazily } from "./options.js";

const GATEWAY = ["--gateway <file>", 'the agent file that "gateway serve" writes'] as const;
const DEADLINE = [
  "--deadline <duration>",
  "deny a call that is not decided, or approved, in this time (default: 9m)",
] as const;

/** The shape of `hook`. Unless it is for help or for `install`, main.ts runs that without coming here. */
export function addHookCommands(program: Command): void {
  const hook = program
    .command("hook")
    .description("put a gateway in front of Claude Code: answer one of its events, read from stdin")
    .option(...GATEWAY)
    .option(...DEADLINE)
    .action(async () => {
      await (await import("./hook.js")).hook(process.argv.slice(process.argv.indexOf("hook") + 1));
    });
  command(hook, "install", "add the hook to a project's settings, and keep what is there")
    .requiredOption("--project <dir>", "the project, whose .claude/settings.json is changed")
    .option("--local", "change settings.local.json, which is not shared, instead")
    .option(...GATEWAY, "gateway/agent.json")
    .option(...DEADLINE)
    .action(lazily(() => import("./hook-install.js"), "install"));
}
