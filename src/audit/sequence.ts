import { base64 } from "../crypto/bytes.js";
import { CounterfoilError, type Failure, present } from "../errors.js";
import type { Entry } from "../receipt/entry.js";
import { linkOf } from "../receipt/formats/acta.js";
import { digestOf, type JsonObject } from "../receipt/json.js";
import { roleFor } from "../rules/registry.js";
import { type Fact, known, Rulebook, type Ruled } from "../rules/rulebook.js";

/**
 * What adding a receipt did: it `starts` a chain, `follows` an earlier receipt, `continues` a chain whose start
 * was not given, is `unchained` (it has no link or sequence), or `repeats` an earlier receipt.
 */
export type Placement = "starts" | "follows" | "continues" | "unchained" | "repeats";

/** Where a receipt stands in what was given. */
export interface Place {
  /** Receipts of one file share this. */
  file: { name: string };
  /** "line 8" */
  unit: string;
  number: number;
  /** Only such a receipt may link to one that was not given. */
  opensFile: boolean;
}

/**
 * Runs the rulebook on receipts as they are given, outside any log. Every finding is a fault here, but for two that
 * a gateway's own file has by nature: its first receipt's predecessor, and approvals, may be elsewhere.
 */
export class ReceiptSequence {
  readonly #state = new Map<string, Fact>();
  readonly #places: Place[] = [];
  readonly #rulebook = new Rulebook(this.#state, undefined, (index) => this.#nameOf(index));
  /** Of the receipts that name their key by id. A bare pinned key accepts any id, which allows a second spelling. */
  readonly #signatures = new Set<string>();
  readonly #roles = new Map<string, string>();
  /** The uses whose approval has not been given. */
  readonly #uncovered = new Set<number>();

  get usesWithoutApproval(): number {
    return this.#uncovered.size;
  }

  /** Throws the receipt's first fault. It is kept even then, so that one fault is reported once. */
  add({ hash, claims, signature }: Entry, publicKey: string, place: Place): Placement {
    if (known(this.#state.get(hash))) return "repeats";
    if ("id" in claims.key && this.#signatures.size === this.#signatures.add(base64.encode(signature)).size) {
      throw new CounterfoilError(
        "respelled_signature",
        'respelled signature: an earlier receipt, under another "key_id"',
      );
    }
    const { link } = claims;
    const isLinked = link?.previous !== undefined && known(this.#state.get(link.previous)) !== undefined;
    const [fault] = this.#judge({ hash, claims }, publicKey, place);

    const role = roleFor(claims);
    if ((this.#roles.get(publicKey) ?? role) !== role) {
      throw new CounterfoilError(
        "wrong_role",
        `a key has one role, yet this one signs as ${this.#roles.get(publicKey)} and as ${role}`,
      );
    }
    this.#roles.set(publicKey, role);
    if (link?.fault) throw new CounterfoilError(link.fault.code, link.fault.message);
    if (fault) throw new CounterfoilError(fault.code, fault.message);
    return !link ? "unchained" : link.previous === undefined ? "starts" : isLinked ? "follows" : "continues";
  }

  /** protect-mcp may link through an unsigned line. The next receipt's signature then fixes it in the chain. */
  passThrough(line: JsonObject, place: Place): void {
    const link = linkOf(line.previousReceiptHash);
    const hash = digestOf(line);
    if (!known(this.#state.get(hash)))
      this.#judge({ hash, claims: { type: "", key: { id: "" }, link } }, "", place);
  }

  #judge({ hash, claims }: Pick<Ruled, "hash" | "claims">, publicKey: string, place: Place): Failure[] {
    const own = this.#places.push(place) - 1;
    // Pinned keys have no names, and a chain goes on when its key is rotated: so all are one signer.
    const rulings = this.#rulebook.judge({ hash, claims, index: own, signer: { name: "", publicKey } });
    return rulings.flatMap(({ index, topic, findings }): Failure[] => {
      const { file, opensFile } = present(this.#places[index]);
      if (topic === "approval" && findings[0]?.canClose) this.#uncovered.add(index);
      else if (topic === "approval") this.#uncovered.delete(index);
      if (index === own)
        return findings.filter(({ canClose }) => !canClose || (topic === "chain" && !opensFile));
      // Any other receipt with a gap was reported when it came.
      if (topic === "chain" && !opensFile) return [];
      if (topic === "chain" && file === place.file) {
        const message = "broken chain: the file's first receipt follows this one, so one of them was moved";
        return [{ code: "chain_gap", message }];
      }
      return findings.map(({ code, message }) => ({
        code,
        message: `${this.#nameOf(index)} cites it: ${message}`,
      }));
    });
  }

  #nameOf(index: number): string {
    const { file, unit, number } = present(this.#places[index]);
    return `${unit} ${number}${file === this.#places.at(-1)?.file ? "" : ` of ${file.name}`}`;
  }
}
