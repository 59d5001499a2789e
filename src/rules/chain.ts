import { type Failure, quote } from "../errors.js";
import type { Link } from "../receipt/claims.js";

// Chains have no id, and one signer may keep many. They are followed by hash link.

export interface Fault extends Failure {
  /** It says only that an entry has not been seen. Where not every entry is at hand, that is no fault. */
  canClose?: true;
}

/** A receipt that others may link to. */
export interface Predecessor {
  index: number;
  signer: string;
  sequence?: Link["sequence"];
  /** The first entry of the same signer that links to it. */
  successor?: number | undefined;
}

/** Names an entry in a message: "entry 7" in a log, "line 8" in a file. */
export type NameOf = (index: number) => string;

/** Of a receipt that names no predecessor. */
export function startFaults({ fault, sequence }: Link): Failure[] {
  if (fault) return [{ code: "chain_gap", message: `broken chain: ${fault.message}` }];
  return sequence === undefined ? [] : sequenceFaults(sequence, 0, "a first receipt");
}

export function linkFaults(link: Link, signer: string, previous: Predecessor, nameOf: NameOf): Failure[] {
  if (signer !== previous.signer) {
    const message = `it links to ${nameOf(previous.index)}, which ${quote(previous.signer)} signed and not ${quote(signer)}`;
    return [{ code: "chain_foreign", message }];
  }
  const expected = typeof previous.sequence === "number" ? previous.sequence + 1 : undefined;
  const faults = sequenceFaults(link.sequence, expected, `the receipt after ${nameOf(previous.index)}`);
  return previous.successor === undefined
    ? faults
    : [fork(nameOf(previous.successor), nameOf(previous.index)), ...faults];
}

export function gap(previous: string): Fault {
  return {
    code: "chain_gap",
    message: `broken chain: it links to ${previous}, which is missing`,
    canClose: true,
  };
}

export function fork(successor: string, previous: string): Failure {
  return { code: "chain_fork", message: `forked chain: ${successor} already follows ${previous}` };
}

function sequenceFaults(sequence: Link["sequence"], expected: number | undefined, whose: string): Failure[] {
  if (sequence === expected) return [];
  const found = typeof sequence === "string" ? quote(sequence) : (sequence ?? "none");
  const message = `wrong sequence: it has ${found}, where ${whose} has ${expected ?? "none"}`;
  return [{ code: "chain_sequence", message }];
}
