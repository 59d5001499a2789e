import { base64url, utf8 } from "../crypto/bytes.js";
import { type Signer, signWith, verifyByKey } from "../crypto/index.js";
import { CounterfoilError } from "../errors.js";

// A bearer token that a registered key makes for itself, good at one server for a few minutes.

const SKEW_SECONDS = 300;
const TOKEN = /^cfk_([\w-]{43,2603})\.(\d{1,12})\.([\w-]{86,4412})$/;

/** It is not JSON, so this signature can never pass for a receipt's. */
function messageOf(audience: string, seconds: string): Uint8Array {
  return utf8(`counterfoil key token v1\n${audience}\n${seconds}\n`);
}

export async function signKeyToken(signer: Signer, audience: string, now = Date.now()): Promise<string> {
  const seconds = String(Math.floor(now / 1000));
  const signature = await signWith(signer, messageOf(audience, seconds));
  return `cfk_${base64url.encode(signer.publicKey)}.${seconds}.${base64url.encode(signature)}`;
}

export function isKeyToken(token: string): boolean {
  return TOKEN.test(token);
}

/** The public key that made the token for one of `audiences`. What that key may do is the caller's question. */
export function openKeyToken(token: string, audiences: readonly string[], now: number): string {
  const [, publicKey = "", seconds = "", encoded = ""] = TOKEN.exec(token) ?? [];
  const [key, signature] = [base64url.decode(publicKey), base64url.decode(encoded)];
  if (!key || !signature || !audiences.some((each) => verifyByKey(signature, messageOf(each, seconds), key)))
    throw new CounterfoilError("unauthorized", "this is not a key token that was signed for this server");
  if (Math.abs(now / 1000 - Number(seconds)) > SKEW_SECONDS) {
    throw new CounterfoilError(
      "unauthorized",
      "the key token's time is over five minutes from this server's; check both clocks",
    );
  }
  return publicKey;
}
