import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { onTestFinished } from "vitest";
import { copyOf } from "./folder.js";
import { startLedger } from "./ledger.js";
import { Postgres } from "./postgres.js";
import { testKey } from "./receipts.js";
import { until } from "./witness.js";

export const gateway = testKey("gateway");

export type Node = Awaited<ReturnType<typeof startLedger>>;

/** It is removed when the test ends. */
export async function ownServer(making = Postgres.create()): Promise<Postgres> {
  const server = await making;
  onTestFinished(() => server.remove());
  return server;
}

/** One that streams from `primary` already. */
export async function standbyOf(primary: Postgres, name: string): Promise<Postgres> {
  const standby = await (await ownServer(primary.clone(name))).start();
  await until(async () => {
    const rows = await primary.sql(
      `SELECT FROM pg_stat_replication WHERE application_name = '${name}' AND state = 'streaming'`,
    );
    if (rows.length === 0) throw new Error(`${name} does not stream yet`);
  });
  return standby;
}

/** The same database, on whichever of these servers is the primary. */
export function across(url: string, ...servers: Postgres[]): string {
  return url.replace(/@[^/]+/, `@${servers.map(({ host }) => host).join()}`);
}

/** Another node of the same log, with a copy of the folder. */
export function joining(first: Node, store: string, options: Parameters<typeof startLedger>[0] = {}) {
  return startLedger({ dir: copyOf(first.dir), store, ...options });
}

export const ready = (node: Pick<Node, "url">) =>
  until(async () => {
    const reply = await fetch(`${node.url}/readyz`);
    if (!reply.ok) throw new Error(await reply.text());
  });

type Meddle = (sent: Buffer, link: { node: Socket; server: Socket }) => boolean;

/** Stands between a node and its database. `meddle` sees what the node sends, and returns false to keep it back. */
export async function relayTo(url: string) {
  const target = new URL(url);
  const sockets = new Set<Socket>();
  const relay = { url: "", meddle: (() => true) as Meddle, sockets };
  const listener = createServer({ noDelay: true }, (node) => {
    const server = connect({ port: Number(target.port), host: target.hostname, noDelay: true });
    for (const socket of [node, server]) sockets.add(socket.on("error", () => undefined));
    node.on("data", (sent) => relay.meddle(sent, { node, server }) && server.write(sent));
    node.on("close", () => server.end());
    server.pipe(node);
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    listener.close();
    for (const socket of sockets) socket.destroy();
  });
  relay.url = url.replace(`:${target.port}/`, `:${(listener.address() as AddressInfo).port}/`);
  return relay;
}
