import { count } from "../errors.js";
import type { Grant } from "../rules/keys.js";

/** Every sentence of an account. A page that speaks another language has its own. */
export type Phrases = typeof ENGLISH;

/** What a tree is said to hold: so many entries, or one at an index. */
export type Holding = { entries: number } | { index: number };

function holds(holding: Holding | undefined): string {
  if (!holding) return "";
  if ("index" in holding) return ` that holds it at index ${holding.index}`;
  return ` that holds ${holding.entries === 1 ? "it" : "them"}`;
}

export const ENGLISH = {
  // What is established.
  signedTree: (origin: string, size: number, time: string | undefined, holding?: Holding) =>
    `the log ${origin} signed a tree of ${count(size, "entry", "entries")}${holds(holding)}${time ? `, at ${time} by its own clock` : ""}`,
  cosigned: (name: string, time: string | undefined) =>
    `the witness ${name} cosigned that tree${time ? ` at ${time}` : ""}`,
  quorumMet: "the trust file's quorum is met",
  entrySigned: (index: number, signer: Grant) =>
    `entry ${index} is unchanged since the key ${signer.publicKey} signed it, and entry ${signer.index} had registered that key as the ${signer.role} ${signer.name}`,
  companionSigned: (index: number, key: string) =>
    `that key's registered companion, ${key}, signed entry ${index} too`,
  entriesSigned: (total: number) =>
    `all ${total} entries are unchanged since they were signed, each by a key that the log's admin had registered for it`,
  leafHas: (bytes: number, hash: string) => `the entry has ${count(bytes, "byte")}, with the hash ${hash}`,
  receiptSigned: (key: string) => `the receipt is unchanged since the key ${key} signed it`,
  receiptsSigned: (total: number, keys: string[]) =>
    `${total === 1 ? "the receipt is" : `all ${total} receipts are`} unchanged since being signed by ${keys.join(" or ")}`,
  chained: (total: number) =>
    `${count(total, "receipt follows", "receipts follow")} an earlier one in its chain, with no gap or fork`,
  disclosed: (total: number) =>
    `${total === 1 ? "the disclosed field is" : `each of the ${total} disclosed fields is`} one that its receipt committed to when it was signed`,

  // What is not.
  undisclosed: "what the fields that were not disclosed hold, or that they do not matter",
  never: [
    "that the action was right, or happened as described",
    "that the policy it names was applied",
    "who holds the key",
  ],
  noWitness: "that others were shown the same log: no witness in the trust file cosigned it",
  predecessorsOutside: (total: number) =>
    `what came before ${count(total, "receipt")} whose predecessor is outside this bundle`,
  approvalsOutside: (total: number) =>
    `that ${count(total, "use was", "uses were")} approved: the approval is outside this bundle`,
  takesAudit:
    "that the key had not been revoked, that an approval was used only once, or that no other receipt is missing or out of order: that takes an audit of the whole log",
  signatureUnchecked: "that its signature is true: pass its key with --key",
  notReceipt: "what the entry is: it is not a receipt",
  unregistered: (isPinned: boolean) =>
    `that its key was ${isPinned ? "" : "one that you trust, or "}registered for it: a bundle shows the registration`,
  startsMidway: "what came before: the first receipt links to one that does not come before it",
  approvalsAbsent: (total: number) =>
    `that ${count(total, "use was", "uses were")} approved: the approval was not given up to here`,
  approverUnknown:
    "that an approval's key belongs to the approver it names, or to any approver: a bundle shows that",
  notInLedger:
    'that any of this is in a ledger, that no newer receipt was cut off, or that the key was not revoked; "counterfoil prove" shows the first',
};
