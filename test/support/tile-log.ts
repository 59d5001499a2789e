import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { onTestFinished } from "vitest";
import { signCheckpoint } from "../../src/checkpoint/checkpoint.js";
import { ED25519, noteKey } from "../../src/checkpoint/note.js";
import { formatLogTrust } from "../../src/checkpoint/trust.js";
import type { Change, JsonObject } from "../../src/index.js";
import { formatTilePath, joinEntries, tileWidth } from "../../src/merkle/tile.js";
import { canonical } from "../../src/receipt/json.js";
import { signControl } from "../../src/receipt/sign.js";
import { NaiveTree } from "./naive-tree.js";
import { at, testKey } from "./receipts.js";

// An operator who holds the log's key, and signs whatever tree it likes.

const ORIGIN = "dishonest.example/log";
const [log, admin] = [testKey("log"), testKey("admin")];

export const TRUST = formatLogTrust(noteKey(ORIGIN, ED25519, log.publicKey));

/** Genesis, then the changes. */
export async function controlChain(...changes: Change[]): Promise<JsonObject[]> {
  const genesis: Change = { type: "ledger.genesis.v1", format_version: 1, admin_key: admin.key };
  const chain = [];
  let head;
  for (const [sequence, change] of [genesis, ...changes].entries()) {
    const { receipt, hash } = await signControl(change, ORIGIN, head, admin);
    chain.push(receipt);
    head = { sequence, receipt_hash: hash };
  }
  return chain;
}

export type Files = Map<string, Uint8Array>;

/** The checkpoint, tiles and entry bundles of a log of these entries. Text stands for itself. */
export async function filesOf(entries: readonly (JsonObject | string)[]): Promise<Files> {
  const leaves = entries.map((entry) => Buffer.from(typeof entry === "string" ? entry : canonical(entry)));
  const tree = new NaiveTree((index) => at(leaves, index));
  const { note } = await signCheckpoint(ORIGIN, tree.head(leaves.length), 1, log);
  const files: Files = new Map([["checkpoint", Buffer.from(note)]]);
  for (const level of [0, 1, 2]) {
    for (let index = 0, width; (width = tileWidth(leaves.length, level, index)) > 0; index++) {
      const path = formatTilePath({ index, width });
      files.set(`tile/${level}/${path}`, tree.tile({ level, index, width }));
      if (level === 0)
        files.set(`tile/entries/${path}`, joinEntries(leaves.slice(index * 256, index * 256 + width)));
    }
  }
  return files;
}

/** A plain file server. `files` may be replaced while it runs. */
export async function serveFiles(files: Files) {
  const served = { files, asked: [] as string[], url: "", absent: { status: 404, body: "" } };
  const server = createServer(({ url = "" }, response) => {
    served.asked.push(url.slice(1));
    const file = served.files.get(url.slice(1));
    response.writeHead(file ? 200 : served.absent.status).end(file ?? served.absent.body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  served.url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return served;
}
