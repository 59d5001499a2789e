import { createHash } from "node:crypto";
import {
  type Change,
  type Fields,
  type JsonObject,
  ReceiptChain,
  type Signer,
  signerFromSeed,
  toolCall,
} from "../../src/index.js";

export interface TestKey extends Signer {
  name: string;
  /** Base64url. */
  key: string;
}

/** The same name always gives the same key. */
export function testKey(name: string): TestKey {
  const signer = signerFromSeed(createHash("sha256").update(name).digest());
  return { ...signer, name, key: Buffer.from(signer.publicKey).toString("base64url") };
}

let calls = 0;

/** The fields of a call that no other is like. */
export function call(agent: string, extra: object = {}): Fields {
  return { ...toolCall({ agent, tool: "refund", args: { order: calls++ }, result: "ok" }), ...extra };
}

export function chainOf(signer: TestKey, length: number): Promise<JsonObject[]> {
  const chain = new ReceiptChain(signer);
  return Promise.all(Array.from({ length }, () => chain.sign(call(signer.name))));
}

export function addKey({ key, name }: TestKey, terms: object = {}): Change {
  return {
    type: "ledger.key.v1",
    action: "add",
    public_key: key,
    algorithm: "Ed25519",
    role: "gateway",
    name,
    ...terms,
  };
}

export function revokeKey({ key }: Pick<TestKey, "key">): Change {
  return { type: "ledger.key.v1", action: "revoke", public_key: key };
}

export const bytesOf = (value: unknown): Buffer => Buffer.from(JSON.stringify(value));
export const jsonLines = (values: unknown[]): string =>
  values.map((value) => `${JSON.stringify(value)}\n`).join("");
export const range = (length: number, from = 0): number[] => Array.from({ length }, (_, i) => from + i);

/** What a step threw, for `toMatchObject`. */
export function thrownBy(step: () => unknown): unknown {
  try {
    step();
  } catch (error) {
    return error;
  }
  return { code: "nothing was thrown" };
}

export function at<T>(items: readonly T[], index: number): T {
  const item = items.at(index);
  if (item === undefined) throw new Error(`there is no item ${index}`);
  return item;
}
