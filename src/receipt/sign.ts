import { base64url, utf8 } from "../crypto/bytes.js";
import { algorithmOf, ALGORITHMS, randomBytes, type Signer, signWith } from "../crypto/index.js";
import { CounterfoilError } from "../errors.js";
import { TOOL_CALL } from "./claims.js";
import { COMPANION, signAsCompanion } from "./companion.js";
import type { Change, ChainHead } from "./control.js";
import { type Entry, findSigner, readEntry } from "./entry.js";
import { keyMemberOf } from "./formats/flat.js";
import { canonical, digest, isObject, type Json, type JsonObject, toJson } from "./json.js";
import { thumbprint } from "./keys.js";
import { timestamp } from "./time.js";

/** A receipt before signing: a type, and any other JSON members. */
export interface Fields {
  type: string;
  [name: string]: unknown;
}

export interface SignOptions {
  /** For the types that name their key by id, if the key was registered with an id of its own. */
  keyId?: string;
}

/** Signs `fields` as they are. Throws, as a ledger would, if the result is not a well-formed entry. */
export async function signReceipt(
  fields: Fields,
  signer: Signer,
  options?: SignOptions,
): Promise<JsonObject> {
  return (await signEntry(fields, signer, options)).receipt;
}

async function signEntry(fields: Fields, signer: Signer, options: SignOptions = {}): Promise<Entry> {
  const body = toJson(fields);
  if (!isObject(body) || "signature" in body) {
    throw new CounterfoilError("malformed", 'the fields to sign must be an object without a "signature"');
  }
  return readEntry(await signPlain(body, signer, options));
}

/** For fields that are known to be well-formed JSON: it checks nothing. Those that are undefined are left out. */
export async function signPlain(
  given: Readonly<Record<string, Json | undefined>>,
  signer: Signer,
  options: SignOptions = {},
): Promise<JsonObject> {
  const publicKey = base64url.encode(signer.publicKey);
  const { alg } = ALGORITHMS[algorithmOf(signer.publicKey) ?? "Ed25519"];
  const fields: typeof given = signer.companion
    ? {
        ...given,
        [COMPANION]: await signAsCompanion(toJson(given) as JsonObject, publicKey, signer.companion),
      }
    : given;
  const member = keyMemberOf(fields.type);
  const key = member === "key_id" ? (options.keyId ?? thumbprint(publicKey)) : publicKey;
  // With its names in order, `canonical` takes it quickly, here and wherever it goes.
  // The signature holds its place as undefined, which has no JSON form.
  const members = [...Object.keys(fields), "signature"].sort().map((name) => [name, fields[name]] as const);
  const receipt = Object.fromEntries(
    members.filter(([name, value]) => value !== undefined || name === "signature"),
  ) as JsonObject;
  const sig = base64url.encode(await signWith(signer, utf8(canonical(receipt))));
  receipt.signature = { alg, [member]: key, sig };
  return receipt;
}

/** Signs a control entry that follows `head`; genesis follows none. */
export function signControl(
  change: Change,
  origin: string,
  head: ChainHead | undefined,
  admin: Signer,
): Promise<Entry> {
  if (admin.companion)
    throw new CounterfoilError(
      "usage",
      "an admin key has no companion; use an Ed25519 or an ML-DSA-65 key alone",
    );
  return signEntry({ ...change, origin, timestamp: timestamp(), ...linkAfter(head) }, admin);
}

export function linkAfter(previous: ChainHead | undefined) {
  return {
    sequence: previous ? previous.sequence + 1 : 0,
    previous_receipt_hash: previous?.receipt_hash ?? null,
  };
}

export interface ToolCall {
  agent: string;
  tool: string;
  args: unknown;
  result: unknown;
  policy?: string;
}

/** The fields of an `agent.tool_call.v1`. Its hashes are unsalted: whoever can guess a value can confirm it. */
export function toolCall({ agent, tool, args, result, policy = "none" }: ToolCall): Fields {
  return {
    type: TOOL_CALL,
    agent_id: agent,
    tool_name: tool,
    tool_args_hash: digest(args),
    result_hash: digest(result),
    policy_id: policy,
    timestamp: timestamp(),
  };
}

/** Signs receipts that each link to the one before, in the order of the calls, however those overlap. */
export class ReceiptChain {
  readonly #signer: Signer;
  readonly #options: SignOptions;
  #head: Promise<ChainHead | undefined>;

  /** `after` continues a chain from its newest receipt, which an older key may have signed. */
  constructor(signer: Signer, options: SignOptions & { after?: unknown } = {}) {
    this.#signer = signer;
    this.#options = options;
    this.#head = Promise.resolve(options.after === undefined ? undefined : headOf(checked(options.after)));
  }

  /** A call that fails leaves the chain where it was. */
  async sign(fields: Fields): Promise<JsonObject> {
    // Copied now: the caller may change its object while earlier calls are being signed.
    const copy = toJson(fields) as Fields;
    const before = this.#head;
    const signing = before.then((head) => {
      // Two chains that open with the same call in the same second would be one receipt, logged once.
      const nonce = head ? undefined : base64url.encode(randomBytes(12));
      return signEntry({ nonce, ...copy, ...linkAfter(head) }, this.#signer, this.#options);
    });
    this.#head = signing.then(headOf, () => before);
    return (await signing).receipt;
  }
}

/** Linking to a damaged copy would leave a gap that can never close. */
function checked(receipt: unknown): Entry {
  const entry = readEntry(toJson(receipt));
  if ("publicKey" in entry.claims.key) findSigner(entry, [entry.claims.key.publicKey]);
  return entry;
}

function headOf({ receipt: { sequence }, hash }: Entry): ChainHead {
  if (typeof sequence !== "number" || !Number.isInteger(sequence)) {
    throw new CounterfoilError("malformed", 'the receipt to follow has no integer "sequence"');
  }
  return { sequence, receipt_hash: hash };
}
