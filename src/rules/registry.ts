import { CounterfoilError, quote } from "../errors.js";
import { type ChainHead, type Control, originsOf, type Role } from "../receipt/control.js";
import { APPROVAL, type Claims } from "../receipt/claims.js";
import { type Entry, findSigner } from "../receipt/entry.js";
import { requireCompanion } from "../receipt/companion.js";
import { describeKey, describeWindow, formatKey } from "../receipt/keys.js";
import { formatTime, type Window } from "../receipt/time.js";
import { matchesAgent } from "./agents.js";
import { conflict, type Grant, KeyTable } from "./keys.js";
import { addAgentCommand, registerCommand } from "./mend.js";
import { ReaderTable } from "./readers.js";

/** An entry whose signature `signedBy` is known to have made. */
export interface SignedEntry extends Pick<Entry, "hash" | "claims"> {
  signedBy: string;
}

/** Checks an entry's signature against the key it carries, or against those registered under the id it names. */
export function checkSignature(entry: Entry, keys: Pick<KeyTable, "withId">): SignedEntry {
  const { hash, claims } = entry;
  const candidates = "id" in claims.key ? keys.withId(claims.key.id) : [claims.key.publicKey];
  if (candidates.length === 0) throw unknownKey(claims);
  return { hash, claims, signedBy: findSigner(entry, candidates) };
}

/** The key of an entry that was admitted once. Only colliding ids make it verify a signature again. */
export function admittedKeyOf(entry: Entry, keys: Pick<KeyTable, "withId">): string {
  const { key } = entry.claims;
  const [only, other] = "id" in key ? keys.withId(key.id) : [key.publicKey];
  return only !== undefined && other === undefined ? only : checkSignature(entry, keys).signedBy;
}

/**
 * The admission rules, and the state they need. They ask only whether an entry is authentic, never whether
 * what it says is in order. The ledger and every verifier run this same code on entries in log order.
 */
export class Registry {
  readonly keys = new KeyTable();
  readonly readers = new ReaderTable();
  readonly origin: string;
  /** Its own, then those of the logs that it succeeds and whose receipts it holds. */
  origins: readonly string[] = [];
  readonly #excerpt: boolean;
  readonly #chain: (ChainHead & { index: number })[] = [];

  /** In an `excerpt` of a log, control entries may be missing between those that are given. */
  constructor(origin: string, options: { excerpt?: boolean } = {}) {
    this.origin = origin;
    this.#excerpt = options.excerpt ?? false;
  }

  /** The control entries of a log of `size` entries. */
  controlChain(size: number): readonly (ChainHead & { index: number })[] {
    return this.#chain.slice(0, this.#chain.findLastIndex(({ index }) => index < size) + 1);
  }

  /** Takes the entry as the one at `index` and returns the grant it was signed under, or throws and changes nothing. */
  admit(entry: SignedEntry, index: number): Grant {
    const { control } = entry.claims;
    if (!control) return this.authorize(entry, index);
    const grant =
      this.#chain.length === 0 ? this.#found(entry, control, index) : this.#govern(entry, control, index);
    this.#chain.push({ index, sequence: control.sequence, receipt_hash: entry.hash });
    return grant;
  }

  /** The grant under which the entry could stand at `index`, given the control entries before that. */
  authorize({ claims, signedBy }: SignedEntry, index: number): Grant {
    const grant = this.keys.grantAt(signedBy, index);
    if (!grant) throw unknownKey(claims);
    const who = () => `the key of ${quote(grant.name)}`;

    // By position, not by time: a thief can backdate a timestamp.
    const revokedAt = this.keys.get(signedBy)?.revokedAt;
    if (revokedAt !== undefined && revokedAt < index) {
      throw new CounterfoilError(
        "revoked_key",
        `${who()} was revoked at entry ${revokedAt}; sign with a new key, registered by: ${registerCommand({ publicKey: "KEY" }, grant.role, grant.name)}`,
      );
    }
    const role = roleFor(claims);
    if (grant.role !== role) {
      throw new CounterfoilError(
        "wrong_role",
        `${who()} has the role ${grant.role}, and ${quote(claims.type)} needs ${role}`,
      );
    }
    const agent = claims.agent ?? grant.name;
    if (role === "gateway" && !grant.agents.some((pattern) => matchesAgent(pattern, agent))) {
      throw new CounterfoilError(
        "wrong_agent",
        `${who()} may not sign for the agent ${quote(agent)}; an admin can allow it with: ${addAgentCommand(grant, agent)}`,
      );
    }
    if (role === "approver" && claims.approver !== grant.name) {
      throw new CounterfoilError(
        "wrong_approver",
        `"approver_id" must be its key's name, ${quote(grant.name)}`,
      );
    }
    requireCompanion(grant.companion, claims.companion);
    checkWindow(grant.window, claims.time);
    return grant;
  }

  /** Genesis vouches for itself. What makes it this log's genesis is its place, index 0, under the log's key. */
  #found({ signedBy }: SignedEntry, control: Control, index: number): Grant {
    if (control.type !== "ledger.genesis.v1" || index !== 0 || control.admin_key !== signedBy) {
      throw conflict("a log starts at index 0 with a genesis entry that its admin key signed");
    }
    this.#checkPlace(control);
    this.origins = originsOf(control);
    return this.keys.add({ public_key: signedBy, role: "admin", name: "admin" }, index);
  }

  #govern(entry: SignedEntry, control: Control, index: number): Grant {
    const admin = this.authorize(entry, index);
    this.#checkPlace(control);
    if (control.type === "ledger.genesis.v1") throw conflict("this log already has its genesis");
    if (control.type === "ledger.reader.v1") this.readers.apply(control, index);
    else if (control.action === "add") this.keys.add(control, index, admin);
    else this.keys.revoke(control.public_key, index, admin);
    return admin;
  }

  /** The origin and the link stop a control entry from being replayed on another log, or late on this one. */
  #checkPlace({ origin, sequence, previous_receipt_hash: link }: Control): void {
    const head = this.#chain.at(-1);
    const next = head ? head.sequence + 1 : 0;
    const expected = head
      ? `its head is ${head.receipt_hash}, and the next sequence is ${next}`
      : "it is empty";
    if (origin !== this.origin) {
      throw new CounterfoilError(
        "wrong_origin",
        `the entry is for ${quote(origin)}, but this log is ${this.origin}; ${expected}`,
      );
    }
    const follows = sequence === next && link === (head?.receipt_hash ?? null);
    if (!follows && !(this.#excerpt && head && sequence > next)) {
      throw new CounterfoilError("wrong_link", `the entry does not continue the control chain: ${expected}`);
    }
  }
}

export function checkWindow(window: Window, time: number | undefined): void {
  const { from = -Infinity, until = Infinity } = window;
  if (from === -Infinity && until === Infinity) return;
  if (time !== undefined && time >= from && time < until) return;
  const claimed = time === undefined ? "has no RFC 3339 time" : `is dated ${formatTime(time)}`;
  throw new CounterfoilError(
    "outside_window",
    `the key is valid ${describeWindow(window)}, and the entry ${claimed}`,
  );
}

export function roleFor({ type, control }: Claims): Role {
  if (control) return "admin";
  return type === APPROVAL ? "approver" : "gateway";
}

function unknownKey(claims: Claims): CounterfoilError {
  const { key, companion, agent, approver } = claims;
  const role = roleFor(claims);
  const which =
    "id" in key
      ? `no key has the id ${quote(key.id)}`
      : `the key ${describeKey(key.publicKey)} is not registered`;
  const mend =
    role === "admin"
      ? "a control entry needs one of this log's admin keys"
      : `an admin can add it with: ${registerCommand("id" in key ? key : { publicKey: formatKey({ ...key, companion }) }, role, role === "approver" ? approver : agent)}`;
  return new CounterfoilError("unknown_key", `unknown key: ${which}; ${mend}`);
}
