import type { Failure } from "../errors.js";
import type { Digests } from "../receipt/formats/format.js";
import type { Seen } from "./file.js";

const NOUNS = { args: "arguments", result: "result" } as const;
type Part = keyof typeof NOUNS;

/** Looks among a file's receipts for one that has the digests of the values that someone disclosed. */
export class DisclosedValues {
  readonly #digests: Digests;
  readonly #parts: Part[];
  #isComparable = false;
  #hasSalted = false;
  /** The parts that some receipt has, though perhaps not all in one. */
  readonly #found = new Set<Part>();
  #match: string | undefined;

  constructor(digests: Digests) {
    this.#digests = digests;
    this.#parts = (["args", "result"] as const).filter((part) => digests[part] !== undefined);
  }

  see(seen: Seen): void {
    const { digests: stated = {} } = seen.entry;
    this.#hasSalted ||= stated.areSalted ?? false;
    if (
      stated.areSalted ||
      this.#parts.length === 0 ||
      this.#parts.some((part) => stated[part] === undefined)
    )
      return;
    this.#isComparable = true;
    const equal = this.#parts.filter((part) => stated[part] === this.#digests[part]);
    for (const part of equal) this.#found.add(part);
    if (equal.length === this.#parts.length)
      this.#match ??= "index" in seen ? `entry ${seen.index}` : `the receipt at line ${seen.line}`;
  }

  failure(): Failure | undefined {
    if (this.#parts.length === 0 || this.#match !== undefined) return undefined;
    if (this.#hasSalted) {
      const message =
        'a receipt here has salted commitments, which only its gateway\'s export opens; see "counterfoil audit --records"';
      return { code: "usage", message };
    }
    if (!this.#isComparable)
      return {
        code: "usage",
        message: `no receipt here has a hash of its ${nouns(this.#parts)} to compare with`,
      };
    const missing = this.#parts.filter((part) => !this.#found.has(part));
    const what = nouns(missing.length > 0 ? missing : this.#parts);
    return { code: "digest_mismatch", message: `no receipt here has the hash of the given ${what}` };
  }

  established(): string[] {
    return this.#match === undefined
      ? []
      : [`${this.#match} has the hash of the given ${nouns(this.#parts)}`];
  }
}

function nouns(parts: Part[]): string {
  return parts.map((part) => NOUNS[part]).join(" and ");
}
