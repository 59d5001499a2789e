export { type GuardedTools, guardTools, type GuardToolsOptions } from "./tools.js";
