import { once } from "node:events";
import { buffer, text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { signReceipt } from "../../src/index.js";
import { socketTo } from "../support/http.js";
import { startLedger } from "../support/ledger.js";
import { bytesOf, call, range, testKey } from "../support/receipts.js";

const gateway = testKey("gateway");

test("headers that never end get 408", async () => {
  const socket = socketTo((await startLedger()).url);
  socket.write("POST /v1/receipts HTTP/1.1\r\n");
  expect(await text(socket)).toMatch(/^HTTP\/1\.1 408 .*"code":"timed_out"/s);
});

test("bodies that stall are dropped for those that come later, and are told so", async () => {
  const { url, client } = await startLedger({ gateways: [gateway] });
  const nearlyAll = Buffer.alloc((8 << 20) - 1, " ");
  const stalled = range(24).map(() => socketTo(url));
  for (const socket of stalled) {
    socket.write(
      `POST /v1/receipts HTTP/1.1\r\nhost: a\r\nconnection: close\r\ncontent-length: ${8 << 20}\r\n\r\n`,
    );
    await new Promise((resolve) => socket.write(nearlyAll, resolve));
  }
  expect((await client.append(await signReceipt(call("gateway"), gateway))).index).toBe(3);

  const statuses = [];
  for (const socket of stalled) statuses.push((await text((socket.write("0"), socket))).slice(9, 12));
  expect(statuses.filter((status) => status !== "503").length).toBeLessThanOrEqual(8);
  expect(statuses).toContain("413");
});

test("long replies that are left unread cost their connections", async () => {
  const { url, token, ledger } = await startLedger({ gateways: [gateway] });
  const padding = "x".repeat(60_000);
  await ledger.append(
    await Promise.all(
      range(253).map(async () => bytesOf(await signReceipt(call("gateway", { padding }), gateway))),
    ),
  );
  const readers = range(16).map(() => socketTo(url));
  for (const socket of readers) {
    socket.write(
      `GET /tile/entries/000 HTTP/1.1\r\nhost: a\r\nconnection: close\r\nauthorization: Bearer ${token}\r\n\r\n`,
    );
    await once(socket, "readable");
  }
  const lengths = [];
  for (const socket of readers) lengths.push((await buffer(socket).catch(() => "")).length);
  expect(lengths.filter((length) => length > 253 * 60_000)).toHaveLength(8);
});
