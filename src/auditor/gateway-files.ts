import { failureOf } from "../errors.js";
import { readEntry } from "../receipt/entry.js";
import { parseJson } from "../receipt/json.js";
import type { Facets } from "../rules/filter.js";
import { checkSignature, roleFor } from "../rules/registry.js";
import { known, type Ruled } from "../rules/rulebook.js";
import type { Scratch, Table } from "../store/scratch.js";
import type { Auditor } from "./auditor.js";
import type { Origin, OwnFile, OwnFiles } from "./own-files.js";
import type { Listed } from "./tallies.js";

export interface Unlogged extends Origin {
  hash: string;
  /** Why the ledger would refuse it now, if it would. */
  refusal: string | undefined;
}

/** Compares gateways' own files of receipts with the log. A chain cannot show that its end was cut off; this can. */
export class GatewayFileCheck {
  readonly notInLog: Table<Unlogged>;
  /** Every entry that no file has been seen to hold. */
  readonly #unclaimed: Table<Listed>;
  readonly #signers = new Set<string>();

  constructor(scratch: Scratch) {
    this.notInLog = scratch.table("own-unlogged");
    this.#unclaimed = scratch.table("own-unclaimed");
  }

  observe({ index, hash }: Ruled, facets: Facets): void {
    this.#unclaimed.set(index, { index, hash, ...facets });
  }

  /** After a log of `size` entries was replayed. */
  compare(
    reader: OwnFiles,
    files: readonly OwnFile[],
    { facts, registry }: Auditor,
    size: number,
  ): Promise<void> {
    return reader.read(files, (bytes, origin, number) => {
      const entry = readEntry(parseJson(bytes));
      const inLog = known(facts.get(entry.hash));
      let signer = inLog?.signer;
      if (inLog) {
        this.#unclaimed.delete(inLog.index);
      } else {
        let refusal;
        try {
          const signed = checkSignature(entry, registry.keys);
          signer = registry.keys.grantAt(signed.signedBy, size)?.name;
          registry.authorize(signed, size);
        } catch (error) {
          refusal = failureOf(error).code;
        }
        this.notInLog.set(number, { ...origin, hash: entry.hash, refusal });
      }
      // A gateway may keep the approvals that it used, but not all that their approver gave.
      if (signer !== undefined && roleFor(entry.claims) === "gateway") this.#signers.add(signer);
    });
  }

  /** The log's entries by the files' signers that no file holds. */
  async *notInFiles(): AsyncGenerator<Listed> {
    for await (const entry of this.#unclaimed.values())
      if (this.#signers.has(entry.signer ?? "")) yield entry;
  }
}
