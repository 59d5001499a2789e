import { randomBytes } from "node:crypto";
import { createRequire } from "node:module";
import { type KeyKind, newPrivateKey } from "../src/keyfile/pem.js";
import { canonical, type Json } from "../src/receipt/json.js";
import { ReceiptChain, type Signer, signerFromSeed, toolCall } from "../src/index.js";

export const TOOLS = ["lookup_flights", "hold_seat", "confirm_booking", "issue_refund"];

/** Gateways that each keep one chain, and take turns. */
export class Gateways {
  readonly all: { agent: string; signer: Signer; chain: ReceiptChain }[];
  #calls = 0;

  constructor(count: number, kind: KeyKind = "Ed25519") {
    this.all = Array.from({ length: count }, (_, i) => {
      const { signer } = newPrivateKey(kind);
      return { agent: `travel-agent-${i}`, signer, chain: new ReceiptChain(signer) };
    });
  }

  /** New receipts as JSON text, with any `extra` fields. */
  async sign(
    count: number,
    extra: (call: number) => object | undefined = () => undefined,
    write: (receipt: Json) => string = canonical,
  ): Promise<string[]> {
    const receipts = [];
    while (receipts.length < count) {
      for (const { agent, chain } of this.all.slice(0, count - receipts.length)) {
        const call = this.#calls++;
        const tool = TOOLS[call % TOOLS.length] ?? "";
        const fields = toolCall({ agent, tool, args: { call }, result: [call], policy: "travel-policy-v3" });
        receipts.push(write(await chain.sign({ ...fields, ...extra(call) })));
      }
    }
    return receipts;
  }
}

/** Verifications a second of one core, straight on libsodium, of distinct messages of a receipt's size. */
export async function verificationRate(): Promise<number> {
  const sodium = createRequire(import.meta.url)("sodium-native") as {
    crypto_sign_verify_detached: (...parts: Uint8Array[]) => boolean;
  };
  const signer = signerFromSeed(randomBytes(32));
  const messages = Array.from({ length: 15_000 }, () => randomBytes(440));
  const signed = await Promise.all(
    messages.map(async (message) => [Buffer.from(await signer.sign(message)), message]),
  );
  const start = performance.now();
  for (const parts of signed) {
    if (!sodium.crypto_sign_verify_detached(...parts, signer.publicKey))
      throw new Error("a signature failed");
  }
  return (signed.length / (performance.now() - start)) * 1000;
}
