import { type Failure, present, quote } from "../errors.js";
import { APPROVAL, type Claims, type Link } from "../receipt/claims.js";
import { HASH_PATTERN } from "../receipt/shape.js";
import { type Dated, expiryOf, mismatchOf } from "./approval.js";
import { type Fault, fork, gap, linkFaults, type NameOf, type Predecessor, startFaults } from "./chain.js";
import type { Registry } from "./registry.js";

// Whether authentic entries are in order. The ledger, the audit and the offline verifier all run this one rulebook,
// on entries in log order. It does no I/O: it names the state it needs, and the caller supplies that.

/** An admitted entry. */
export interface Ruled {
  index: number;
  hash: string;
  claims: Claims;
  signer: { name: string; publicKey: string };
}

/** Under its hash, for every entry so far. */
export interface Known extends Predecessor {
  approval?: Dated & { publicKey: string; spentBy?: number };
}

/** Under a hash that entries have cited, until an entry has it. */
interface Awaited {
  waiters: number;
  /** Each signer's first entry that links to it, so that a fork shows even across a gap. */
  firsts: { index: number; signer: string }[];
}

/** One citation of an awaited hash. Each has a key of its own, so that a long queue is never rewritten. */
type Waiter = { waiting: number; signer: string; link: Link } | { waiting: number; use: Dated };

/** Plain JSON. The rulebook calls `set` after every change. */
export type Fact = Known | Awaited | Waiter;

/** A key is a receipt hash, or one followed by "/" and a number. A Map will do. */
export interface RuleState {
  get(key: string): Fact | undefined;
  set(key: string, fact: Fact): unknown;
  delete(key: string): unknown;
}

export const TOPICS = ["chain", "approval"] as const;

/** An entry's open findings on one topic. It replaces any earlier ruling on the same. */
export interface Ruling {
  index: number;
  topic: (typeof TOPICS)[number];
  findings: Fault[];
}

export interface Finding extends Failure {
  index: number;
}

export function findingsOf({ index, findings }: Ruling): Finding[] {
  return findings.map(({ code, message }) => ({ index, code, message }));
}

/** The keys that judging an entry reads... */
export function needs({
  hash,
  claims: { link, terms, approvalRef },
}: Pick<Ruled, "hash" | "claims">): string[] {
  const keys = [hash];
  if (link?.previous !== undefined) keys.push(link.previous);
  if (terms && approvalRef !== undefined && HASH_PATTERN.test(approvalRef)) keys.push(approvalRef);
  return keys;
}

/** ...and, once those are at hand, the rest. */
export function waiterKeys(hash: string, state: RuleState): string[] {
  const fact = state.get(hash);
  return fact && "waiters" in fact ? Array.from({ length: fact.waiters }, (_, i) => `${hash}/${i}`) : [];
}

export function known(fact: Fact | undefined): Known | undefined {
  return fact && "index" in fact ? fact : undefined;
}

export class Rulebook {
  readonly #state: RuleState;
  readonly #registry: Registry | undefined;
  readonly #nameOf: NameOf;

  /** A file of receipts has no registry, and so no origin or revocations. */
  constructor(state: RuleState, registry?: Registry, nameOf: NameOf = (index) => `entry ${index}`) {
    this.#state = state;
    this.#registry = registry;
    this.#nameOf = nameOf;
  }

  /** Takes the next entry, which must be new. Returns its findings, and new rulings on those that waited for it. */
  judge({ index, hash, claims, signer }: Ruled): Ruling[] {
    const { type, link, terms, time, approvalRef } = claims;
    const waiting = waiterKeys(hash, this.#state);
    const entry: Known = { index, signer: signer.name, sequence: link?.sequence };
    if (type === APPROVAL) entry.approval = { ...terms, time, publicKey: signer.publicKey };
    this.#state.set(hash, entry);

    const own: Ruling[] = [];
    if (link) own.push({ index, topic: "chain", findings: this.#follow(index, signer.name, link) });
    if (terms && type !== APPROVAL) {
      // In a file, nobody knows the signer's name.
      const agent = terms.agent ?? (this.#registry && signer.name);
      own.push({
        index,
        topic: "approval",
        findings: this.#use(index, present(approvalRef), { ...terms, agent, time }),
      });
    }
    const rulings = own.filter(({ findings }) => findings.length > 0);

    // In log order, so the earliest becomes the successor, or spends the approval.
    for (const key of waiting) {
      const waiter = this.#state.get(key) as Waiter;
      const index = waiter.waiting;
      this.#state.delete(key);
      rulings.push(
        "use" in waiter
          ? { index, topic: "approval", findings: this.#use(index, hash, waiter.use) }
          : { index, topic: "chain", findings: this.#follow(index, waiter.signer, waiter.link) },
      );
    }
    return rulings;
  }

  #follow(index: number, signer: string, link: Link): Fault[] {
    const { previous: hash } = link;
    if (hash === undefined) return startFaults(link);
    const previous = known(this.#state.get(hash));
    if (!previous) {
      const awaited = this.#awaited(hash);
      const first = awaited.firsts.find((each) => each.signer === signer);
      if (!first) awaited.firsts.push({ index, signer });
      this.#wait(hash, awaited, { waiting: index, signer, link });
      return first ? [gap(hash), fork(this.#nameOf(first.index), hash)] : [gap(hash)];
    }
    const faults = linkFaults(link, signer, previous, this.#nameOf);
    if (previous.signer === signer && previous.successor === undefined) {
      previous.successor = index;
      this.#state.set(hash, previous);
    }
    return faults;
  }

  #use(index: number, hash: string, use: Dated): Fault[] {
    const missing = (what: string, canClose?: true): Fault[] => [
      { code: "approval_missing", message: `it cites ${what}`, canClose },
    ];
    if (!HASH_PATTERN.test(hash)) return missing(`the approval ${quote(hash)}, which is not a receipt hash`);
    const cited = known(this.#state.get(hash));
    if (!cited) {
      this.#wait(hash, this.#awaited(hash), { waiting: index, use });
      return missing(`the approval ${hash}, which is missing`, true);
    }
    const { approval } = cited;
    const name = this.#nameOf(cited.index);
    if (!approval) return missing(`${name}, which is not an approval`);
    const mismatch = mismatchOf(approval, use, this.#registry?.origins);
    if (mismatch) return [mismatch];

    const faults = [expiryOf(approval, use.time)].filter((fault) => fault !== undefined);
    const revokedAt = this.#registry?.keys.get(approval.publicKey)?.revokedAt;
    if (revokedAt !== undefined && revokedAt < index) {
      const message = `the key of the approver ${quote(cited.signer)} was revoked at entry ${revokedAt}`;
      faults.push({ code: "approval_revoked", message });
    }
    if (approval.spentBy === undefined) {
      approval.spentBy = index;
      this.#state.set(hash, cited);
    } else {
      const message = `${this.#nameOf(approval.spentBy)} already used the approval, ${name}`;
      faults.push({ code: "approval_replayed", message });
    }
    return faults;
  }

  #awaited(hash: string): Awaited {
    return (this.#state.get(hash) as Awaited | undefined) ?? { waiters: 0, firsts: [] };
  }

  #wait(hash: string, awaited: Awaited, waiter: Waiter): void {
    this.#state.set(`${hash}/${awaited.waiters++}`, waiter);
    this.#state.set(hash, awaited);
  }
}
