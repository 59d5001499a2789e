import { signCheckpoint } from "../../src/checkpoint/checkpoint.js";
import { ED25519, formatVerifierKey, noteKey } from "../../src/checkpoint/note.js";
import { formatLogTrust } from "../../src/checkpoint/trust.js";
import type { Change, JsonObject, TreeHead } from "../../src/index.js";
import { formatTilePath, joinEntries, tileWidth } from "../../src/merkle/tile.js";
import { canonical } from "../../src/receipt/json.js";
import { signControl } from "../../src/receipt/sign.js";
import { serveHttp } from "./http.js";
import { NaiveTree } from "./naive-tree.js";
import { at, testKey } from "./receipts.js";

// An operator who holds the log's key, and signs whatever tree it likes.

export const ORIGIN = "dishonest.example/log";
const [log, admin] = [testKey("log"), testKey("admin")];

const key = noteKey(ORIGIN, ED25519, log.publicKey);
export const [TRUST, LOG_KEY] = [formatLogTrust(key), formatVerifierKey(key)];

export async function noteOf(tree: TreeHead): Promise<string> {
  return (await signCheckpoint(ORIGIN, tree, 1, log)).note;
}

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
  const note = await noteOf(tree.head(leaves.length));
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
  served.url = await serveHttp(({ url = "" }, response) => {
    served.asked.push(url.slice(1));
    const file = served.files.get(url.slice(1));
    response.writeHead(file ? 200 : served.absent.status).end(file ?? served.absent.body);
  });
  return served;
}
