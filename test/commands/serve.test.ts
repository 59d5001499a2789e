import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { type IncomingMessage, request } from "node:http";
import { connect } from "node:net";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { signReceipt } from "../../src/index.js";
import { createKeyFile } from "../../src/keyfile/keys.js";
import { cliIn } from "../support/cli.js";
import { socketTo } from "../support/http.js";
import { startLedger, tempDir } from "../support/ledger.js";
import { at, bytesOf, call, chainOf, testKey } from "../support/receipts.js";
import { serveWith } from "../support/serve.js";
import { LOG_KEY } from "../support/tile-log.js";
import { has, parse } from "../support/work.js";

test("a connection that was never used does not hold up a stop", async () => {
  const { url, stop } = await startLedger();
  const socket = socketTo(url);
  await once(socket, "connect");
  const closed = once(socket.resume(), "close");
  // The deadline that would end it anyway never comes.
  vi.useFakeTimers({ toFake: ["setTimeout"] });
  await stop().finally(() => vi.useRealTimers());
  await closed;
  expect(socket.bytesRead).toBe(0);
});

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

test("the log is lines of JSON that hold no secret, and nothing that a receipt says", async () => {
  const gateway = testKey("gateway");
  const { server, paths, newClient } = await serveWith([gateway]);
  const token = readFileSync(paths.readerToken, "utf8").trim();
  const receipt = await signReceipt(call("gateway", { note: "PRIVATE" }), gateway);
  await newClient().append(receipt);
  await fetch(`${server.url}/v1/receipts?agent=PRIVATE&limit=x`, {
    headers: { authorization: `Bearer ${token}` },
  });
  for (let i = 0; i < 2; i++)
    await fetch(`${server.url}/v1/receipts`, {
      method: "POST",
      body: bytesOf(Array(4000).fill({ type: "PRIVATE" })),
    });
  rmSync(paths.lastCheckpoint);
  await fetch(`${server.url}/v1/receipts`, {
    method: "POST",
    body: bytesOf(await signReceipt(call("gateway", { note: "PRIVATE" }), gateway)),
  });
  await server.stop();

  const logged = await server.stderr;
  expect(logged).not.toMatch(new RegExp(`PRIVATE|${token}`));
  const lines = logged.trim().split("\n").map(parse);
  expect(lines.filter(({ event }) => event !== "reopen_failed")).toMatchObject([
    { time: has(/^\d{4}-.*Z$/), level: "info", event: "started", tree_size: 2 },
    { level: "warn", event: "rate_limited", message: has("127.0.0.1") },
    { level: "error", event: "write_failed", message: has("last-checkpoint") },
    { level: "info", event: "stopping" },
  ]);
});

test("the admin's key can be kept off the server, and replaced by a signed entry", async () => {
  const { cwd, paths } = await serveWith([]);
  const cli = cliIn(cwd);
  renameSync(paths.adminKey, join(cwd, "old.key"));
  expect(await cli("reader add ann")).toMatchObject({ code: 2, stderr: has("--admin-key") });
  await createKeyFile(join(cwd, "new.key"));
  await cli("key add --key new.key --name admin --role admin --admin-key old.key");
  expect((await cli("key revoke --key old.key --admin-key new.key")).code).toBe(0);
  expect(await cli("reader add ann --admin-key old.key")).toMatchObject({
    code: 1,
    stderr: has("revoked_key"),
  });
});

test("a witness too needs TLS beyond loopback, and creates nothing without it", async () => {
  const cwd = tempDir();
  expect(await cliIn(cwd)(`witness --host 0.0.0.0 --port 0 --log ${LOG_KEY}`)).toMatchObject({
    code: 2,
    stderr: has(/--tls-cert.*--behind-proxy/),
  });
  expect(readdirSync(cwd)).toEqual([]);
});
