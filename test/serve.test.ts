import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { type IncomingMessage, request } from "node:http";
import { connect } from "node:net";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { digest, LedgerClient, loadSigner } from "../src/index.js";
import { pathsIn } from "../src/ledger/paths.js";
import { cliIn, serveIn } from "./support/cli.js";
import { startLedger, tempDir } from "./support/ledger.js";
import { addKey, at, bytesOf, chainOf, range, testKey } from "./support/receipts.js";

async function serveWith(gateways: ReturnType<typeof testKey>[]) {
  const cwd = tempDir();
  const server = await serveIn(cwd);
  const paths = pathsIn(join(cwd, "ledger"));
  const newClient = () => new LedgerClient({ url: server.url, trust: readFileSync(paths.trust, "utf8") });
  const admin = await loadSigner(paths.adminKey);
  for (const gateway of gateways) await newClient().administer(addKey(gateway), admin);
  return { cwd, server, paths, newClient };
}

test("serve creates the default folder, and prints its address and the next step but no secret", async () => {
  const { server, paths, cwd } = await serveWith([]);
  expect(server.banner).toMatch(/Listening on http:\/\/127\.0\.0\.1:\d+\n.*counterfoil key add/s);
  expect((await cliIn(cwd)("key list")).code).toBe(0);
  expect(await server.stop()).toBe(0);

  const printed = server.banner + (await server.stderr);
  for (const path of [paths.readerToken, paths.adminKey, paths.logKey]) {
    expect(printed).not.toContain(
      at(
        readFileSync(path, "utf8")
          .split("\n")
          .filter((line) => !line.startsWith("-")),
        0,
      ),
    );
  }
});

test.each(["--dir ledger", "--host 0.0.0.0 --behind-proxy"])("serve %s creates nothing", async (flags) => {
  const cwd = tempDir();
  expect(await cliIn(cwd)(`serve --port 0 ${flags}`)).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("counterfoil init") as string,
  });
  expect(existsSync(join(cwd, "ledger"))).toBe(false);
});

test("on SIGTERM it stops listening, answers the request under way, and exits 0", async () => {
  const gateway = testKey("gateway");
  const { server } = await serveWith([gateway]);
  const body = bytesOf(at(await chainOf(gateway, 1), 0));
  const sending = request(`${server.url}/v1/receipts`, {
    method: "POST",
    headers: { expect: "100-continue", "content-length": body.length },
  });
  await once(sending, "continue");

  const exited = server.stop();
  await vi.waitFor(async () => {
    const probe = connect(Number(new URL(server.url).port), "127.0.0.1");
    await expect(once(probe, "connect").finally(() => probe.destroy())).rejects.toThrow("ECONNREFUSED");
  }, 5000);
  const [response] = (await once(sending.end(body), "response")) as [IncomingMessage];
  expect([response.resume().statusCode, await exited]).toEqual([201, 0]);
});

test.each(["SIGTERM", "SIGKILL"] as const)(
  "eight gateways writing at once lose and repeat nothing across a restart by %s",
  async (signal) => {
    const gateways = range(8).map((i) => testKey(`gateway ${i}`));
    const { cwd, server, newClient } = await serveWith(gateways);
    const chains = await Promise.all(gateways.map((gateway) => chainOf(gateway, 300)));

    let acknowledged = 0;
    const writing = chains.map(async (chain, i) => {
      const client = newClient();
      const indexes = [];
      const step = 3 + i;
      for (let from = 0; from < chain.length; from += step) {
        const logged = await Promise.all(
          chain.slice(from, from + step).map((receipt) => client.append(receipt)),
        );
        indexes.push(...logged.map(({ index }) => index));
        if (acknowledged < 800 && (acknowledged += logged.length) >= 800) restart();
      }
      return indexes;
    });
    let restart!: () => void;
    await new Promise<void>((resolve) => (restart = resolve));
    await server.stop(signal);
    const second = await serveIn(cwd, ["--port", new URL(server.url).port]);
    const indexes = await Promise.all(writing);
    await second.stop();

    expect(Number(/(\d+) entries/.exec(second.banner)?.[1])).toBeLessThan(2410);
    const { ledger } = await startLedger({ dir: join(cwd, "ledger") });
    expect(ledger.reads.head.size).toBe(2410);
    for (const [i, own] of indexes.entries()) {
      expect(own).toEqual(own.toSorted((a, b) => a - b));
      const stored = await Promise.all(
        own.map(async (index) =>
          digest(JSON.parse(Buffer.from((await ledger.reads.entry(index)).leaf).toString())),
        ),
      );
      expect(stored).toEqual(at(chains, i).map(digest));
    }
  },
);
