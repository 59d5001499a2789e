import * as v from "valibot";
import { base64, base64url, equalBytes, hex, utf8 } from "../crypto/bytes.js";
import { type Algorithm, algorithmOf, sha256, type Signer } from "../crypto/index.js";
import { CounterfoilError, present } from "../errors.js";
import { canonical, isObject, type Json, parseJsonText } from "./json.js";
import { algorithmOfKey, PublicKey, shaped, Time } from "./shape.js";
import { formatTime, parseTime, type Window } from "./time.js";

/** Keys are unpadded base64url. */
export interface Key {
  publicKey: string;
  /** Of an Ed25519 key: the ML-DSA-65 key that must sign each receipt too. */
  companion?: string | undefined;
}

/** A public key that a verifier was told to trust. */
export interface PinnedKey extends Key {
  id?: string | undefined;
  window?: Window;
}

export function keyOf({ publicKey, companion }: Signer): Key {
  return {
    publicKey: base64url.encode(publicKey),
    companion: companion && base64url.encode(companion.publicKey),
  };
}

/** As a KEY on a command line. */
export function formatKey({ publicKey, companion }: Key): string {
  return companion === undefined ? publicKey : `${publicKey}+${companion}`;
}

/** For people, who cannot compare 2,603 characters. */
export function describeKey(publicKey: string): string {
  return algorithmOfKey(publicKey) === "ML-DSA-65" ? `ML-DSA-65:${thumbprint(publicKey)}` : publicKey;
}

/** The members of a `ledger.key.v1` that add this key. */
export function registrationOf({ publicKey, companion }: Key) {
  const algorithm = present(algorithmOfKey(publicKey));
  return {
    type: "ledger.key.v1",
    action: "add",
    public_key: publicKey,
    algorithm,
    companion_key: companion,
  } as const;
}

function bareJwk(publicKey: string): { kty: string } & Record<string, string> {
  return algorithmOfKey(publicKey) === "ML-DSA-65"
    ? { kty: "AKP", alg: "ML-DSA-65", pub: publicKey }
    : { kty: "OKP", crv: "Ed25519", x: publicKey };
}

/** A key's default id: its JWK thumbprint (RFC 7638, RFC 8037 §2). */
export function thumbprint(publicKey: string): string {
  return base64url.encode(sha256(utf8(canonical(bareJwk(publicKey)))));
}

/** A key written as base64url or hex, in the one spelling that receipts use. Undefined if `text` is neither. */
export function parseBareKey(text: string): string | undefined {
  const bytes = [base64url.decode(text.replace(/=$/, "")), hex.decode(text.toLowerCase())].find(
    (each) => each && algorithmOf(each),
  );
  return bytes && base64url.encode(bytes);
}

/** The same, or what `formatKey` makes of a key with a companion. */
export function parseKey(text: string): Key | undefined {
  return paired(text.split("+", 3).map(parseBareKey));
}

function paired(keys: readonly (string | undefined)[]): Key | undefined {
  const [publicKey, companion] = keys;
  if (publicKey === undefined) return undefined;
  if (keys.length === 1) return { publicKey };
  const isPair =
    keys.length === 2 && keys.map((key) => algorithmOfKey(key ?? "")).join() === "Ed25519,ML-DSA-65";
  return isPair ? { publicKey, companion } : undefined;
}

const keyOfAlgorithm = (algorithm: Algorithm) =>
  v.pipe(
    PublicKey,
    v.check((key) => algorithmOfKey(key) === algorithm, `must be an ${algorithm} key`),
  );
const terms = { kid: v.optional(v.string()), valid_from: v.optional(Time), valid_until: v.optional(Time) };
const Jwk = v.variant("kty", [
  v.object({
    kty: v.literal("OKP"),
    crv: v.literal("Ed25519"),
    x: keyOfAlgorithm("Ed25519"),
    companion_key: v.optional(keyOfAlgorithm("ML-DSA-65")),
    ...terms,
  }),
  v.object({
    kty: v.literal("AKP"),
    alg: v.literal("ML-DSA-65"),
    pub: keyOfAlgorithm("ML-DSA-65"),
    ...terms,
  }),
]);

/** The keys of a JWK or a JWK Set. A set's keys of other kinds are passed over (RFC 7517 §5). */
export function readJwks(value: Json): PinnedKey[] {
  const set = isObject(value) && Array.isArray(value.keys) ? value.keys : undefined;
  const jwks = set?.filter((jwk) => isObject(jwk) && (jwk.crv === "Ed25519" || jwk.alg === "ML-DSA-65")) ?? [
    value,
  ];
  if (jwks.length === 0) throw new CounterfoilError("usage", "the JWK Set has no Ed25519 or ML-DSA-65 key");
  return jwks.map((given) => {
    const jwk = shaped(Jwk, given, "the JWK", "usage");
    const key =
      jwk.kty === "AKP" ? { publicKey: jwk.pub } : { publicKey: jwk.x, companion: jwk.companion_key };
    return { ...key, id: jwk.kid, window: readWindow(jwk) };
  });
}

export function toJwk({ publicKey, companion, id, window = {} }: PinnedKey) {
  const own = { kid: id, use: "sig", companion_key: companion, ...writeWindow(window) };
  return { alg: "EdDSA", ...bareJwk(publicKey), ...own };
}

/** What comes before the key in a SubjectPublicKeyInfo (RFC 8410 §4, RFC 9881 §4), and in OpenSSH's form (RFC 8709 §4). */
const SPKI = ["302a300506032b6570032100", "308207b2300b0609608648016503040312038207a100"];
const OPENSSH = "0000000b7373682d6564323535313900000020";

function keyAfter(prefixes: readonly string[], bytes: Uint8Array | undefined): string | undefined {
  const prefix = prefixes.find(
    (each) => bytes && equalBytes(bytes.subarray(0, each.length / 2), present(hex.decode(each))),
  );
  return prefix && bytes && parseBareKey(base64url.encode(bytes.subarray(prefix.length / 2)));
}

export function parseSpki(der: Uint8Array | undefined): string | undefined {
  return keyAfter(SPKI, der);
}

/** A line such as `ssh-add -L` prints. */
export function parseSshKey(text: string): string | undefined {
  return keyAfter([OPENSSH], base64.decode(/^ssh-ed25519\s+(\S+)[^\n]*$/.exec(text.trim())?.[1] ?? ""));
}

/** The bytes of each PEM block that has this label. */
export function pemBlocks(text: string, label: string): (Uint8Array | undefined)[] {
  const blocks = text.matchAll(new RegExp(`-----BEGIN ${label}-----([^-]*)-----END`, "g"));
  return Array.from(blocks, ([, body = ""]) => base64.decode(body.replace(/\s/g, "")));
}

export const KEY_FORMS = "base64url, hex, PEM, OpenSSH, JWK or JWK Set";

/** The public keys in a text of one of the `KEY_FORMS`. Undefined if it is none of those. */
export function readKeyText(text: string): PinnedKey[] | undefined {
  const trimmed = text.trim();
  if (trimmed.startsWith("{")) return readJwks(parseJsonText(trimmed));
  const key =
    parseKey(trimmed) ??
    paired([parseSshKey(trimmed)]) ??
    paired(pemBlocks(text, "PUBLIC KEY").map(parseSpki));
  return key && [key];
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
