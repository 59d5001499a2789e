import { newerFormat } from "../../errors.js";

// The approver's key, as this browser keeps it. A change here needs a new version and a migration.

const VERSION = 1;
const STORE = "keys";
/** One host may serve several gateways, under paths of their own. */
const ID = location.pathname.replace(/\/?$/, "/");

type Bytes = Uint8Array<ArrayBuffer>;

/** The private key, encrypted under what one passkey's PRF makes of `salt`. */
export interface Locked {
  credentialId: ArrayBuffer;
  transports: AuthenticatorTransport[];
  salt: Bytes;
  iv: Bytes;
  wrapped: ArrayBuffer;
}

export type StoredKey = { name: string; publicKey: Bytes } & ({ locked: Locked } | { privateKey: CryptoKey });

export async function loadKey(): Promise<StoredKey | undefined> {
  const stored = (await transact((keys) => keys.get(ID))) as (StoredKey & { version: number }) | undefined;
  if (stored && stored.version > VERSION) throw newerFormat("this browser's key", stored.version, VERSION);
  return stored;
}

/** It never replaces one, which another tab may have made and had registered meanwhile. */
export async function saveKey(key: StoredKey): Promise<void> {
  await transact((keys) => keys.add({ ...key, version: VERSION }, ID));
  // Otherwise a browser that is short of space may delete it.
  void navigator.storage.persist();
}

export async function deleteKey(): Promise<void> {
  await transact((keys) => keys.delete(ID));
}

async function transact(step: (keys: IDBObjectStore) => IDBRequest): Promise<unknown> {
  const database = await new Promise<IDBDatabase>((resolve, reject) => {
    const opening = indexedDB.open("counterfoil-approver");
    opening.onupgradeneeded = () => opening.result.createObjectStore(STORE);
    opening.onsuccess = () => resolve(opening.result);
    opening.onerror = () => reject(opening.error ?? new Error("the browser's storage cannot be opened"));
  });
  return new Promise((resolve, reject) => {
    const transaction = database.transaction(STORE, "readwrite", { durability: "strict" });
    const request = step(transaction.objectStore(STORE));
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error ?? new Error("the browser's storage failed"));
    database.close();
  });
}
