import { CommanderError } from "commander";
import { CounterfoilError, type Failure } from "../errors.js";
import { describeFailure, EXIT, exitCodeOf, printJson, warn } from "./output.js";
import { buildProgram } from "./program.js";

// Whoever closed the pipe has not seen the verdict, so it must not look like success or like falsehood.
process.stdout.on("error", () => process.exit(EXIT.unchecked));

try {
  await buildProgram().parseAsync();
} catch (error) {
  if (error instanceof CommanderError) {
    // Commander has printed the help or the complaint.
    if (error.exitCode !== 0) process.exitCode = EXIT.unchecked;
    if (error.exitCode !== 0 && process.argv.includes("--json"))
      printJson({ error: { code: "usage", message: error.message } });
  } else {
    const { code, message } = describe(error);
    process.exitCode = exitCodeOf([code]);
    const { conflictAdvice, saveConflict } = await import("./conflict-file.js");
    const file = await saveConflict(error);
    if (process.argv.includes("--json")) printJson({ error: { code, message }, conflict_file: file });
    else warn(`error: ${describeFailure({ code, message })}`, ...conflictAdvice(file));
  }
}

function describe(error: unknown): Failure {
  if (error instanceof CounterfoilError) return error;
  // The system's own words name the file and the cause.
  if (error instanceof Error && "syscall" in error) return { code: "usage", message: error.message };
  console.error(error);
  return { code: "internal", message: "this is a bug in Counterfoil" };
}
