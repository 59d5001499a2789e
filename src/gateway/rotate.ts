import { existsSync } from "node:fs";
import { rename, rm } from "node:fs/promises";
import { LedgerClient } from "../client/client.js";
import { poll } from "../client/http.js";
import { base64url } from "../crypto/bytes.js";
import type { Signer } from "../crypto/index.js";
import { CounterfoilError } from "../errors.js";
import { readIfThere, replaceFile, syncFolder } from "../keyfile/files.js";
import { createKeyFile, loadSigner } from "../keyfile/keys.js";
import { signKeyToken } from "../receipt/key-token.js";
import type { KeyStanding } from "../rules/keys.js";
import { InUse } from "../store/level-database.js";
import { openBooks, openStore } from "./books.js";
import type { GatewayFolder } from "./folder.js";
import { DELIVERED, SIGNING } from "./layout.js";
import { withRecords } from "./records.js";

// The new key is registered before it signs, and the old one is revoked only when all that it signed is in the log.
// The folder's files say how far a rotation has come, so after any failure it goes on from there.

const DRAIN_MS = 30_000;

/** Without an admin's key, a rotation stops where it needs one. */
export interface Rotation {
  next: "register" | "revoke" | "done";
  name: string;
  newKey: string;
  oldKey: string;
}

export async function rotate(folder: GatewayFolder, admin?: Signer): Promise<Rotation> {
  const { paths } = folder;
  const retiring = (await readIfThere(paths.oldPublicKey))?.trim();
  const current = await loadSigner(paths.key);
  const isSwitched = retiring !== undefined && retiring !== keyOf(current);
  const next = isSwitched
    ? current
    : existsSync(paths.nextKey)
      ? await loadSigner(paths.nextKey)
      : await createKeyFile(paths.nextKey);
  const [oldKey, newKey] = [isSwitched ? retiring : keyOf(current), keyOf(next)];

  const keys = (await keysSeenBy(folder, next)) ?? (await keysSeenBy(folder, current)) ?? [];
  const [old, added] = [oldKey, newKey].map((key) => keys.find(({ publicKey }) => publicKey === key));
  const rotation = { name: old?.name ?? added?.name ?? folder.settings.agent, newKey, oldKey };
  const ledger = clientOf(folder);

  if (!added) {
    await replaceFile(paths.nextPublicKey, [`${newKey}\n`]);
    if (!admin) return { ...rotation, next: "register" };
    const change = {
      action: "add",
      public_key: newKey,
      algorithm: "Ed25519",
      role: "gateway",
      name: rotation.name,
    } as const;
    await ledger.administer({ type: "ledger.key.v1", ...change }, admin);
  }
  if (!isSwitched) {
    await replaceFile(paths.oldPublicKey, [`${oldKey}\n`]);
    await syncFolder(folder.dir);
    await rename(paths.nextKey, paths.key);
    await syncFolder(paths.secrets);
  }
  await replaceFile(paths.publicKey, [`${newKey}\n`]);
  await rm(paths.nextPublicKey, { force: true });

  await drain(folder, newKey);
  const isStillGood = old !== undefined && old.revokedAt === undefined;
  if (isStillGood && admin)
    await ledger.administer({ type: "ledger.key.v1", action: "revoke", public_key: oldKey }, admin);
  await rm(paths.oldPublicKey);
  return { ...rotation, next: isStillGood && !admin ? "revoke" : "done" };
}

/** Returns once the new key signs, and all that was signed before is delivered. */
async function drain(folder: GatewayFolder, newKey: string): Promise<void> {
  const store = await openStore(folder).catch((error: unknown) => {
    if (error instanceof InUse) return undefined;
    throw error;
  });
  if (store) {
    const books = await openBooks(folder, store);
    return books.outbox.flush().finally(() => books.close());
  }
  const isDrained = () =>
    withRecords(folder, async (rows) => {
      const [signing, delivered] = [await rows.get(SIGNING), await rows.get(DELIVERED(folder.origin))];
      return signing?.publicKey === newKey && (delivered?.size ?? 0) >= signing.since;
    });
  if (await poll(isDrained, Boolean, DRAIN_MS)) return;
  throw new CounterfoilError(
    "timed_out",
    "the running gateway has not yet delivered all that the old key signed, so do not revoke that; see its log, and run this again",
  );
}

/** Undefined if the ledger does not take the signer for a gateway. */
async function keysSeenBy(folder: GatewayFolder, signer: Signer): Promise<KeyStanding[] | undefined> {
  try {
    return (await clientOf(folder, () => signKeyToken(signer, folder.origin)).registry()).keys;
  } catch (error) {
    if (error instanceof CounterfoilError && error.code === "unauthorized") return undefined;
    throw error;
  }
}

function clientOf({ settings: { url }, trust }: GatewayFolder, token?: () => Promise<string>): LedgerClient {
  return new LedgerClient({ url, trust, token, retryMs: 2000 });
}

function keyOf(signer: Signer): string {
  return base64url.encode(signer.publicKey);
}
