import { randomBytes } from "node:crypto";
import { createRequire } from "node:module";
import { canonical } from "../src/receipt/json.js";
import { ReceiptChain, type Signer, signerFromSeed, toolCall } from "../src/index.js";

const TOOLS = ["lookup_flights", "hold_seat", "confirm_booking", "issue_refund"];

/** Gateways that each keep one chain, and take turns. */
export class Gateways {
  readonly all: { agent: string; signer: Signer; chain: ReceiptChain }[];
  #calls = 0;

  constructor(count: number) {
    this.all = Array.from({ length: count }, (_, i) => {
      const signer = signerFromSeed(randomBytes(32));
      return { agent: `travel-agent-${i}`, signer, chain: new ReceiptChain(signer) };
    });
  }

  /** New receipts as JSON text, with any `extra` fields. */
  async sign(count: number, extra: object = {}): Promise<string[]> {
    const receipts = [];
    while (receipts.length < count) {
      for (const { agent, chain } of this.all.slice(0, count - receipts.length)) {
        const call = this.#calls++;
        const tool = TOOLS[call % TOOLS.length] ?? "";
        const fields = toolCall({ agent, tool, args: { call }, result: [call], policy: "travel-policy-v3" });
        receipts.push(canonical(await chain.sign({ ...fields, ...extra })));
      }
    }
    return receipts;
  }
}

/** Verifications a second of one core, straight on libsodium, for a message of a receipt's size. */
export async function verificationRate(): Promise<number> {
  const sodium = createRequire(import.meta.url)("sodium-native") as {
    crypto_sign_verify_detached: (...parts: Uint8Array[]) => boolean;
  };
  const signer = signerFromSeed(randomBytes(32));
  const message = randomBytes(440);
  const signature = await signer.sign(message);
  const count = 10_000;
  const start = performance.now();
  for (let i = 0; i < count; i++) {
    if (!sodium.crypto_sign_verify_detached(signature, message, signer.publicKey))
      throw new Error("no verification");
  }
  return (count / (performance.now() - start)) * 1000;
}
