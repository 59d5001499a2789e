#!/usr/bin/env node
import { hook } from "./hook.js";

// The hook runs twice for each tool call, so the build joins it with this file as main.cjs, the package's command.
// Node starts one CommonJS file sooner than a module. All else is loaded when it is asked for.
const [first, ...rest] = process.argv.slice(2);
const isHook = first === "hook" && rest[0] !== "install" && !rest.includes("--help") && !rest.includes("-h");

(isHook ? hook(rest) : import("./run.js")).catch((error: unknown) => {
  console.error(error);
  // With Node's own exit code, a host would run the tool, and a script would take it for a verdict.
  process.exit(2);
});
