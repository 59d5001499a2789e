import * as node from "node:crypto";
import { base64url } from "../crypto/bytes.js";
import { type Signer, signerFromSeed } from "../crypto/index.js";
import { CounterfoilError, present, within } from "../errors.js";
import { type PinnedKey, readKeyText } from "../receipt/keys.js";
import { createFile, readText } from "./files.js";

// No error here quotes a file's content: it may be a private key.

/** A function is called only if the key turns out to be encrypted. */
export type Passphrase = string | (() => Promise<string>);

/** Writes a new Ed25519 key as PKCS#8 PEM with mode 0600. It never replaces a file. */
export async function createKeyFile(path: string, passphrase?: string): Promise<Signer> {
  const { privateKey } = node.generateKeyPairSync("ed25519");
  const pem =
    passphrase === undefined
      ? privateKey.export({ type: "pkcs8", format: "pem" })
      : encrypt(privateKey, passphrase);
  await createFile(path, pem.toString());
  return signerOf(privateKey);
}

/** Reads a private key from a PKCS#8 PEM or a JWK. */
export async function loadSigner(path: string, passphrase?: Passphrase): Promise<Signer> {
  return signerOf(await privateKeyOf(await readText(path, "the private key"), path, passphrase));
}

/** Reads a file that holds base64url, hex, a PEM (public or private), a JWK or a JWK Set. */
export async function loadPublicKeys(path: string, passphrase?: Passphrase): Promise<PinnedKey[]> {
  const text = (
    await readText(path, "the key (it is not 32 bytes of base64url or hex, so it must be a file)")
  ).trim();
  const keys = within(path, () => readKeyText(text), "usage");
  if (keys) return keys;
  const key = text.includes("PRIVATE KEY-----")
    ? await privateKeyOf(text, path, passphrase)
    : ed25519(path, "no public key as base64url, hex, PEM, JWK or JWK Set", () => node.createPublicKey(text));
  return [{ publicKey: present(key.export({ format: "jwk" }).x) }];
}

async function privateKeyOf(text: string, path: string, passphrase?: Passphrase): Promise<node.KeyObject> {
  if (!text.includes("BEGIN ENCRYPTED PRIVATE KEY")) {
    return ed25519(path, 'no private key as PKCS#8 PEM or JWK; "counterfoil keygen" makes one', () =>
      node.createPrivateKey(
        text.trim().startsWith("{") ? { key: JSON.parse(text) as node.JsonWebKey, format: "jwk" } : text,
      ),
    );
  }
  if (passphrase === undefined)
    throw new CounterfoilError("usage", `${path} is encrypted, and needs its passphrase`);
  const secret = typeof passphrase === "string" ? passphrase : await passphrase();
  return ed25519(path, "an encrypted key that this passphrase does not open", () =>
    node.createPrivateKey({ key: text, passphrase: secret }),
  );
}

function ed25519(path: string, otherwise: string, read: () => node.KeyObject): node.KeyObject {
  let key;
  try {
    key = read();
  } catch {
    throw new CounterfoilError("usage", `${path} holds ${otherwise}`);
  }
  if (key.asymmetricKeyType === "ed25519") return key;
  throw new CounterfoilError("usage", `${path} holds a key of type ${key.asymmetricKeyType}, not Ed25519`);
}

function signerOf(privateKey: node.KeyObject): Signer {
  return signerFromSeed(present(base64url.decode(present(privateKey.export({ format: "jwk" }).d))));
}

/**
 * PBES2 with PBKDF2-HMAC-SHA256 and AES-256-CBC (RFC 8018), which OpenSSL and Node both read.
 * Node's own export is fixed at 2,048 iterations, too few to slow a guesser, so the DER is laid out here.
 */
function encrypt(privateKey: node.KeyObject, passphrase: string): string {
  const iterations = 600_000;
  const [salt, iv] = [node.randomBytes(16), node.randomBytes(16)];
  const cipher = node.createCipheriv(
    "aes-256-cbc",
    node.pbkdf2Sync(passphrase, salt, iterations, 32, "sha256"),
    iv,
  );
  const sealed = Buffer.concat([
    cipher.update(privateKey.export({ type: "pkcs8", format: "der" })),
    cipher.final(),
  ]);

  const der = (tag: number, ...parts: Buffer[]) => {
    const body = Buffer.concat(parts);
    return Buffer.concat([
      Buffer.from(body.length < 128 ? [tag, body.length] : [tag, 0x81, body.length]),
      body,
    ]);
  };
  const sequence = (...parts: Buffer[]) => der(0x30, ...parts);
  const octets = (bytes: Buffer) => der(0x04, bytes);
  const oid = (encoded: string) => der(0x06, Buffer.from(encoded, "hex"));
  const count = der(0x02, Buffer.from(iterations.toString(16).padStart(6, "0"), "hex"));
  const hmacSha256 = sequence(oid("2a864886f70d0209"), der(0x05));
  const pbkdf2 = sequence(oid("2a864886f70d01050c"), sequence(octets(salt), count, hmacSha256));
  const aes256Cbc = sequence(oid("60864801650304012a"), octets(iv));
  const pbes2 = sequence(oid("2a864886f70d01050d"), sequence(pbkdf2, aes256Cbc));

  const lines = sequence(pbes2, octets(sealed))
    .toString("base64")
    .replace(/.{1,64}/g, "$&\n");
  return `-----BEGIN ENCRYPTED PRIVATE KEY-----\n${lines}-----END ENCRYPTED PRIVATE KEY-----\n`;
}
