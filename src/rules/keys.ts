import { CounterfoilError, quote } from "../errors.js";
import type { KeyAdded, Role } from "../receipt/control.js";
import { describeKey, readWindow, thumbprint } from "../receipt/keys.js";
import { algorithmOfKey } from "../receipt/shape.js";
import type { Window } from "../receipt/time.js";

/** What one key may sign, from one position in the log onwards. */
export interface Grant {
  readonly publicKey: string;
  /** An ML-DSA-65 key that must sign too. */
  readonly companion: string | undefined;
  readonly id: string;
  /** The signer: a name with one or more keys. */
  readonly name: string;
  readonly role: Role;
  /** Patterns; empty unless the role is gateway. */
  readonly agents: readonly string[];
  readonly window: Window;
  /** The control entry that made it. */
  readonly index: number;
  /** The admin's grant, and the one this takes its terms from: what a verifier must also see to arrive here. */
  readonly restsOn: readonly Grant[];
}

export interface KeyStanding extends Grant {
  /** The index of its revocation. */
  readonly revokedAt: number | undefined;
}

/** A grant, and the control entry that ended it, if one has. */
export interface Tenure extends Grant {
  readonly end: { index: number; by: "change" | "revocation" } | undefined;
}

interface KeyRecord {
  /** Oldest first. Adding a key again changes its agents or window, and nothing else. */
  readonly grants: Grant[];
  revokedAt?: number;
}

export type NewKey = Pick<
  KeyAdded,
  "public_key" | "role" | "name" | "key_id" | "agents" | "valid_from" | "valid_until" | "companion_key"
> &
  Partial<Pick<KeyAdded, "algorithm">>;

/** Every key that a log has registered, with its history. */
export class KeyTable {
  /** In order of registration. It only grows, so a copy can catch up from its own length. */
  readonly ids: { id: string; publicKey: string }[] = [];
  readonly #records = new Map<string, KeyRecord>();
  readonly #keysById = new Map<string, string[]>();
  /** Each signer's role, and the newest of its grants that stated agents. */
  readonly #signers = new Map<string, { role: Role; stated: Grant | undefined }>();

  get(publicKey: string): KeyRecord | undefined {
    return this.#records.get(publicKey);
  }

  /** Ids may collide, so each of these is tried. */
  withId(id: string): readonly string[] {
    return this.#keysById.get(id) ?? [];
  }

  /** The grant of a key in a log of `size` entries, revoked or not. */
  grantAt(publicKey: string, size: number): Grant | undefined {
    return this.#records.get(publicKey)?.grants.findLast((grant) => grant.index < size);
  }

  /** Every key of a log of `size` entries, as it stood then. */
  listAt(size: number): KeyStanding[] {
    return [...this.#records].flatMap(([publicKey, { revokedAt = Infinity }]) => {
      const grant = this.grantAt(publicKey, size);
      return grant ? [{ ...grant, revokedAt: revokedAt < size ? revokedAt : undefined }] : [];
    });
  }

  /** Every grant so far, by key and then by age. */
  tenures(): Tenure[] {
    return [...this.#records.values()].flatMap(({ grants, revokedAt }) =>
      grants.map((grant, i): Tenure => {
        const next = grants[i + 1];
        if (next) return { ...grant, end: { index: next.index, by: "change" } };
        return {
          ...grant,
          end: revokedAt === undefined ? undefined : { index: revokedAt, by: "revocation" },
        };
      }),
    );
  }

  /** `admin` is absent only for genesis. Changes nothing if it throws. */
  add(key: NewKey, index: number, admin?: Grant): Grant {
    const { public_key: publicKey, name, role } = key;
    const record = this.#records.get(publicKey);
    const earlier = record?.grants.at(-1);
    const signer = this.#signers.get(name);
    const id = key.key_id ?? earlier?.id ?? thumbprint(publicKey);

    if (record?.revokedAt !== undefined) {
      throw conflict(`this key was revoked at entry ${record.revokedAt}, and that is final; make a new key`);
    }
    if (earlier && (earlier.name !== name || earlier.role !== role || earlier.id !== id)) {
      throw conflict(
        `this key is the ${earlier.role} ${quote(earlier.name)} with id ${quote(earlier.id)}; a key's role, name and id are permanent`,
      );
    }
    if (signer && signer.role !== role)
      throw conflict(`${quote(name)} has the role ${signer.role}; a signer has one role`);
    if (key.agents && role !== "gateway") throw conflict("only a gateway's key is bound to agents");

    if (role === "admin" && (key.valid_from ?? key.valid_until) !== undefined) {
      throw conflict(
        "an admin key has no window, since the last one to expire would lock the log; revoke it instead",
      );
    }

    checkAlgorithms(key, earlier);

    const stated = readWindow(key);
    const window = {
      from: stated.from ?? earlier?.window.from,
      until: stated.until ?? earlier?.window.until,
    };
    if ((window.from ?? -Infinity) >= (window.until ?? Infinity))
      throw conflict("the key's window ends before it starts");

    // Rotation: a new key that states no agents takes those of its signer.
    const source = earlier ?? (key.agents ? undefined : signer?.stated);
    const agents = role === "gateway" ? (key.agents ?? source?.agents ?? [name]) : [];
    const restsOn = [admin, source].filter((grant) => grant !== undefined);
    const companion = key.companion_key ?? earlier?.companion;
    const grant = { publicKey, companion, id, name, role, agents, window, index, restsOn };

    this.#signers.set(name, { role, stated: key.agents ? grant : signer?.stated });
    if (record) {
      record.grants.push(grant);
    } else {
      this.#records.set(publicKey, { grants: [grant] });
      this.#keysById.set(id, [...this.withId(id), publicKey]);
      this.ids.push({ id, publicKey });
    }
    return grant;
  }

  /** Changes nothing if it throws. */
  revoke(publicKey: string, index: number, admin: Grant): void {
    const record = this.#records.get(publicKey);
    if (!record) throw conflict(`the key ${describeKey(publicKey)} is not registered`);
    if (record.revokedAt !== undefined)
      throw conflict(`this key was already revoked at entry ${record.revokedAt}`);
    // Whoever revokes an admin key stays behind to manage the log.
    if (publicKey === admin.publicKey && !this.#hasOtherAdmin(publicKey, index)) {
      throw conflict("this is the last admin key; add another with --role admin first");
    }
    record.revokedAt = index;
  }

  #hasOtherAdmin(publicKey: string, size: number): boolean {
    return this.listAt(size).some(
      (key) => key.role === "admin" && key.publicKey !== publicKey && key.revokedAt === undefined,
    );
  }
}

function checkAlgorithms(
  { public_key, algorithm, companion_key: companion, role }: NewKey,
  earlier?: Grant,
): void {
  const actual = algorithmOfKey(public_key);
  if ((algorithm ?? actual) !== actual)
    throw conflict(`this is an ${actual} key, and "algorithm" must say so`);
  if (companion === undefined) return;
  if (actual !== "Ed25519" || algorithmOfKey(companion) !== "ML-DSA-65" || role === "admin")
    throw conflict("a companion is an ML-DSA-65 key, beside a gateway's or an approver's Ed25519 key");
  // What the key has signed alone, and not yet sent, could never be logged.
  if (earlier && earlier.companion !== companion)
    throw conflict("a key keeps the companion that it was registered with, or none; register a new pair");
}

/** The control entries, in log order, that establish a grant. */
export function groundsOf(grant: Grant): number[] {
  const found = new Set([grant]);
  // A Set's iterator also visits what is added on the way.
  for (const { restsOn } of found) for (const ground of restsOn) found.add(ground);
  return [...found].map(({ index }) => index).sort((a, b) => a - b);
}

export function conflict(message: string): CounterfoilError {
  return new CounterfoilError("control_conflict", message);
}
