import { Contents } from "../../audit/account.js";
import { FileVerifier, type Verdict } from "../../audit/file.js";
import { base64, base64url } from "../../crypto/bytes.js";
import { CounterfoilError, messageOf, within } from "../../errors.js";
import { readKeyText } from "../../receipt/keys.js";
import { parseTrust, type PinnedKey } from "../../verify.js";
import { readSmall } from "../files.js";
import { breathe } from "../hooks.js";

/** A few dozen receipts, which is as long as the page may stand still. */
const STEP_BYTES = 16 << 10;

export interface Given {
  evidence: readonly File[];
  trust: File | undefined;
  keyFiles: readonly File[];
  keyText: string;
}

export interface Checked {
  name: string;
  verdict: Verdict;
  contents: Contents;
}

/** What `counterfoil verify` does with the same files. `onProgress` gets the share of their bytes that is done. */
export async function check(
  given: Given,
  signal: AbortSignal,
  onProgress: (share: number) => void,
): Promise<Checked[]> {
  const verifier = new FileVerifier({ trust: await trustIn(given.trust), keys: await keysIn(given) });
  const total = given.evidence.reduce((sum, { size }) => sum + size, 0);
  let done = 0;
  async function* chunksOf(file: File) {
    for (let at = 0; at < file.size; at += STEP_BYTES) {
      await breathe(signal);
      const bytes = await file
        .slice(at, at + STEP_BYTES)
        .arrayBuffer()
        .catch(unreadable);
      yield new Uint8Array(bytes);
      onProgress((done += bytes.byteLength) / total);
    }
  }

  const results = [];
  for (const file of given.evidence) {
    const contents = new Contents();
    const verdict = await verifier.verify(file.name, chunksOf(file), (seen) => contents.add(seen));
    results.push({ name: file.name, verdict, contents });
  }
  return results;
}

function unreadable(cause: unknown): never {
  throw new CounterfoilError("usage", `cannot read the file; choose it again: ${messageOf(cause)}`, {
    cause,
  });
}

async function trustIn(file: File | undefined) {
  if (!file) return undefined;
  const text = await readSmall(file);
  return within(file.name, () => parseTrust(text));
}

async function keysIn({ keyFiles, keyText }: Given): Promise<PinnedKey[]> {
  const keys = keyText.trim() ? await keysOf("the key", keyText) : [];
  for (const file of keyFiles) keys.push(...(await keysOf(file.name, await readSmall(file))));
  return keys;
}

async function keysOf(name: string, text: string): Promise<PinnedKey[]> {
  const keys = within(name, () => readKeyText(text), "usage");
  if (keys) return keys;
  const pem = /-----BEGIN PUBLIC KEY-----([^-]*)/.exec(text)?.[1] ?? "";
  try {
    const der = new Uint8Array(base64.decode(pem.replace(/\s/g, "")) ?? []);
    const key = await crypto.subtle.importKey("spki", der, "Ed25519", true, ["verify"]);
    return [{ publicKey: base64url.encode(new Uint8Array(await crypto.subtle.exportKey("raw", key))) }];
  } catch {
    throw new CounterfoilError(
      "usage",
      `${name} holds no Ed25519 public key as base64url, hex, PEM, JWK or JWK Set`,
    );
  }
}
