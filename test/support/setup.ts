import { delimiter, join } from "node:path";
import fc from "fast-check";
import { vi } from "vitest";

// These two make a long run of the same properties, which takes as long as it takes.
const { FUZZ_RUNS, FUZZ_SEED } = process.env;
fc.configureGlobal({ seed: Number(FUZZ_SEED ?? 6962), numRuns: Number(FUZZ_RUNS ?? 300) });
if (FUZZ_RUNS !== undefined) vi.setConfig({ testTimeout: 0 });

// A developer's own settings must not reach the commands under test.
for (const name of Object.keys(process.env)) {
  if (/^(COUNTERFOIL_|AWS_|PG)/.test(name)) Reflect.deleteProperty(process.env, name);
}

// Where .ci/install-peers puts the outside programs.
const tools = ["bin", "python/bin", "seaweedfs/bin"].map((folder) =>
  join(import.meta.dirname, "../../.tools", folder),
);
process.env.PATH = [...tools, process.env.PATH].join(delimiter);
