import { CommanderError } from "commander";
import { buildProgram } from "./program.js";

// Until a command runs or fails, this loads nothing that help does not need.

// Whoever closed the pipe has not seen the verdict, so it must not look like success or like falsehood.
process.stdout.on("error", () => process.exit(2));

export async function run(): Promise<void> {
  try {
    await buildProgram().parseAsync();
  } catch (error) {
    if (error instanceof CommanderError && error.exitCode === 0) return;
    await (await import("./failure.js")).reportFailure(error);
  }
}
