import { delimiter, join } from "node:path";
import fc from "fast-check";

fc.configureGlobal({ seed: 6962, numRuns: 300 });

// A developer's own settings must not reach the commands under test.
for (const name of Object.keys(process.env)) {
  if (name.startsWith("COUNTERFOIL_")) Reflect.deleteProperty(process.env, name);
}

// Where .ci/install-peers puts the outside programs.
const tools = ["bin", "python/bin"].map((folder) => join(import.meta.dirname, "../../.tools", folder));
process.env.PATH = [...tools, process.env.PATH].join(delimiter);
