import { createPublicKey } from "node:crypto";
import { resolve } from "node:path";
import * as v from "valibot";
import { base64url } from "../crypto/bytes.js";
import { algorithmOf, type Signer } from "../crypto/index.js";
import { CounterfoilError, newerFormat, present, within } from "../errors.js";
import { parseJsonText } from "../receipt/json.js";
import {
  formatKey,
  KEY_FORMS,
  type Key,
  keyOf,
  parseKey,
  parseSshKey,
  type PinnedKey,
  readKeyText,
} from "../receipt/keys.js";
import { Count, shaped } from "../receipt/shape.js";
import { createFile, readText } from "./files.js";
import { importSigner, isModule, readSigner } from "./outside.js";
import { ed25519, type KeyKind, newPrivateKey, type Passphrase, readPrivateKey } from "./pem.js";
import { formatSshKey, sshAgentSigner } from "./ssh-agent.js";

// A key file holds a private key, or says who does. No error here quotes a file's content.

const REFERENCE_VERSION = 1;

/** Stands in a folder for a key that is elsewhere: in `file`, or else with the program that opens the folder. */
const Reference = v.strictObject({
  counterfoil_key: Count,
  public_key: v.pipe(
    v.string(),
    v.check((text) => parseKey(text) !== undefined, "must be a public key"),
  ),
  file: v.optional(v.string()),
});

/** A key that exists already: a signer, or a file that `loadSigner` reads. */
export type GivenKey = string | Signer;

/** Writes a new key as PKCS#8 PEM with mode 0600. It never replaces a file. */
export async function createKeyFile(
  path: string,
  passphrase?: string,
  kind: KeyKind = "Ed25519",
): Promise<Signer> {
  const { text, signer } = newPrivateKey(kind, passphrase);
  await createFile(path, text);
  return signer;
}

export function signerOf(key: GivenKey): Promise<Signer> {
  return typeof key === "string" ? loadSigner(key) : Promise.resolve(readSigner(key, "the signer"));
}

/** The file that really holds or reaches the key in `path`. Undefined if a program gives it. */
export async function holderOf(path: string): Promise<string | undefined> {
  const reference = isModule(path) ? undefined : referenceIn(await readText(path, "the private key"), path);
  return reference ? reference.file : resolve(path);
}

/** Writes a file that says where a key is, and holds no secret. `signer` is what `signerOf` made of it. */
export async function referTo(path: string, key: GivenKey, signer: Signer): Promise<void> {
  // Never to another reference, which could come to stand for this one.
  const file = typeof key === "string" ? await holderOf(key) : undefined;
  const isInAgent = file !== undefined && parseSshKey(await readText(file, "the key")) !== undefined;
  const reference = { counterfoil_key: REFERENCE_VERSION, public_key: formatKey(keyOf(signer)), file };
  await createFile(
    path,
    isInAgent ? formatSshKey(signer.publicKey) : `${JSON.stringify(reference, null, 2)}\n`,
  );
}

/**
 * Reads a private key as PKCS#8 PEM or JWK; an OpenSSH public key, whose private half is in ssh-agent; a JavaScript
 * module that exports a signer; or a reference. Only a module is asked anything before the first signature.
 */
export async function loadSigner(path: string, passphrase?: Passphrase): Promise<Signer> {
  if (isModule(path)) return importSigner(path);
  const text = await readText(path, "the private key");
  const inAgent = parseSshKey(text);
  if (inAgent !== undefined) return sshAgentSigner(present(base64url.decode(inAgent)));
  refuseOtherSsh(text, path);
  return referredSigner(text, path) ?? readPrivateKey(text, path, passphrase);
}

/** Reads any key file, public or private. It runs no module, since a public key may come from anyone. */
export async function loadPublicKeys(path: string, passphrase?: Passphrase): Promise<PinnedKey[]> {
  if (isModule(path))
    throw new CounterfoilError(
      "usage",
      `${path} is a program; "counterfoil key show" runs it and prints its public key`,
    );
  const text = await readText(path, "the key (it is not a key in base64url or hex, so it must be a file)");
  const referred = referredSigner(text, path);
  const keys = referred ? [keyOf(referred)] : within(path, () => readKeyText(text), "usage");
  if (keys) return keys;
  refuseOtherSsh(text, path);
  if (text.includes("PRIVATE KEY-----")) return [keyOf(await readPrivateKey(text, path, passphrase))];
  // Node would read the first, and a companion would be dropped in silence.
  if (text.split("-----BEGIN PUBLIC").length > 2)
    throw new CounterfoilError(
      "usage",
      `${path} holds several keys, and not an Ed25519 key and then its companion`,
    );
  const key = ed25519(path, `no public key as ${KEY_FORMS}`, () => createPublicKey(text));
  return [{ publicKey: present(key.export({ format: "jwk" }).x) }];
}

export function kindOf({ publicKey, companion }: Signer): KeyKind {
  return companion ? "Ed25519+ML-DSA-65" : present(algorithmOf(publicKey));
}

function refuseOtherSsh(text: string, path: string): void {
  const refuse = (what: string) => {
    throw new CounterfoilError("usage", `${path} holds ${what}`);
  };
  if (text.includes("BEGIN OPENSSH PRIVATE KEY"))
    refuse('an OpenSSH private key; "ssh-add" it, and give its .pub file');
  if (/^\s*sk-/.test(text))
    refuse("a FIDO key, which cannot make a plain Ed25519 signature; a PIV or OpenPGP token can");
  if (/^\s*(ssh|ecdsa)-\S+ AAAA/.test(text))
    refuse("an SSH key, but not exactly one of the type ssh-ed25519");
}

function referenceIn(text: string, path: string): (Key & { file: string | undefined }) | undefined {
  if (!/^\s*\{.*"counterfoil_key"/s.test(text)) return undefined;
  const value = within(path, () => parseJsonText(text), "usage") as Partial<v.InferOutput<typeof Reference>>;
  if (Number(value.counterfoil_key) > REFERENCE_VERSION)
    throw newerFormat(path, Number(value.counterfoil_key), REFERENCE_VERSION);
  const { public_key: stated, file } = shaped(Reference, value, path, "usage");
  return { ...present(parseKey(stated)), file: file && resolve(path, "..", file) };
}

function referredSigner(text: string, path: string): Signer | undefined {
  const reference = referenceIn(text, path);
  if (!reference) return undefined;
  const { publicKey, companion, file } = reference;

  let loaded: Signer | undefined;
  async function holder(): Promise<Signer> {
    if (file === undefined)
      throw new Error(`${path} stands for a key that only its own program can give, as "signer"`);
    if (loaded) return loaded;
    if (file === resolve(path) || (await holderOf(file)) !== file)
      throw new Error(`${file} is only another reference`);
    const signer = await loadSigner(file);
    if (formatKey(keyOf(signer)) !== formatKey({ publicKey, companion }))
      throw new Error(`${file} now has another key than the one in ${path}`);
    return (loaded = signer);
  }
  const later = (key: string, part: (whole: Signer) => Signer): Signer => ({
    publicKey: present(base64url.decode(key)),
    sign: async (message) => part(await holder()).sign(message),
  });
  const second = companion === undefined ? undefined : later(companion, (whole) => present(whole.companion));
  return { ...later(publicKey, (whole) => whole), companion: second };
}
