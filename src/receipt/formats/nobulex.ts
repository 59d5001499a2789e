// nobulex signs a fixed list of fields. Anything else in a receipt, and its whole chain, is unsigned.

import * as v from "valibot";
import { base64url, utf8 } from "../../crypto/bytes.js";
import { verifySignature } from "../../crypto/index.js";
import { CounterfoilError, quote } from "../../errors.js";
import { textIn } from "../claims.js";
import { canonical, hashOf, isObject, type Json, type JsonObject, without } from "../json.js";
import { shaped } from "../shape.js";
import { hexBytes, NOBULEX_VERSION, type Opened, unsupported } from "./format.js";

const Signed = v.object({
  version: v.string(),
  agent_id: v.string(),
  action_type: v.string(),
  // Signed when empty too, but then not written.
  scope: v.optional(v.string(), ""),
  timestamp_ms: v.number(),
  verdict: v.string(),
  action_ref: v.string(),
});

/** Newer releases sign these where they are not empty. Older ones never do. */
const LATER_FIELDS = ["policy_version", "attempt_id"];

/**
 * NFC takes quadratic time on a run of combining characters, and comes before any signature is checked.
 * No run goes past an ASCII character.
 */
const MAX_NFC_RUN = 1024;

export function openNobulex(given: JsonObject): Opened {
  const { signature: sig = null, signer_public_key: key = null, metadata } = given;
  if (textIn(key)?.length === 130) throw unsupported("a nobulex receipt signed with ES256");
  const signature = hexBytes("signature", sig, 64);
  const publicKey = hexBytes("signer_public_key", key, 32);
  const fixed = shaped(Signed, given, "the nobulex receipt");
  checkActionRef(fixed);

  let fields: JsonObject =
    isObject(metadata) && Object.keys(metadata).length > 0 ? { ...fixed, metadata } : fixed;
  const later = Object.entries(given).filter(([name, value]) => LATER_FIELDS.includes(name) && value !== "");
  if (later.length > 0) {
    // Only the signature can tell which kind of release wrote it.
    const all = { ...fields, ...Object.fromEntries(later) };
    if (verifySignature(signature, utf8(canonical(all)), publicKey)) fields = all;
  }

  const receipt = { ...fields, signature: sig, signer_public_key: key };
  const unsigned = Object.keys(without(given, ...Object.keys(receipt)));
  return {
    receipt,
    text: canonical(receipt),
    signed: utf8(canonical(fields)),
    signature,
    claims: {
      type: NOBULEX_VERSION,
      key: { publicKey: base64url.encode(publicKey) },
      time: fixed.timestamp_ms,
      agent: fixed.agent_id,
      tool: fixed.action_type,
      policy: textIn(fields.policy_version ?? (isObject(metadata) ? metadata.policy_version : undefined)),
      decision: fixed.verdict.toLowerCase(),
    },
    notes: [
      "nobulex signs no chain, so nothing shows its receipts' order, or that none was removed",
      ...unsigned.slice(0, 10).map((name) => `the member ${quote(name)} is not signed, and was left out`),
    ],
  };
}

/** Newer releases bring the text to NFC first. */
function checkActionRef({
  agent_id,
  action_type,
  scope,
  timestamp_ms,
  action_ref,
}: v.InferOutput<typeof Signed>) {
  const isOf = (spell: (text: string) => string) =>
    hexDigest(
      canonical({
        action_type: spell(action_type),
        agent_id: spell(agent_id),
        scope: spell(scope),
        timestamp_ms,
      }),
    ) === action_ref;
  if (!isOf(String) && !isOf(composed))
    throw new CounterfoilError(
      "malformed",
      '"action_ref" is not the hash of this action: one of them was changed',
    );
}

function composed(text: string): string {
  return text.match(/[^\0-\x7f]+/g)?.some((run) => run.length > MAX_NFC_RUN) ? text : text.normalize();
}

/** The receipt inside a link of nobulex's chain, if `value` is one. Anyone can compute a link, so none is kept. */
export function insideChainLink(value: JsonObject): JsonObject | undefined {
  const { receipt, prev_hash: previous, chain_hash: hash } = value;
  if ("signature" in value || !isObject(receipt) || receipt.version !== NOBULEX_VERSION) return undefined;
  if (hash !== undefined && hash !== hexDigest(`${textIn(previous)}${textIn(receipt.action_ref)}`))
    throw new CounterfoilError("malformed", '"chain_hash" is not the hash of "prev_hash" and "action_ref"');
  return receipt;
}

/** The links in a file that nobulex's `export` wrote, if `value` is one. */
export function linksOfExport(value: Json): Json[] | undefined {
  if (!isObject(value) || "signature" in value || !("head_hash" in value)) return undefined;
  const links = value.entries ?? value.receipts;
  return Array.isArray(links) ? links : undefined;
}

function hexDigest(text: string): string {
  return hashOf(utf8(text)).slice("sha256:".length);
}
