import type { Signer } from "../../crypto/index.js";
import type { Locked, StoredKey } from "./key-store.js";

// The browser makes the key and signs with it. The private key's bytes never reach this code.

const ED25519 = "Ed25519";

/** The passkey answered, but cannot derive a secret. */
export class NoPrf extends Error {
  override readonly name = "NoPrf";
}

/** It signs for whoever has this browser profile, and cannot be read out by a script. */
export async function createPlainKey(name: string): Promise<StoredKey> {
  const { publicKey, privateKey } = await generate({ extractable: false });
  return { name, publicKey, privateKey };
}

/** It is stored encrypted, under a secret that only a new passkey can derive (WebAuthn §10.1.4). */
export async function createLockedKey(name: string): Promise<{ key: StoredKey; signer: Signer }> {
  // First, so that a browser without Ed25519 leaves no passkey behind.
  const { publicKey, privateKey } = await generate({ extractable: true });
  const [salt, iv] = [random(32), random(12)];
  const credential = (await navigator.credentials.create({
    publicKey: {
      rp: { name: "Counterfoil" },
      user: { id: random(16), name, displayName: name },
      // No server checks this ceremony. The passkey only guards a secret.
      challenge: random(32),
      pubKeyCredParams: [-8, -7, -257].map((alg) => ({ type: "public-key", alg })),
      authenticatorSelection: { residentKey: "preferred", userVerification: "required" },
      extensions: { prf: { eval: { first: salt } } },
    },
  })) as PublicKeyCredential;
  const { prf } = credential.getClientExtensionResults();
  if (!prf?.enabled) throw new NoPrf();

  const response = credential.response as AuthenticatorAttestationResponse;
  const passkey = {
    credentialId: credential.rawId,
    transports: response.getTransports() as AuthenticatorTransport[],
    salt,
  };
  // A security key gives the secret only when it is asked again.
  const wrapping = await wrappingKey(prf.results?.first ?? (await secretOf(passkey)));
  const wrapped = await crypto.subtle.wrapKey("pkcs8", privateKey, wrapping, { name: "AES-GCM", iv });
  const locked = { ...passkey, iv, wrapped };
  return { key: { name, publicKey, locked }, signer: signerOf(publicKey, await unwrap(locked, wrapping)) };
}

/** Where the key is locked, this asks the person for the passkey. */
export async function unlock(key: StoredKey): Promise<Signer> {
  if ("privateKey" in key) return signerOf(key.publicKey, key.privateKey);
  return signerOf(key.publicKey, await unwrap(key.locked, await wrappingKey(await secretOf(key.locked))));
}

async function generate({ extractable }: { extractable: boolean }) {
  const pair = await crypto.subtle.generateKey(ED25519, extractable, ["sign", "verify"]);
  return { ...pair, publicKey: new Uint8Array(await crypto.subtle.exportKey("raw", pair.publicKey)) };
}

async function secretOf({
  credentialId: id,
  transports,
  salt,
}: Omit<Locked, "iv" | "wrapped">): Promise<BufferSource> {
  const credential = (await navigator.credentials.get({
    publicKey: {
      challenge: random(32),
      allowCredentials: [{ type: "public-key", id, transports }],
      userVerification: "required",
      extensions: { prf: { eval: { first: salt } } },
    },
  })) as PublicKeyCredential;
  const secret = credential.getClientExtensionResults().prf?.results?.first;
  if (!secret) throw new NoPrf();
  return secret;
}

async function wrappingKey(secret: BufferSource): Promise<CryptoKey> {
  const info = new TextEncoder().encode("counterfoil approver key v1");
  return crypto.subtle.deriveKey(
    { name: "HKDF", hash: "SHA-256", salt: new Uint8Array(), info },
    await crypto.subtle.importKey("raw", secret, "HKDF", false, ["deriveKey"]),
    { name: "AES-GCM", length: 256 },
    false,
    ["wrapKey", "unwrapKey"],
  );
}

function unwrap({ wrapped, iv }: Locked, wrapping: CryptoKey): Promise<CryptoKey> {
  return crypto.subtle.unwrapKey("pkcs8", wrapped, wrapping, { name: "AES-GCM", iv }, ED25519, false, [
    "sign",
  ]);
}

function signerOf(publicKey: Uint8Array, privateKey: CryptoKey): Signer {
  return {
    publicKey,
    sign: async (message) => new Uint8Array(await crypto.subtle.sign(ED25519, privateKey, message.slice())),
  };
}

function random(length: number): Uint8Array<ArrayBuffer> {
  return crypto.getRandomValues(new Uint8Array(length));
}
