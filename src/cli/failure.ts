import { CommanderError } from "commander";
import { CounterfoilError, type Failure } from "../errors.js";
import { conflictAdvice, saveConflict } from "./conflict-file.js";
import { describeFailure, exitCodeOf, printJson, warn } from "./output.js";

/** For what a command threw. It sets the exit code. */
export async function reportFailure(error: unknown): Promise<void> {
  const { code, message } = describe(error);
  process.exitCode = exitCodeOf([code]);
  const file = await saveConflict(error);
  if (process.argv.includes("--json")) printJson({ error: { code, message }, conflict_file: file });
  // Commander has printed its own complaint.
  else if (!(error instanceof CommanderError))
    warn(`error: ${describeFailure({ code, message })}`, ...conflictAdvice(file));
}

function describe(error: unknown): Failure {
  if (error instanceof CounterfoilError) return error;
  // The system's own words name the file and the cause.
  if (error instanceof CommanderError || (error instanceof Error && "syscall" in error))
    return { code: "usage", message: error.message };
  console.error(error);
  return { code: "internal", message: "this is a bug in Counterfoil" };
}
