#!/usr/bin/env node

// The hook runs twice for each tool call, so it starts before the parser of commands loads. Import nothing here.
const [first, ...rest] = process.argv.slice(2);
const isHook = first === "hook" && rest[0] !== "install" && !rest.includes("--help") && !rest.includes("-h");

if (isHook) {
  try {
    await (await import("./hook.js")).hook(rest);
  } catch (error) {
    // With Node's own exit code, the host would run the tool.
    console.error(error);
    process.exit(2);
  }
} else await import("./run.js");
