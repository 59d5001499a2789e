import * as v from "valibot";
import { base64url, hex, utf8 } from "../crypto/bytes.js";
import { sha256 } from "../crypto/index.js";
import { CounterfoilError } from "../errors.js";
import { canonical, isObject, type Json, parseJsonText } from "./json.js";
import { PublicKey, shaped, Time } from "./shape.js";
import { formatTime, parseTime, type Window } from "./time.js";

/** A public key that a verifier was told to trust. */
export interface PinnedKey {
  /** Unpadded base64url. */
  publicKey: string;
  id?: string | undefined;
  window?: Window;
}

/** A key's default id: its JWK thumbprint (RFC 7638, RFC 8037 §2). */
export function thumbprint(publicKey: string): string {
  return base64url.encode(sha256(utf8(canonical({ crv: "Ed25519", kty: "OKP", x: publicKey }))));
}

/** A key written as base64url or hex, in the one spelling that receipts use. Undefined if `text` is neither. */
export function parseBareKey(text: string): string | undefined {
  const bytes = base64url.decode(text.replace(/=$/, ""), 32) ?? hex.decode(text.toLowerCase(), 32);
  return bytes && base64url.encode(bytes);
}

const Jwk = v.object({
  kty: v.literal("OKP"),
  crv: v.literal("Ed25519"),
  x: PublicKey,
  kid: v.optional(v.string()),
  valid_from: v.optional(Time),
  valid_until: v.optional(Time),
});

/** The keys of a JWK or a JWK Set. A set's keys of other kinds are passed over (RFC 7517 §5). */
export function readJwks(value: Json): PinnedKey[] {
  const set = isObject(value) && Array.isArray(value.keys) ? value.keys : undefined;
  const jwks = set?.filter((jwk) => isObject(jwk) && jwk.crv === "Ed25519") ?? [value];
  if (jwks.length === 0) throw new CounterfoilError("usage", "the JWK Set has no Ed25519 key");
  return jwks.map((jwk) => {
    const { x, kid, ...bounds } = shaped(Jwk, jwk, "the JWK", "usage");
    return { publicKey: x, id: kid, window: readWindow(bounds) };
  });
}

/** The keys in a text of base64url, hex, a JWK or a JWK Set. Undefined if it is meant as none of those. */
export function readKeyText(text: string): PinnedKey[] | undefined {
  const trimmed = text.trim();
  const publicKey = parseBareKey(trimmed);
  if (publicKey !== undefined) return [{ publicKey }];
  return trimmed.startsWith("{") ? readJwks(parseJsonText(trimmed)) : undefined;
}

export function toJwk({ publicKey, id, window }: Required<PinnedKey>) {
  return {
    kty: "OKP",
    crv: "Ed25519",
    x: publicKey,
    kid: id,
    use: "sig",
    alg: "EdDSA",
    ...writeWindow(window),
  };
}

interface Bounds {
  valid_from?: string | undefined;
  valid_until?: string | undefined;
}

export function readWindow({ valid_from = "", valid_until = "" }: Bounds): Window {
  return { from: parseTime(valid_from), until: parseTime(valid_until) };
}

export function writeWindow({ from, until }: Window): Bounds {
  return {
    valid_from: from === undefined ? undefined : formatTime(from),
    valid_until: until === undefined ? undefined : formatTime(until),
  };
}

/** "from T until T", or as much of it as is bounded. */
export function describeWindow(window: Window): string {
  const { valid_from, valid_until } = writeWindow(window);
  return [valid_from && `from ${valid_from}`, valid_until && `until ${valid_until}`]
    .filter(Boolean)
    .join(" ");
}
