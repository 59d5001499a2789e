import type { Checkpoint } from "../checkpoint/checkpoint.js";
import { kindOf } from "../errors.js";
import { APPROVAL } from "../receipt/claims.js";
import { ShownFields } from "../receipt/disclosure.js";
import type { Entry } from "../receipt/entry.js";
import { hashOf } from "../receipt/json.js";
import { describeKey } from "../receipt/keys.js";
import { formatTime } from "../receipt/time.js";
import type { Admitted, BundleVerdict, Revealed } from "./bundle.js";
import type { ReceiptsVerdict, Seen, Verdict } from "./file.js";
import { ENGLISH, type Holding, type Phrases } from "./phrases.js";
import type { ProofVerdict } from "./proof-file.js";

// What a file's verdict means. The command line and the offline page both say this.

export const LISTED = 20;

/** As much of a file's receipts as its account needs. */
export class Contents {
  readonly kept: Record<"receipt" | "cited", Admitted[]> = { receipt: [], cited: [] };
  readonly counts = { receipt: 0, cited: 0 };
  readonly notes = new Set<string>();
  /** All of them: they are what their reader was given the file for. */
  readonly disclosed: Revealed[] = [];
  last: Entry | undefined;
  hasApproval = false;
  readonly #shown = new ShownFields();
  readonly #limit: number;

  /** It keeps up to `limit` of a bundle's entries of each kind. */
  constructor(limit = LISTED) {
    this.#limit = limit;
  }

  reveal(field: Revealed): void {
    if (this.#shown.add(field.receiptHash, field)) this.disclosed.push(field);
  }

  add(seen: Seen): void {
    this.last = seen.entry;
    this.hasApproval ||= seen.entry.claims.type === APPROVAL;
    for (const note of seen.entry.notes ?? []) if (this.notes.size < LISTED) this.notes.add(note);
    if ("as" in seen && ++this.counts[seen.as] <= this.#limit) this.kept[seen.as].push(seen);
  }
}

/** A verdict of false outranks what could not be checked. A proved conflict says that the log is false. */
export function standingOf(verdict: Verdict): "verified" | "findings" | "false" | "unchecked" {
  if ("conflict" in verdict) return "false";
  if ("problems" in verdict)
    return verdict.problems.some(({ code }) => kindOf(code) === "false") ? "false" : "unchecked";
  return "bundle" in verdict && verdict.bundle.findings.length > 0 ? "findings" : "verified";
}

export interface Conclusions {
  established: string[];
  open: string[];
}

export function conclusionsOf(
  verdict: Exclude<Verdict, { problems: unknown } | { conflict: unknown }>,
  contents: Contents,
  say: Phrases = ENGLISH,
): Conclusions {
  const { established, open } =
    "bundle" in verdict
      ? ofBundle(verdict.bundle, contents, say)
      : "proof" in verdict
        ? ofProof(verdict.proof, say)
        : ofReceipts(verdict.receipts, contents, say);
  const { length: fields } = contents.disclosed;
  return {
    established: [...established, ...when(fields > 0, say.disclosed(fields))],
    open: [...say.never, ...open, ...when(fields > 0, say.undisclosed)],
  };
}

export function signingClaims(
  checkpoint: Checkpoint,
  holding?: Holding,
  say: Phrases = ENGLISH,
): Conclusions {
  const { origin, size, time, witnesses, status } = checkpoint;
  return {
    established: [
      say.signedTree(origin, size, signedTime(time), holding),
      ...witnesses.map((witness) => say.cosigned(witness.name, signedTime(witness.time))),
      ...when(status === "witnessed", say.quorumMet),
    ],
    open: when(witnesses.length === 0, say.noWitness),
  };
}

/** A time of 0 does not say when. */
export function signedTime(seconds: number | undefined): string | undefined {
  return seconds ? formatTime(seconds * 1000) : undefined;
}

export function totalOf({ placed }: ReceiptsVerdict): number {
  return Object.values(placed).reduce((sum, each) => sum + each);
}

function ofBundle({ checkpoint, outside }: BundleVerdict, { kept, counts }: Contents, say: Phrases) {
  const entries = counts.receipt + counts.cited;
  const signing = signingClaims(checkpoint, { entries }, say);
  const signed =
    counts.receipt === 1
      ? [...kept.receipt, ...kept.cited].flatMap(({ index, signer }) => [
          say.entrySigned(index, { ...signer, publicKey: describeKey(signer.publicKey) }),
          ...(signer.companion === undefined
            ? []
            : [say.companionSigned(index, describeKey(signer.companion))]),
        ])
      : [say.entriesSigned(entries)];
  return {
    established: [...signed, ...signing.established],
    open: [
      ...when(outside.predecessors > 0, say.predecessorsOutside(outside.predecessors)),
      ...when(outside.approvals > 0, say.approvalsOutside(outside.approvals)),
      say.takesAudit,
      ...signing.open,
    ],
  };
}

function ofProof({ index, leaf, checkpoint, entry, publicKey, isPinned }: ProofVerdict, say: Phrases) {
  const signing = signingClaims(checkpoint, { index }, say);
  return {
    established: [
      publicKey === undefined
        ? say.leafHas(leaf.length, hashOf(leaf))
        : say.receiptSigned(describeKey(publicKey)),
      ...signing.established,
    ],
    open: [
      ...when(publicKey === undefined, entry ? say.signatureUnchecked : say.notReceipt),
      ...when(entry !== undefined, say.unregistered(isPinned)),
      ...signing.open,
    ],
  };
}

function ofReceipts(receipts: ReceiptsVerdict, { hasApproval }: Contents, say: Phrases) {
  const { placed, publicKeys, usesWithoutApproval } = receipts;
  return {
    established: [
      say.receiptsSigned(totalOf(receipts), [...publicKeys].map(describeKey)),
      ...when(placed.follows > 0, say.chained(placed.follows)),
    ],
    open: [
      ...when(placed.continues > 0, say.startsMidway),
      ...when(usesWithoutApproval > 0, say.approvalsAbsent(usesWithoutApproval)),
      ...when(hasApproval, say.approverUnknown),
      say.notInLedger,
    ],
  };
}

function when(condition: boolean, phrase: string): string[] {
  return condition ? [phrase] : [];
}
