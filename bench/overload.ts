// Floods a real `counterfoil serve` while one honest gateway, on the same address, goes on appending.
// docs/performance.md has the method.

import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { pathsIn } from "../src/ledger/paths.js";
import { quantile, request } from "./load.js";
import { CLI, megabytesOf, serve } from "./server.js";
import { Gateways } from "./workload.js";

const SECONDS = 10;
const only = process.argv[2] ?? "";

interface Flood {
  connections: number;
  requests: Buffer[];
  /** It opens a new connection for each request. */
  reconnects?: boolean;
}

const [flooders, honest] = [new Gateways(8), new Gateways(1)];
const receipts = await flooders.sign(100_000);
const forged = receipts.slice(0, 10_000).map((text) => text.replace("travel-policy", "forged-policy"));
const quantum = new Gateways(8, "ML-DSA-65");
const slow = await quantum.sign(4000);
const batches = (texts: string[], size: number) =>
  Array.from({ length: texts.length / size }, (_, i) =>
    request("/v1/receipts", `[${texts.slice(i * size, (i + 1) * size).join()}]`),
  );

const floods: Record<string, (token: string) => Flood> = {
  none: () => ({ connections: 0, requests: [] }),
  "receipts, 500 × 1,000": () => ({ connections: 500, requests: batches(receipts, 1000) }),
  "receipts, 100 × 10,000": () => ({ connections: 100, requests: batches(receipts, 10_000) }),
  "ML-DSA-65 receipts, 16 × 100": () => ({ connections: 16, requests: batches(slow, 100) }),
  "ML-DSA-65 receipts, 64 × 1,000": () => ({ connections: 64, requests: batches(slow, 1000) }),
  "bad signatures, 64 × 1,000": () => ({ connections: 64, requests: batches(forged, 1000) }),
  "the same, reconnecting": () => ({ connections: 64, requests: batches(forged, 1000), reconnects: true }),
  "bad signatures, 256 × 1": () => ({ connections: 256, requests: batches(forged, 1) }),
  "16 MB of junk, 64": () => ({
    connections: 64,
    requests: batches(Array<string>(16).fill(`{${" ".repeat(1e6)}x}`), 16),
  }),
  "pages of 1,000 entries, 200": (token) => ({
    connections: 200,
    requests: [request("/v1/receipts?limit=1000", "", token)],
  }),
};

const rows: Record<string, object> = {};
for (const [name, flood] of Object.entries(floods))
  if (name.includes(only)) rows[name] = await measure(flood);
console.table(rows);

async function measure(floodOf: (token: string) => Flood): Promise<object> {
  const dir = join(mkdtempSync(join(tmpdir(), "counterfoil-bench-")), "ledger");
  execFileSync(process.execPath, [CLI, "init", "--dir", dir], { stdio: "ignore" });
  const server = await serve(dir);
  try {
    const { client } = server;
    await server.register(flooders);
    await server.register(quantum);
    await server.register(honest);
    await Promise.all((await honest.sign(2000)).map((text) => client.append(Buffer.from(text))));
    const flood = floodOf(readFileSync(pathsIn(dir).readerToken, "utf8").trim());
    const stop = start(server.url, flood);
    let megabytes = 0;
    const watch = setInterval(() => (megabytes = Math.max(megabytes, megabytesOf(server.pid))), 50);

    const [latencies, acknowledged] = [[] as number[], new Map<Buffer, number>()];
    for (const end = performance.now() + SECONDS * 1000; performance.now() < end;) {
      await sleep(10);
      const [receipt, sent] = [Buffer.from((await honest.sign(1)).join()), performance.now()];
      acknowledged.set(receipt, (await client.append(receipt)).index);
      latencies.push(performance.now() - sent);
    }
    clearInterval(watch);
    const replies = stop();
    for (const [receipt, index] of acknowledged)
      if ((await client.inclusion(receipt)).index !== index) throw new Error(`entry ${index} is lost`);
    return {
      "honest appends": latencies.length,
      "p50 ms": quantile(latencies, 0.5),
      "worst ms": Math.round(Math.max(...latencies)),
      "peak MB": megabytes,
      "the flood's replies": [...replies].map(([status, count]) => `${count} × ${status}`).join(", "),
    };
  } finally {
    await server.stop();
    rmSync(join(dir, ".."), { recursive: true });
  }
}

/** Each connection sends again as soon as it has any answer, and heeds no Retry-After. Returns what stops them all. */
function start(url: string, { connections, requests, reconnects }: Flood): () => Map<string, number> {
  const replies = new Map<string, number>();
  const sockets = new Set<ReturnType<typeof connect>>();
  let sent = 0;
  function open(): void {
    const socket = connect(Number(new URL(url).port), "127.0.0.1");
    const send = () => socket.write(requests[sent++ % requests.length] ?? "");
    let unread = 0;
    socket.on("data", (chunk) => {
      if (unread === 0) {
        const head = chunk.toString("latin1", 0, chunk.indexOf("\r\n\r\n") + 4);
        replies.set(head.slice(9, 12), (replies.get(head.slice(9, 12)) ?? 0) + 1);
        unread = head.length + Number(/content-length: (\d+)/i.exec(head)?.[1]);
      }
      if ((unread -= chunk.length) > 0) return;
      if (reconnects) socket.destroy();
      else send();
    });
    socket.on("error", () => undefined).on("close", () => sockets.delete(socket) && open());
    sockets.add(socket);
    send();
  }
  for (let i = 0; i < connections; i++) open();
  return () => {
    for (const socket of [...sockets]) sockets.delete(socket.destroy());
    return replies;
  };
}
