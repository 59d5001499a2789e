import { Contents } from "../../audit/account.js";
import { LooseDisclosures } from "../../audit/disclosures.js";
import { FileVerifier, type Verdict } from "../../audit/file.js";
import { CounterfoilError, within } from "../../errors.js";
import { KEY_FORMS, readKeyText } from "../../receipt/keys.js";
import { parseTrust, type PinnedKey } from "../../verify.js";
import { chunksOf, readSmall } from "../files.js";

export interface Given {
  evidence: readonly File[];
  trust: File | undefined;
  keyFiles: readonly File[];
  keyText: string;
  disclosures: readonly File[];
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
  const disclosures = new LooseDisclosures();
  for (const file of given.disclosures) await disclosures.read(file.name, chunksOf(file, signal));
  const verifier = new FileVerifier({
    trust: await trustIn(given.trust),
    keys: await keysIn(given),
    disclosures,
  });
  const total = given.evidence.reduce((sum, { size }) => sum + size, 0);
  let done = 0;

  const results = [];
  for (const file of given.evidence) {
    const contents = new Contents();
    const chunks = chunksOf(file, signal, (bytes) => onProgress((done += bytes) / total));
    const verdict = await verifier.verify(
      file.name,
      chunks,
      (seen) => contents.add(seen),
      (field) => contents.reveal(field),
    );
    results.push({ name: file.name, verdict, contents });
  }
  if (!results.some(({ verdict }) => "problems" in verdict)) disclosures.requireNoneLeft();
  return results;
}

async function trustIn(file: File | undefined) {
  if (!file) return undefined;
  const text = await readSmall(file);
  return within(file.name, () => parseTrust(text));
}

async function keysIn({ keyFiles, keyText }: Given): Promise<PinnedKey[]> {
  const keys = keyText.trim() ? keysOf("the key", keyText) : [];
  for (const file of keyFiles) keys.push(...keysOf(file.name, await readSmall(file)));
  return keys;
}

function keysOf(name: string, text: string): PinnedKey[] {
  const keys = within(name, () => readKeyText(text), "usage");
  if (keys) return keys;
  throw new CounterfoilError("usage", `${name} holds no public key as ${KEY_FORMS}`);
}
