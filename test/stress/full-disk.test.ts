import { randomBytes } from "node:crypto";
import { rmSync, writeFileSync } from "node:fs";
import { expect, test, vi } from "vitest";
import { LedgerClient, type Logged, ReceiptChain } from "../../src/index.js";
import { auditOf } from "../support/audit.js";
import { CLI, startIn } from "../support/cli.js";
import { startLedger, tempDir } from "../support/ledger.js";
import { call, testKey } from "../support/receipts.js";
import { parse } from "../support/work.js";

test("on a disk that fills, it refuses appends, serves reads, and goes on once there is room", async () => {
  const gateway = testKey("gateway");
  const { dir, trust, token, stop: stopFirst } = await startLedger({ gateways: [gateway] });
  await stopFirst();
  // A file system of 12 MiB that only the server sees, and this test through /proc.
  const disk = tempDir();
  const script =
    'mount -t tmpfs -o size=12m small "$1" && cp -a "$2" "$1/ledger" && exec "$3" "$4" serve --port 0 --dir "$1/ledger"';
  const { url, pid, stop, stderr } = await startIn(dir, [
    "unshare",
    "-rm",
    "sh",
    "-c",
    script,
    "sh",
    disk,
    dir,
    process.execPath,
    CLI,
  ]);
  const ballast = `/proc/${pid}/root${disk}/ballast`;
  const status = async (path: string) =>
    (await fetch(url + path, { headers: { authorization: `Bearer ${token}` } })).status;

  const client = new LedgerClient({ url, trust, retryMs: 0 });
  const chain = new ReceiptChain(gateway);
  const acknowledged: Logged[] = [];
  for (let fills = 0; fills < 2; fills++) {
    writeFileSync(ballast, Buffer.alloc((10 - fills) << 20));
    let receipt;
    try {
      for (;;) {
        receipt = await chain.sign(call("gateway", { padding: randomBytes(5000).toString("base64") }));
        acknowledged.push(await client.append(receipt));
      }
    } catch (error) {
      expect(error).toMatchObject({
        code: "halted",
        message: expect.stringContaining("No space left") as string,
      });
    }
    // Long enough for a try at reopening, which must fail and leave the reads as they were.
    await new Promise((resolve) => setTimeout(resolve, 2000));
    expect([await status("/readyz"), await status(`/v1/entries/${acknowledged.length}`)]).toEqual([503, 200]);
    await expect(client.append(receipt ?? {})).rejects.toMatchObject({ code: "halted" });

    rmSync(ballast);
    await vi.waitFor(async () => expect(await status("/readyz")).toBe(200), 30_000);
    acknowledged.push(await client.append(receipt ?? {}));
  }

  expect((await auditOf(url, trust, { token })).checkpoint?.size).toBe(acknowledged.length + 3);
  for (const { index, receiptHash } of acknowledged) {
    const reply = await fetch(`${url}/v1/entries/${index}`, {
      headers: { authorization: `Bearer ${token}` },
    });
    expect(await reply.json()).toMatchObject({ receipt_hash: receiptHash, findings: [] });
  }
  expect(await stop()).toBe(0);
  const outage = ["write_failed", "reopen_failed", "reopened"];
  expect(
    (await stderr)
      .trim()
      .split("\n")
      .map((line) => parse(line).event),
  ).toEqual(["started", ...outage, ...outage, "stopping"]);
});
