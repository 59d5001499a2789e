import { equalBytes } from "../../crypto/bytes.js";
import { newerFormat } from "../../errors.js";
import { OWN_URL } from "../address.js";

// The approver's key, as this browser keeps it. A change here needs a new version and a migration.

const VERSION = 1;
const STORE = "keys";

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
  const stored = (await transact((keys) => keys.get(OWN_URL))) as
    (StoredKey & { version: number }) | undefined;
  if (stored && stored.version > VERSION) throw newerFormat("this browser's key", stored.version, VERSION);
  return stored;
}

/** It never replaces one, which another tab may have made and had registered meanwhile. */
export async function saveKey(key: StoredKey): Promise<void> {
  await transact((keys) => keys.add({ ...key, version: VERSION }, OWN_URL));
  // Otherwise a browser that is short of space may delete it.
  void navigator.storage.persist();
}

/** Only that very key: another tab may have replaced it. */
export async function deleteKey({ publicKey }: StoredKey): Promise<void> {
  await transact((keys) => {
    const reading = keys.get(OWN_URL) as IDBRequest<StoredKey | undefined>;
    reading.onsuccess = () =>
      reading.result && equalBytes(reading.result.publicKey, publicKey) && keys.delete(OWN_URL);
    return reading;
  });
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
