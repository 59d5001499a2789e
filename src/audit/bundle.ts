import { type Checkpoint, openCheckpoint, requireQuorum } from "../checkpoint/checkpoint.js";
import type { Trust } from "../checkpoint/trust.js";
import { utf8 } from "../crypto/bytes.js";
import { CounterfoilError, quote, within } from "../errors.js";
import { leafHash } from "../merkle/hash.js";
import { checkInclusion, type Memo, type Proof } from "../merkle/verify.js";
import { type Step, stepOf, verifyAhead } from "../receipt/ahead.js";
import {
  checkDisclosure,
  type DisclosedField,
  isDisclosure,
  readDisclosure,
  ShownFields,
} from "../receipt/disclosure.js";
import type { Entry } from "../receipt/entry.js";
import { type Json, MAX_DEPTH, parseJson } from "../receipt/json.js";
import { Splitter } from "../receipt/split.js";
import type { Grant } from "../rules/keys.js";
import { checkSignature, Registry } from "../rules/registry.js";
import { type Finding, Rulebook, type Ruling } from "../rules/rulebook.js";
import { readHeader, readMember, type Reason } from "./bundle-format.js";
import type { VerifiedReceipt } from "./receipts.js";

export interface ProvedReceipt extends VerifiedReceipt {
  index: number;
  proof: Proof;
  /** The registration under which its key signed. */
  signer: Pick<Grant, "name" | "role" | "id" | "index">;
}

/** What holds for a bundle as a whole. */
export interface BundleVerdict {
  checkpoint: Checkpoint;
  /** What the rules find among these entries alone. The whole log may have more. */
  findings: Finding[];
  /** The entries whose predecessor, or whose approval, is outside the bundle. That is no fault. */
  outside: { predecessors: number; approvals: number };
}

export interface VerifiedBundle extends BundleVerdict {
  receipts: ProvedReceipt[];
  /** The decisions and approvals that the receipts cite, proved in the same way. */
  cited: ProvedReceipt[];
  disclosed: Revealed[];
}

/** A field that an authentic receipt commits to. It has an `index` if that receipt is proved to be in a log. */
export interface Revealed extends DisclosedField {
  receiptHash: string;
  index?: number | undefined;
}

/** An entry that is proved to be in the log, with the grant under which it was admitted. */
export interface Admitted {
  index: number;
  entry: Entry;
  proof: Proof;
  signer: Grant;
}

export function provedReceipt({ index, entry, proof, signer }: Admitted): ProvedReceipt {
  const { name, role, id, publicKey } = signer;
  const registration = { name, role, id, index: signer.index };
  return { index, proof, receipt: entry.receipt, receiptHash: entry.hash, publicKey, signer: registration };
}

/**
 * Proves that each receipt is in a tree that a trusted log signed and its quorum cosigned, and was signed by a
 * key that the log's admin had registered for it. It cannot show that the key had not been revoked since.
 */
export function verifyBundle(bundle: string | Uint8Array, trust: Trust): VerifiedBundle {
  const { verified } = openBundle(bundle, trust).judge();
  requireQuorum(verified.checkpoint);
  return verified;
}

/** Checks all but the quorum. */
export async function readBundle(bundle: Uint8Array, trust: Trust) {
  const { steps, judge } = openBundle(bundle, trust);
  await verifyAhead(steps);
  return judge();
}

function openBundle(bundle: string | Uint8Array, trust: Trust) {
  const splitter = new Splitter();
  const [header, ...members] = [
    ...splitter.push(typeof bundle === "string" ? utf8(bundle) : bundle),
    ...splitter.end(),
  ];
  splitter.checkClosed();
  const reader = new BundleReader(header ? parseJson(header.bytes) : null, trust);
  const steps = members.map(({ line, bytes }) => ({ line, ...reader.read(bytes) }));

  function judge(): { verified: VerifiedBundle; registry: Registry } {
    const read = steps.map(({ line, judge }) => within(`line ${line}`, judge));
    const proved = (reason: Reason) =>
      read.flatMap((each) => ("as" in each && each.as === reason ? provedReceipt(each) : []));
    const disclosed = read.filter((each) => "name" in each);
    const verified = { ...reader.finish(), receipts: proved("receipt"), cited: proved("cited"), disclosed };
    return { verified, registry: reader.registry };
  }
  return { steps, judge };
}

/** Verifies a bundle one entry at a time. After a throw it must not be used again. */
export class BundleReader {
  readonly registry: Registry;
  readonly #checkpoint: Checkpoint;
  readonly #rulebook: Rulebook;
  readonly #rulings = new Map<string, Ruling>();
  readonly #memo: Memo = [];
  readonly #mayDisclose: boolean;
  /** The entry that a disclosure would be of, and the fields of it so far. */
  #last: { index: number; entry: Entry; shown: ShownFields } | undefined;
  #lastIndex = -1;
  #hasReceipt = false;

  constructor(header: Json, trust: Trust) {
    const { checkpoint, version } = readHeader(header);
    this.#checkpoint = openCheckpoint(checkpoint, trust);
    this.#mayDisclose = version > 1;
    this.registry = new Registry(this.#checkpoint.origin, { excerpt: true });
    this.#rulebook = new Rulebook(new Map(), this.registry);
  }

  /** Reads the next member of the array. Members are judged in the order in which they were read. */
  read(bytes: Uint8Array): Step<(Admitted & { as: Reason }) | Revealed> {
    function parse() {
      const value = parseJson(bytes, MAX_DEPTH + 1);
      return isDisclosure(value) ? { entry: undefined, disclosure: value } : readMember(value);
    }
    return stepOf(parse, (member) => {
      if (!member.entry) return this.#reveal(member.disclosure);
      const { index, entry, proof, as } = member;
      this.#last = as === "control" ? undefined : { index, entry, shown: new ShownFields() };
      return { ...this.add(index, entry, proof, as), as };
    });
  }

  #reveal(value: Json): Revealed {
    if (!this.#last || !this.#mayDisclose)
      throw new CounterfoilError("malformed", "a disclosure follows its receipt, in a bundle of version 2");
    const { index, entry, shown } = this.#last;
    const field = checkDisclosure(entry, readDisclosure(value));
    if (!shown.add(entry.hash, field))
      throw new CounterfoilError(
        "bad_disclosure",
        `entry ${index} has two disclosures of ${quote(field.name)}`,
      );
    return { ...field, index, receiptHash: entry.hash };
  }

  add(index: number, entry: Entry, proof: Proof, as: Reason): Admitted {
    const { hash, claims } = entry;
    if (as === "control" && !claims.control)
      throw new CounterfoilError("malformed", '"control" must hold a control entry');
    if (index <= this.#lastIndex)
      throw new CounterfoilError("malformed", `entry ${index} is repeated or out of order`);
    if (this.#lastIndex < 0 && index > 0)
      throw new CounterfoilError("malformed", "the bundle lacks the log's genesis");
    this.#lastIndex = index;
    this.#hasReceipt ||= as === "receipt";

    const signed = checkSignature(entry, this.registry.keys);
    checkInclusion(leafHash(entry.leaf), index, proof, this.#checkpoint, this.#memo);
    const signer = within(`the bundle does not show that entry ${index} was authorised`, () =>
      this.registry.admit(signed, index),
    );
    for (const ruling of this.#rulebook.judge({ index, hash, claims, signer }))
      this.#rulings.set(`${ruling.index} ${ruling.topic}`, ruling);
    return { index, entry, proof, signer };
  }

  finish(): BundleVerdict {
    if (!this.#hasReceipt) throw new CounterfoilError("malformed", "the bundle holds no receipt");
    const all = [...this.#rulings.values()].flatMap(({ index, findings }) =>
      findings.map((fault) => ({ index, ...fault })),
    );
    const count = (code: string) => all.filter((fault) => fault.canClose && fault.code === code).length;
    return {
      checkpoint: this.#checkpoint,
      findings: all
        .filter(({ canClose }) => !canClose)
        .map(({ index, code, message }) => ({ index, code, message })),
      outside: { predecessors: count("chain_gap"), approvals: count("approval_missing") },
    };
  }
}
