#!/usr/bin/env node
import { hook } from "./hook.js";

// Node starts one CommonJS file much sooner than many modules. So the build joins the hook, which runs twice for each
// tool call, with this file as main.cjs, the package's command. From there, the help and `verify` are one file each.
declare const require: ((path: string) => typeof import("./run.js")) | undefined;

const [first, ...rest] = process.argv.slice(2);
const isHook = first === "hook" && rest[0] !== "install" && !rest.includes("--help") && !rest.includes("-h");

async function start(): Promise<void> {
  if (isHook) return hook(rest);
  if (typeof require === "function" && first === "verify") return require("./verify.cjs").run();
  if (typeof require === "function" && first === "--help") return require("./help.cjs").run();
  return (await import("./run.js")).run();
}

start().catch((error: unknown) => {
  console.error(error);
  // With Node's own exit code, a host would run the tool, and a script would take it for a verdict.
  process.exit(2);
});
