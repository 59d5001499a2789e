import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { inTime } from "../client/http.js";
import { base64url, utf8 } from "../crypto/bytes.js";
import { algorithmOf, isInProcess, type Signer, signWith } from "../crypto/index.js";
import { CounterfoilError, messageOf } from "../errors.js";
import { parseSpki, readKeyText } from "../receipt/keys.js";

// Keys that the user's own code signs with, as through a KMS.

/** A server's every request may be waiting behind a signature. */
const TIMEOUT_MS = 5000;

export function isModule(path: string): boolean {
  return /\.[cm]?js$/.test(path);
}

export async function importSigner(path: string): Promise<Signer> {
  const loaded = (await import(pathToFileURL(resolve(path)).href).catch((cause: unknown) => {
    throw new CounterfoilError("signer_failed", `cannot load ${path}: ${messageOf(cause)}`, { cause });
  })) as { default?: unknown };
  return readSigner(loaded.default, `the default export of ${path}`);
}

/** A KMS gives its public key as PEM or DER, so those will do too. */
export function readSigner(value: unknown, what: string): Signer {
  const { publicKey: given, sign, companion } = Object(value) as Partial<Record<keyof Signer, unknown>>;
  const text = typeof given === "string" ? readKeyText(given)?.[0]?.publicKey : undefined;
  const bytes = given instanceof Uint8Array ? given : undefined;
  const publicKey = bytes && algorithmOf(bytes) ? bytes : base64url.decode(text ?? parseSpki(bytes) ?? "");
  if (!publicKey || !algorithmOf(publicKey) || typeof sign !== "function")
    throw new CounterfoilError(
      "usage",
      `${what} needs an Ed25519 or ML-DSA-65 "publicKey", and a function "sign"`,
    );
  const signer = value as Signer;
  const second = companion === undefined ? undefined : readSigner(companion, `the companion of ${what}`);
  if (second && [publicKey, second.publicKey].map(algorithmOf).join() !== "Ed25519,ML-DSA-65")
    throw new CounterfoilError("usage", `in ${what}, a companion is an ML-DSA-65 key beside an Ed25519 key`);
  return isInProcess(signer) && second === companion
    ? signer
    : { publicKey, sign: (message) => signer.sign(message), companion: second };
}

/** After two silences in a row it fails at once for a while, or each queued request would wait its own five seconds. */
export function impatient(signer: Signer): Signer {
  const companion = signer.companion && impatient(signer.companion);
  if (isInProcess(signer)) return { ...signer, companion };
  let [silences, restsUntil] = [0, 0];
  async function sign(message: Uint8Array): Promise<Uint8Array> {
    if (performance.now() < restsUntil) throw new Error("it has stopped answering");
    try {
      const signature = await inTime(signer.sign(message), TIMEOUT_MS);
      silences = 0;
      return signature;
    } catch (error) {
      if (error instanceof CounterfoilError && error.code === "timed_out" && ++silences >= 2)
        restsUntil = performance.now() + TIMEOUT_MS;
      throw error;
    }
  }
  return { publicKey: signer.publicKey, sign, companion };
}

/** Finds out now, and not at the first call, that a key's holder will not sign. The message means nothing else. */
export async function trySigning(signer: Signer): Promise<void> {
  await signWith(signer, utf8("counterfoil key check v1\n"));
  if (signer.companion) await trySigning(signer.companion);
}

/** A signer for a server, which has just shown that it works. */
export async function tried(given: Signer): Promise<Signer> {
  const signer = impatient(given);
  await trySigning(signer);
  return signer;
}
