import { existsSync } from "node:fs";
import { CounterfoilError, within } from "../errors.js";
import { createKeyFile, loadSigner } from "../keyfile/keys.js";
import type { KeyKind } from "../keyfile/pem.js";
import { canonical, parseJson } from "../receipt/json.js";
import { formatKey, keyOf, thumbprint } from "../receipt/keys.js";
import { ReceiptChain, toolCall } from "../receipt/sign.js";
import { type Item, splitStream } from "../receipt/split.js";
import type { Signer } from "../crypto/index.js";
import { chunksOf, type CommonOptions, nameOf, readValue } from "./inputs.js";
import { print, report } from "./output.js";
import { askPassphrase } from "./prompt.js";

export async function keygen(
  file: string,
  options: CommonOptions & { passphrase?: boolean; algorithm?: KeyKind },
): Promise<void> {
  if (existsSync(file))
    throw new CounterfoilError("usage", `${file} already exists, and keygen replaces nothing`);
  const signer = await createKeyFile(
    file,
    options.passphrase ? await askPassphrase({ twice: true }) : undefined,
    options.algorithm,
  );
  printKey(file, signer, options);
}

export async function showKey(file: string, options: CommonOptions): Promise<void> {
  printKey(file, await loadSigner(file, askPassphrase), options);
}

function printKey(file: string, signer: Signer, options: CommonOptions): void {
  const key = keyOf(signer);
  const { publicKey, companion } = key;
  report(options, { file, public_key: publicKey, companion_key: companion, key_id: thumbprint(publicKey) }, [
    formatKey(key),
  ]);
}

interface SignOptions {
  key: string;
  agent: string;
  tool: string;
  args: string;
  result: string;
  policy: string;
  after?: string;
}

export async function sign(options: SignOptions): Promise<void> {
  const args = await readValue("--args", options.args);
  const result = await readValue("--result", options.result);
  const signer = await loadSigner(options.key, askPassphrase);
  const chain =
    options.after === undefined ? new ReceiptChain(signer) : await chainAfter(options.after, signer);
  print(canonical(await chain.sign(toolCall({ ...options, args, result }))));
}

async function chainAfter(file: string, signer: Signer): Promise<ReceiptChain> {
  let last: Item | undefined;
  for await (const items of splitStream(chunksOf(file))) last = items.at(-1) ?? last;
  if (!last)
    throw new CounterfoilError(
      "usage",
      `${nameOf(file)} holds no receipt to follow; a first receipt takes no --after`,
    );
  const { line, bytes } = last;
  return within(nameOf(file, line), () => new ReceiptChain(signer, { after: parseJson(bytes) }), "usage");
}
