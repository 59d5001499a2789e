import * as node from "node:crypto";
import { base64url } from "../crypto/bytes.js";
import { type Algorithm, type Signer, signerFromSeed } from "../crypto/index.js";
import { CounterfoilError, present } from "../errors.js";
import { pemBlocks } from "../receipt/keys.js";

// Private keys as text. No error here quotes a file's content.

/** A function is called only if the key turns out to be encrypted. */
export type Passphrase = string | (() => Promise<string>);

/** The last is an Ed25519 key with a companion. */
export type KeyKind = Algorithm | "Ed25519+ML-DSA-65";

/** PKCS#8 up to the 32 secret bytes (RFC 8410 §7; RFC 9881 §6, in its seed form). Node 20 does not know the second. */
const PKCS8: Record<Algorithm, Buffer> = {
  Ed25519: Buffer.from("302e020100300506032b657004220420", "hex"),
  "ML-DSA-65": Buffer.from("3034020100300b060960864801650304031204228020", "hex"),
};

/** A key with a companion is two blocks, of which other tools read the first. */
export function newPrivateKey(kind: KeyKind, passphrase?: string): { text: string; signer: Signer } {
  if (passphrase !== undefined && kind !== "Ed25519")
    throw new CounterfoilError("usage", "only an Ed25519 key can have a passphrase");
  const keys = (kind.split("+") as Algorithm[]).map((algorithm) => {
    const seed = node.randomBytes(32);
    const der = Buffer.concat([PKCS8[algorithm], seed]);
    const text = passphrase === undefined ? pem("PRIVATE KEY", der) : encrypt(der, passphrase);
    return { text, signer: signerFromSeed(seed, algorithm) };
  });
  const signer = { ...present(keys[0]).signer, companion: keys[1]?.signer };
  return { text: keys.map(({ text }) => text).join(""), signer };
}

/** From PKCS#8 PEM, or an Ed25519 JWK. */
export async function readPrivateKey(text: string, path: string, passphrase?: Passphrase): Promise<Signer> {
  const blocks = pemBlocks(text, "PRIVATE KEY");
  const prefix = PKCS8["ML-DSA-65"];
  const der = blocks.find(
    (each) => each?.length === prefix.length + 32 && prefix.equals(each.subarray(0, -32)),
  );
  const mlDsa = der && signerFromSeed(der.subarray(-32), "ML-DSA-65");
  if (mlDsa && text.match(/-----BEGIN/g)?.length === 1) return mlDsa;
  // A companion that went unread would leave every receipt without its signature.
  if (blocks.length > (mlDsa ? 2 : 1) || (mlDsa && blocks.length === 2 && blocks[0] === der))
    throw new CounterfoilError(
      "usage",
      `${path} holds several keys, and not an Ed25519 key and then the seed of its companion`,
    );
  const { d } = (await privateKeyOf(text, path, passphrase)).export({ format: "jwk" });
  return { ...signerFromSeed(present(base64url.decode(present(d)))), companion: mlDsa };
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
    throw new CounterfoilError(
      "usage",
      `${path} is encrypted, and needs its passphrase, which a server cannot ask for`,
    );
  const secret = typeof passphrase === "string" ? passphrase : await passphrase();
  return ed25519(path, "an encrypted key that this passphrase does not open", () =>
    node.createPrivateKey({ key: text, passphrase: secret }),
  );
}

export function ed25519(path: string, otherwise: string, read: () => node.KeyObject): node.KeyObject {
  let key;
  try {
    key = read();
  } catch {
    throw new CounterfoilError("usage", `${path} holds ${otherwise}`);
  }
  if (key.asymmetricKeyType === "ed25519") return key;
  throw new CounterfoilError("usage", `${path} holds a key of type ${key.asymmetricKeyType}, not Ed25519`);
}

/**
 * PBES2 with PBKDF2-HMAC-SHA256 and AES-256-CBC (RFC 8018), which OpenSSL and Node both read.
 * Node's own export is fixed at 2,048 iterations, too few to slow a guesser, so the DER is laid out here.
 */
function encrypt(privateKey: Buffer, passphrase: string): string {
  const iterations = 600_000;
  const [salt, iv] = [node.randomBytes(16), node.randomBytes(16)];
  const cipher = node.createCipheriv(
    "aes-256-cbc",
    node.pbkdf2Sync(passphrase, salt, iterations, 32, "sha256"),
    iv,
  );
  const sealed = Buffer.concat([cipher.update(privateKey), cipher.final()]);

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

  return pem("ENCRYPTED PRIVATE KEY", sequence(pbes2, octets(sealed)));
}

function pem(label: string, der: Buffer): string {
  return `-----BEGIN ${label}-----\n${der.toString("base64").replace(/.{1,64}/g, "$&\n")}-----END ${label}-----\n`;
}
