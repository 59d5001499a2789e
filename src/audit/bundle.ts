import * as v from "valibot";
import { type Checkpoint, openCheckpoint, requireQuorum } from "../checkpoint/checkpoint.js";
import type { Trust } from "../checkpoint/trust.js";
import { textOf, utf8 } from "../crypto/bytes.js";
import { CounterfoilError, within } from "../errors.js";
import { leafHash } from "../merkle/hash.js";
import { checkInclusion, type Proof } from "../merkle/verify.js";
import { type Entry, readEntry } from "../receipt/entry.js";
import { isObject, type Json, MAX_DEPTH, parseJson } from "../receipt/json.js";
import { Count, shaped } from "../receipt/shape.js";
import { type Item, Splitter } from "../receipt/split.js";
import type { Grant } from "../rules/keys.js";
import { checkSignature, Registry } from "../rules/registry.js";
import type { VerifiedReceipt } from "./receipts.js";

// An evidence bundle is a JSON array: a header, then entries in log order. It holds nothing that goes unchecked.

const FORMAT = "counterfoil.bundle";
const VERSION = 1;

const Header = v.strictObject({
  format: v.literal(FORMAT),
  version: v.literal(VERSION),
  checkpoint: v.string(),
});
const Member = v.strictObject({
  index: Count,
  /** An entry that the bundle is about... */
  receipt: v.optional(v.unknown()),
  /** ...or one that is there because a key rests on it. */
  control: v.optional(v.unknown()),
  proof: v.array(v.string()),
});

export interface BundleEntry {
  index: number;
  leaf: Uint8Array;
  proof: Proof;
  as: "receipt" | "control";
}

/** One line per entry, each in the very bytes that the log holds. */
export function formatBundle(checkpoint: string, entries: readonly BundleEntry[]): string {
  const lines = entries.map(
    ({ index, as, leaf, proof }) =>
      `{"index":${index},"${as}":${textOf(leaf)},"proof":${JSON.stringify(proof)}}`,
  );
  return `[\n${[JSON.stringify({ format: FORMAT, version: VERSION, checkpoint }), ...lines].join(",\n")}\n]\n`;
}

/** A receipt may have any fields, but it has a signature, and a header has none. */
export function isBundleHeader(value: Json): boolean {
  return isObject(value) && value.format === FORMAT && !("signature" in value);
}

export interface ProvedReceipt extends VerifiedReceipt {
  index: number;
  /** The registration under which its key signed. */
  signer: Pick<Grant, "name" | "role" | "id" | "index">;
}

export interface VerifiedBundle {
  checkpoint: Checkpoint;
  receipts: ProvedReceipt[];
}

/**
 * Proves that each receipt is in a tree that a trusted log signed and its quorum cosigned, and was signed by a
 * key that the log's admin had registered for it. It cannot show that the key had not been revoked since.
 */
export function verifyBundle(bundle: string | Uint8Array, trust: Trust): VerifiedBundle {
  const verified = readBundle(bundle, trust).finish();
  requireQuorum(verified.checkpoint);
  return verified;
}

/** Checks all but the quorum. */
export function readBundle(bundle: string | Uint8Array, trust: Trust): BundleReader {
  const splitter = new Splitter();
  const [header, ...members] = [
    ...splitter.push(typeof bundle === "string" ? utf8(bundle) : bundle),
    ...splitter.end(),
  ];
  splitter.checkClosed();
  const reader = new BundleReader(header ? parseJson(header.bytes) : null, trust);
  for (const member of members) within(`line ${member.line}`, () => reader.add(member));
  return reader;
}

/** Verifies a bundle one entry at a time. After a throw it must not be used again. */
export class BundleReader {
  readonly registry: Registry;
  readonly #checkpoint: Checkpoint;
  readonly #receipts: ProvedReceipt[] = [];
  #lastIndex = -1;

  constructor(header: Json, trust: Trust) {
    if (!isObject(header) || !isBundleHeader(header)) {
      throw new CounterfoilError("unsupported_format", "this is not an evidence bundle: it has no header");
    }
    if (typeof header.version === "number" && header.version > VERSION) {
      throw new CounterfoilError(
        "unsupported_version",
        `the bundle has format version ${header.version}, and this release reads version ${VERSION}; upgrade Counterfoil`,
      );
    }
    this.#checkpoint = openCheckpoint(shaped(Header, header, "the bundle's header").checkpoint, trust);
    this.registry = new Registry(this.#checkpoint.origin, { excerpt: true });
  }

  /** Returns the entry if it is one that the bundle is about. */
  add({ bytes }: Item): Entry | undefined {
    const { index, receipt, control, proof } = shaped(
      Member,
      parseJson(bytes, MAX_DEPTH + 1),
      "the bundle's entry",
    );
    const entry = readEntry((receipt ?? control ?? null) as Json);
    if (control !== undefined && (receipt !== undefined || !entry.claims.control)) {
      throw new CounterfoilError(
        "malformed",
        '"control" must hold a control entry, and stand without "receipt"',
      );
    }
    if (index <= this.#lastIndex)
      throw new CounterfoilError("malformed", `entry ${index} is repeated or out of order`);
    if (this.#lastIndex < 0 && index > 0)
      throw new CounterfoilError("malformed", "the bundle lacks the log's genesis");
    this.#lastIndex = index;

    const signed = checkSignature(entry, this.registry.keys);
    checkInclusion(leafHash(entry.leaf), index, proof, this.#checkpoint);
    const {
      name,
      role,
      id,
      index: registeredAt,
    } = within(`the bundle does not show that entry ${index} was authorised`, () =>
      this.registry.admit(signed, index),
    );

    if (receipt === undefined) return undefined;
    const signer = { name, role, id, index: registeredAt };
    this.#receipts.push({
      index,
      receipt: entry.receipt,
      receiptHash: entry.hash,
      publicKey: signed.signedBy,
      signer,
    });
    return entry;
  }

  finish(): VerifiedBundle {
    if (this.#receipts.length === 0) throw new CounterfoilError("malformed", "the bundle holds no receipt");
    return { checkpoint: this.#checkpoint, receipts: this.#receipts };
  }
}
