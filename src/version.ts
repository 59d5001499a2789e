import { createRequire } from "node:module";

// By name, since the build moves this into other folders.
export const VERSION = (createRequire(import.meta.url)("counterfoil/package.json") as { version: string })
  .version;
