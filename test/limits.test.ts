import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { text } from "node:stream/consumers";
import type { Worker } from "node:worker_threads";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { signReceipt } from "../src/index.js";
import type { LogParts } from "../src/ledger/log.js";
import { newReaderToken } from "../src/receipt/control.js";
import { HeldBytes } from "../src/server/held-bytes.js";
import { serveLedger } from "../src/server/index.js";
import { socketTo } from "./support/http.js";
import { gate, startLedger } from "./support/ledger.js";
import { bytesOf, call, chainOf, range, testKey } from "./support/receipts.js";
import { until } from "./support/witness.js";
import { has } from "./support/work.js";

const gateway = testKey("gateway");
const gateways = [gateway];
const receipt = () => signReceipt(call("gateway"), gateway);
const junk = (count: number) => bytesOf(Array(count).fill(0));

/** A ledger whose commits, or whose scans, wait at a gate once `isShut` is set. */
async function gated(step: "commit" | "scan") {
  const waiting = Object.assign(gate(), { isShut: false });
  const pass = async () => waiting.isShut && waiting.pass();
  const wrap = ({ store }: LogParts): Partial<LogParts> => ({
    store: {
      ...store,
      ...(step === "commit"
        ? { commit: async (writes) => (await pass(), store.commit(writes)) }
        : { scan: async (range) => (await pass(), store.scan(range)) }),
    },
  });
  const running = await startLedger({ gateways, wrap });
  waiting.isShut = true;
  onTestFinished(waiting.open);
  return { ...running, waiting };
}

test("a full queue refuses large requests but takes small ones, up to a bound, and all once it has drained", async () => {
  const { ledger, post, waiting } = await gated("commit");
  const large = async (mebibytes: number) => [bytesOf(await receipt()), Buffer.alloc(mebibytes << 20)];
  const taken = [ledger.append(await large(63)), ledger.append(await large(63))];
  await expect(ledger.append(await large(40))).rejects.toMatchObject({ code: "overloaded" });
  taken.push(ledger.append(await large(3)));

  const refused = await post(bytesOf(await receipt()));
  expect([refused.status, refused.headers.get("retry-after"), await refused.text()]).toEqual([
    503,
    "1",
    has("overloaded"),
  ]);
  waiting.open();
  await Promise.all(taken);
  expect((await ledger.append(await large(40))).head.size).toBe(7);
});

describe("refusals", () => {
  test("are limited by source, which costs its good entries and other sources nothing", async () => {
    const { ledger } = await startLedger({ gateways });
    const server = await serveLedger(ledger, { port: 0, behindProxy: true });
    onTestFinished(() => server.close());
    async function postFrom(source: string, body: Uint8Array) {
      const headers = { "x-forwarded-for": `192.0.2.9, ${source}` };
      const [response] = (await once(
        request(`${server.url}/v1/receipts`, { method: "POST", headers, agent: false }).end(body),
        "response",
      )) as [IncomingMessage];
      return [response.statusCode, response.headers["retry-after"], await text(response)];
    }
    expect(await postFrom("192.0.2.1", junk(10_000))).toContain(200);
    expect(await postFrom("192.0.2.1", junk(1))).toEqual([
      429,
      "1",
      has(/rate_limited.*192\.0\.2\.1.*the last: ./),
    ]);
    // A true signature by a key that is not registered is refused later, at its place in the log.
    expect(await postFrom("192.0.2.1", bytesOf(await chainOf(testKey("stranger"), 3)))).toContain(429);
    expect(await postFrom("192.0.2.1", bytesOf([await receipt(), 0, await receipt()]))).toContain(200);
    expect(await postFrom("192.0.2.2", junk(1))).toContain(200);
  });

  test("go by the connection's own address unless a proxy is declared", async () => {
    const { url, post } = await startLedger();
    await (await post(junk(10_000))).arrayBuffer();
    const claimed = await fetch(`${url}/v1/receipts`, {
      method: "POST",
      body: junk(1),
      headers: { "x-forwarded-for": "192.0.2.2" },
    });
    expect(await claimed.text()).toContain("from 127.0.0.1");
  });

  test("end a request early", async () => {
    const { ledger } = await startLedger({ gateways });
    let seen = 0;
    const watch = (results: readonly unknown[]) => {
      seen += results.length;
      throw new Error("enough");
    };
    await expect(ledger.append(Array<Buffer>(10_000).fill(Buffer.from("0")), watch)).rejects.toThrow(
      "enough",
    );
    expect(seen).toBeLessThanOrEqual(500);
  });
});

test("reads that pile up are refused, hold up no append, and end with their token", async () => {
  const { get, client, admin, waiting } = await gated("scan");
  const { token, hash } = newReaderToken();
  await client.administer({ type: "ledger.reader.v1", action: "add", name: "ann", token_hash: hash }, admin);
  const reads = range(259).map(async () => (await get("/v1/findings", token)).status);
  expect(await Promise.race(reads)).toBe(503);

  await client.administer({ type: "ledger.reader.v1", action: "revoke", name: "ann" }, admin);
  expect([(await client.append(await receipt())).index, (await get("/metrics")).status]).toEqual([5, 200]);
  waiting.open();
  expect((await Promise.all(reads)).sort()).toEqual([200, 200, ...Array<number>(256).fill(401), 503]);
});

describe("a connection", () => {
  const posting = (body: Buffer, headers = "") =>
    `POST /v1/receipts HTTP/1.1\r\nhost: a\r\n${headers}content-length: ${body.length}\r\n\r\n${body.toString()}`;

  test("has one request under way at a time, and few behind it", async () => {
    const { url, ledger, waiting } = await gated("commit");
    const [first, second] = [bytesOf(await receipt()), bytesOf(await receipt())];
    const socket = socketTo(url);
    socket.write(posting(first) + posting(second, "connection: close\r\n"));
    await waiting.reached;
    expect(ledger.health.load).toBe(1 / 50_000);

    const greedy = socketTo(url).resume();
    greedy.write(posting(first).repeat(66));
    await new Promise((resolve) => greedy.once("close", resolve));
    waiting.open();
    expect(await text(socket)).toMatch(/201 Created.*"index":3.*201 Created.*"index":4/s);
  });

  test.each([
    ["nonsense\r\n\r\n", /400 Bad Request.*"code":"usage"/s],
    [`GET / HTTP/1.1\r\nx: ${"x".repeat(20_000)}\r\n\r\n`, /413 .*"code":"request_too_large"/s],
  ])("that sends no request gets a coded error %#", async (sent, answer) => {
    const socket = socketTo((await startLedger()).url);
    socket.write(sent);
    expect(String(await once(socket, "data"))).toMatch(answer);
  });

  test("cannot send more than 16 MiB by not saying how much", async () => {
    const sending = request(`${(await startLedger()).url}/v1/receipts`, { method: "POST" }).on(
      "error",
      () => undefined,
    );
    sending.write(Buffer.alloc((16 << 20) + 1, " "));
    const [response] = (await once(sending, "response")) as [IncomingMessage];
    expect([response.statusCode, await text(response)]).toEqual([413, has("16 MiB")]);
  });
});

test("a body that reaches no route holds no room afterwards", async () => {
  const { url, post } = await startLedger({ gateways });
  const body = Buffer.alloc(16 << 20);
  for (const [path, status] of [
    ["/v1/receipt", 404],
    ["/v1/receipts?since=x", 400],
  ] as const) {
    for (let i = 0; i < 4; i++)
      expect((await fetch(url + path, { method: "POST", body })).status).toBe(status);
  }
  expect((await post(bytesOf(await receipt()))).status).toBe(201);
});

test("held bytes stay bounded: first a stalled transfer goes, then the one with most to come, never one in use", () => {
  vi.useFakeTimers({ toFake: ["performance"] });
  onTestFinished(() => void vi.useRealTimers());
  const held = new HeldBytes(100);
  const dropped: string[] = [];
  function hold(name: string, bytes: number, remaining: number) {
    const opened = held.open(remaining, () => dropped.push(name));
    held.add(opened, bytes);
    return opened;
  }
  hold("in use", 30, 0).drop = undefined;
  hold("only promised", 0, 1000);
  hold("stalled", 30, 1);
  vi.advanceTimersByTime(3000);
  hold("large", 30, 500);
  hold("small", 30, 5);
  expect(dropped).toEqual(["stalled"]);
  held.release(hold("small too", 30, 5));
  hold("last", 40, 5);
  expect(dropped).toEqual(["stalled", "large"]);
});

test("a checking thread that dies is replaced, and nothing is logged out of order", async () => {
  const workers: Worker[] = [];
  const note = (worker: Worker) => void workers.push(worker);
  process.on("worker", note);
  onTestFinished(() => void process.off("worker", note));
  const { ledger } = await startLedger({ threads: 2, gateways });
  const chain = (await chainOf(gateway, 2000)).map(bytesOf);

  const failure = expect(ledger.append(chain)).rejects.toMatchObject({
    code: "internal",
    message: has("thread died"),
  });
  await new Promise(setImmediate);
  await Promise.all(workers.splice(0).map((worker) => worker.terminate()));
  await failure;
  expect((await ledger.append(chain)).results).toMatchObject(
    range(2000, 3).map((index) => ({ index, findings: [] })),
  );
  await until(() => expect(workers).toHaveLength(2));
});
