import { createHash } from "node:crypto";
import { cpSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { openParts } from "../../src/ledger/folder.js";
import type { LogParts } from "../../src/ledger/log.js";
import { pathsIn } from "../../src/ledger/paths.js";
import type { Write } from "../../src/store/store.js";
import { startLedger, storeOf, tempDir } from "./ledger.js";
import { at, bytesOf, chainOf, testKey } from "./receipts.js";

export const QUIET = { onProgress: () => undefined };

/** Registers "gateway", logs a chain of its receipts, and stops. */
export async function grow(dir: string, count: number): Promise<void> {
  const gateway = testKey("gateway");
  const { ledger, stop } = await startLedger({ dir, gateways: [gateway] });
  await ledger.append((await chainOf(gateway, count)).map(bytesOf));
  await stop();
}

export async function offline<T>(dir: string, work: (parts: LogParts) => Promise<T>): Promise<T> {
  const parts = await openParts(dir, { store: storeOf(dir) });
  return work(parts).finally(() => parts.store.close());
}

export const write = (dir: string, ...writes: Write[]) => offline(dir, ({ store }) => store.commit(writes));

export function copyOf(path: string): string {
  const copy = join(tempDir(), "copy");
  cpSync(path, copy, { recursive: true });
  return copy;
}

export function replace(path: string, copy: string): void {
  rmSync(path, { recursive: true });
  cpSync(copy, path, { recursive: true });
}

/** The largest of a ledger's data files whose name matches. */
export function dataFile(dir: string, name: RegExp): string {
  const { data } = pathsIn(dir);
  const paths = readdirSync(data).flatMap((each) => (name.test(each) ? join(data, each) : []));
  return at(
    paths.sort((a, b) => statSync(b).size - statSync(a).size),
    0,
  );
}

/** In place, as a disk would. `where` is a share of the file's length. */
export function flipBit(path: string, where: number): void {
  const bytes = readFileSync(path);
  const bit = Math.floor(bytes.length * 8 * where);
  bytes.writeUInt8(bytes.readUInt8(bit >> 3) ^ (1 << (bit % 8)), bit >> 3);
  writeFileSync(path, bytes, { flag: "r+" });
}

/** The name and hash of everything in a stopped ledger's data. */
export function dataFiles(dir: string): string[] {
  const { data } = pathsIn(dir);
  const hashOf = (name: string) =>
    createHash("sha256")
      .update(readFileSync(join(data, name)))
      .digest("hex");
  return readdirSync(data).map((name) => `${name} ${hashOf(name)}`);
}

/** Spoils the signature in the slot of last-checkpoint that has this size. */
export function spoilSlot(dir: string, size: number): void {
  const path = pathsIn(dir).lastCheckpoint;
  flipBit(path, (readFileSync(path).indexOf(`\n${size}\n`) + 100) / statSync(path).size);
}
