import { defineConfig } from "vitest/config";

const suite = (name: string, include: string, testTimeout: number, globalSetup?: string) => ({
  test: {
    name,
    include: [include],
    testTimeout,
    globalSetup,
    // No test changes a module's state, so the source need not be loaded anew for each file.
    isolate: false,
    hookTimeout: testTimeout,
    setupFiles: ["test/support/setup.ts"],
  },
});

export default defineConfig({
  test: {
    maxWorkers: 2,
    projects: [
      suite("main", "test/*.test.ts", 60_000),
      suite("gateway", "test/gateway/*.test.ts", 60_000),
      suite("commands", "test/commands/*.test.ts", 60_000),
      suite("interop", "test/interop/*.test.ts", 60_000),
      suite("peers", "test/peers/*.test.ts", 60_000),
      suite("browser", "test/browser/*.test.ts", 60_000),
      suite("stress", "test/stress/*.test.ts", 300_000),
      suite("cluster", "test/cluster/*.test.ts", 180_000),
      // The same tests as in "main", with every ledger on PostgreSQL.
      suite(
        "postgres",
        "test/{store,findings,search,commands/search,snapshot,http}.test.ts",
        60_000,
        "test/support/postgres-setup.ts",
      ),
      suite("package", "test/package/*.test.ts", 600_000),
    ],
  },
});
