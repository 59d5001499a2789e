import { base64url, utf8 } from "../crypto/bytes.js";
import { sha256, verifyByKey } from "../crypto/index.js";
import { CounterfoilError, present } from "../errors.js";
import { checkCompanion, companionIn } from "./companion.js";
import { openEnvelope, openFlatActa } from "./formats/acta.js";
import { openFlat } from "./formats/flat.js";
import { formatOf, FORMATS, type Opened, rewrapped, unsupported } from "./formats/format.js";
import { insideChainLink, openNobulex } from "./formats/nobulex.js";
import { isCommitment, isSigningFailure, openCommitment } from "./formats/protect-mcp.js";
import { hashOf, isObject, type Json, type JsonObject, without } from "./json.js";

/** An entry bundle gives each leaf a 16-bit length. */
const MAX_ENTRY_BYTES = 65_535;
/** Any entry with an ML-DSA-65 signature is longer than this, however it is written. */
export const LARGE_ENTRY_BYTES = 4400;

export interface Entry extends Omit<Opened, "text"> {
  /** The RFC 8785 form of `receipt`: what the log stores. */
  leaf: Uint8Array;
  /** The `receipt_hash`. */
  hash: string;
  /** A key that `verifyAhead` found to have made its signature. It saves work, and says nothing of trust. */
  verifiedBy?: string | undefined;
}

/** Reads an entry of any format that a log admits, from the result of `parseJson` or `toJson`. */
export function readEntry(value: Json): Entry {
  return entryOf(open(value));
}

/** Also reads what verifies only offline. */
export function readReceipt(value: Json): Entry {
  return isObject(value) && isCommitment(value) ? entryOf(openCommitment(value)) : readEntry(value);
}

function entryOf({ receipt, text, signed, signature, claims, digests, notes }: Opened): Entry {
  const leaf = utf8(text);
  if (leaf.length > MAX_ENTRY_BYTES) {
    throw new CounterfoilError(
      "entry_too_large",
      `the entry is ${leaf.length} bytes; the limit is ${MAX_ENTRY_BYTES}`,
    );
  }
  // Nearly every receipt is too short to hold one.
  if (leaf.length > LARGE_ENTRY_BYTES) claims.companion = companionIn(signedFieldsOf(receipt))?.publicKey;
  return {
    receipt,
    leaf,
    hash: hashOf(leaf),
    signed,
    signature,
    claims,
    digests,
    notes,
    verifiedBy: undefined,
  };
}

function open(value: Json): Opened {
  if (!isObject(value)) throw new CounterfoilError("malformed", "a receipt must be a JSON object");
  const receipt = insideChainLink(value) ?? value;
  const { signature: wrapper } = receipt;
  if (isSigningFailure(value))
    throw unsupported("protect-mcp wrote this unsigned line for a call that it could not sign a receipt for");
  if (wrapper === undefined) {
    if ("type" in receipt || "payload" in receipt || formatOf(receipt) !== "flat")
      throw new CounterfoilError("malformed", 'the receipt has no "signature"');
    throw unsupported('an unknown shape, with no "type" or "signature"');
  }
  if (isCommitment(receipt)) {
    throw new CounterfoilError(
      "prehashed_signature",
      'a protect-mcp commitment receipt is signed over its SHA-256, which no ledger admits; "counterfoil verify" checks it offline',
    );
  }

  const payload = payloadOf(receipt);
  const format = formatOf(payload ?? receipt);
  if (payload) {
    if (format === "envelope" && isObject(wrapper)) return openEnvelope(receipt, payload, wrapper);
  } else if (isObject(wrapper)) {
    if (format === "flat" && !("kid" in wrapper && "payload" in receipt)) return openFlat(receipt, wrapper);
  } else if (typeof wrapper === "string") {
    if (format === "flatActa") return openFlatActa(receipt);
    if (format === "nobulex") return openNobulex(receipt);
  }

  if (format !== "flat" || "type" in (payload ?? receipt)) {
    const hint = payload && format === "flat" ? '; an Acta payload has "issuer_id" and "issued_at"' : "";
    throw rewrapped(`its signed fields make it ${FORMATS[format]}, but it is not wrapped as one${hint}`);
  }
  if ("kid" in Object(wrapper)) throw rewrapped('an Acta envelope has exactly "payload" and "signature"');
  throw unsupported("agent_did" in receipt ? "an Agent Governance Toolkit receipt" : "an unknown shape");
}

function payloadOf(receipt: JsonObject): JsonObject | undefined {
  const { payload } = receipt;
  return isObject(payload) && Object.keys(receipt).length === 2 ? payload : undefined;
}

/** What the signature of an entry's `receipt` covers. */
export function signedFieldsOf(receipt: JsonObject): JsonObject {
  const unsigned = formatOf(receipt) === "nobulex" ? ["signer_public_key"] : [];
  return payloadOf(receipt) ?? without(receipt, "signature", ...unsigned);
}

/** The first of `candidates` that signed the entry. Whether that key is trusted is the caller's question. */
export function findSigner(entry: Entry, candidates: readonly string[]): string {
  const signs = (message: Uint8Array) => (key: string) =>
    verifyByKey(entry.signature, message, present(base64url.decode(key)));
  const signer = candidates.find((key) => key === entry.verifiedBy || signs(entry.signed)(key));
  if (signer !== undefined) {
    if (entry.claims.companion !== undefined) checkCompanion(signedFieldsOf(entry.receipt), signer);
    return signer;
  }
  if (entry.signature.length === 64 && candidates.some(signs(sha256(entry.signed)))) {
    throw new CounterfoilError(
      "prehashed_signature",
      "the signature is over the SHA-256 of the payload (an older, pre-hashed form); sign the RFC 8785 bytes themselves",
    );
  }
  throw new CounterfoilError(
    "bad_signature",
    "bad signature: the receipt was changed after signing, or what was signed is not the RFC 8785 form of its fields",
  );
}
