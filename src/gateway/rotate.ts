import { existsSync } from "node:fs";
import { rename, rm } from "node:fs/promises";
import { LedgerClient } from "../client/client.js";
import { poll } from "../client/http.js";
import { isInProcess, type Signer } from "../crypto/index.js";
import { CounterfoilError, present, quote } from "../errors.js";
import { readIfThere, replaceFile, syncFolder } from "../keyfile/files.js";
import { createKeyFile, kindOf, loadSigner, referTo } from "../keyfile/keys.js";
import { trySigning } from "../keyfile/outside.js";
import type { KeyKind } from "../keyfile/pem.js";
import { signKeyToken } from "../receipt/key-token.js";
import { formatKey, keyOf, registrationOf } from "../receipt/keys.js";
import type { KeyStanding } from "../rules/keys.js";
import { openBooks, openStoreIfFree } from "./books.js";
import type { GatewayFolder } from "./folder.js";
import { standing, withRecords } from "./records.js";

// The new key is registered before it signs, and the old one is revoked only when all that it signed is in the log.
// The folder's files say how far a rotation has come, so after any failure it goes on from there.

const DRAIN_MS = 30_000;

/** Without an admin's key, a rotation stops where it needs one. */
export interface Rotation {
  next: "register" | "revoke" | "done";
  /** The old key's, unless the ledger would not say, as to a revoked key. */
  name: string | undefined;
  newKey: string;
  oldKey: string;
  /** How many receipts the ledger has refused for good. While there are any, the old key is left as it is. */
  setAside: number;
}

/** What the next key is to be. By default it is a new file, of the old key's algorithm. */
export interface NextKey {
  key?: string | undefined;
  algorithm?: KeyKind | undefined;
}

export async function rotate(folder: GatewayFolder, admin?: Signer, wanted: NextKey = {}): Promise<Rotation> {
  const { paths } = folder;
  const retiring = (await readIfThere(paths.oldPublicKey))?.trim();
  const current = await loadSigner(paths.key);
  const isSwitched = retiring !== undefined && retiring !== idOf(current);
  const next = isSwitched ? current : await nextKeyOf(folder, current, wanted);
  const [oldKey, newKey] = [isSwitched ? retiring : idOf(current), idOf(next)];
  const whole = formatKey(keyOf(next));

  // What the old key cannot get into the log now, it could not after its revocation either.
  if (!isSwitched) await drain(folder, oldKey);
  const keys = (await keysSeenBy(folder, admin ?? next)) ?? (await keysSeenBy(folder, current)) ?? [];
  const [old, added] = [oldKey, newKey].map((key) => keys.find(({ publicKey }) => publicKey === key));
  const unfit = added && !isSwitched ? faultOf(added, old, next) : undefined;
  if (unfit !== undefined) {
    await rm(paths.nextKey);
    throw new CounterfoilError("usage", `the next key ${unfit}; the old one still signs. Rotate to another`);
  }
  const rotation = { name: old?.name ?? added?.name, newKey: whole, oldKey, setAside: 0 };
  const ledger = clientOf(folder);

  if (!added) {
    await replaceFile(paths.nextPublicKey, [`${whole}\n`]);
    if (!admin) return { ...rotation, next: "register" };
    const name = rotation.name ?? folder.settings.agent;
    await ledger.administer({ ...registrationOf(keyOf(next)), role: "gateway", name }, admin);
  }
  if (!isSwitched) {
    await replaceFile(paths.oldPublicKey, [`${oldKey}\n`]);
    await syncFolder(folder.dir);
    await rename(paths.nextKey, paths.key);
    await syncFolder(paths.secrets);
  }
  await replaceFile(paths.publicKey, [`${whole}\n`]);
  await rm(paths.nextPublicKey, { force: true });

  const setAside = await drain(folder, newKey);
  const isStillGood = old !== undefined && old.revokedAt === undefined;
  const revokes = isStillGood && admin !== undefined && setAside === 0;
  if (revokes)
    await ledger.administer({ type: "ledger.key.v1", action: "revoke", public_key: oldKey }, admin);
  await rm(paths.oldPublicKey);
  return { ...rotation, setAside, next: isStillGood && !revokes ? "revoke" : "done" };
}

/** Waits until `key` signs, and all that was signed by then is delivered or set aside. Returns how many are the latter. */
async function drain(folder: GatewayFolder, key: string): Promise<number> {
  const store = await openStoreIfFree(folder);
  if (store) {
    const books = await openBooks(folder, store, { onNotice: () => undefined });
    await books.outbox.flush().finally(() => books.close());
  }

  let target: number | undefined;
  async function look(): Promise<number | undefined> {
    const { size, delivered, signingKey, setAside } = await withRecords(folder, (rows) =>
      standing(rows, folder.origin),
    );
    if (signingKey === key) target ??= size;
    return delivered >= (target ?? Infinity) ? setAside.length : undefined;
  }
  const setAside = await poll(look, (count) => count !== undefined, DRAIN_MS);
  if (setAside !== undefined) return setAside;
  throw new CounterfoilError(
    "timed_out",
    "the running gateway has not delivered all that the old key signed, so do not revoke that; its log says why. Then run this again",
  );
}

/** Undefined if the ledger does not know the signer, or has revoked it. */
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

/** A registered key that could not take over. Receipts that it signed would be refused for good, or leave the chain. */
function faultOf(added: KeyStanding, old: KeyStanding | undefined, next: Signer): string | undefined {
  if (added.revokedAt !== undefined) return `was revoked at entry ${added.revokedAt}`;
  if (added.role !== "gateway" || added.name !== (old ?? added).name)
    return `is registered as the ${added.role} ${quote(added.name)}`;
  return added.companion === keyOf(next).companion
    ? undefined
    : "is registered with another companion, or with none";
}

function idOf(signer: Signer): string {
  return keyOf(signer).publicKey;
}

async function nextKeyOf(
  { paths }: GatewayFolder,
  current: Signer,
  { key, algorithm }: NextKey,
): Promise<Signer> {
  const given = key === undefined ? undefined : await loadSigner(key);
  if (given && idOf(given) === idOf(current))
    throw new CounterfoilError("usage", `${key} is the key that signs now`);
  if (given && kindOf(given) !== (algorithm ?? kindOf(current)))
    throw new CounterfoilError(
      "usage",
      `${key} is a key of another algorithm; if you mean that, add --algorithm ${kindOf(given)}`,
    );
  if (given) await trySigning(given);
  if (!existsSync(paths.nextKey)) {
    if (given) await referTo(paths.nextKey, present(key), given);
    else if (algorithm ?? isInProcess(current))
      await createKeyFile(paths.nextKey, undefined, algorithm ?? kindOf(current));
    else
      throw new CounterfoilError(
        "usage",
        "this gateway's key is held elsewhere; name the next with --key, or give --algorithm to make a file",
      );
  }
  const next = await loadSigner(paths.nextKey);
  if (idOf(given ?? next) !== idOf(next) || (algorithm ?? kindOf(next)) !== kindOf(next))
    throw new CounterfoilError(
      "usage",
      `a rotation to another key has begun; finish it, or remove ${paths.nextKey}`,
    );
  await trySigning(next);
  return next;
}
