import { conclusionsOf, type Contents, LISTED, standingOf, totalOf } from "../audit/account.js";
import type { Admitted, BundleVerdict, Revealed } from "../audit/bundle.js";
import type { ProvedConflict } from "../audit/conflict.js";
import type { ReceiptsVerdict, Verdict } from "../audit/file.js";
import type { ProofVerdict } from "../audit/proof-file.js";
import { entryRow } from "../client/rows.js";
import { base64 } from "../crypto/bytes.js";
import { count, present } from "../errors.js";
import { COMPANION, companionIn } from "../receipt/companion.js";
import { type Entry, signedFieldsOf } from "../receipt/entry.js";
import { canonical, hashOf, type Json } from "../receipt/json.js";
import { describeKey } from "../receipt/keys.js";
import { facetsOf } from "../rules/filter.js";
import { ENTRY_COLUMNS } from "./filters.js";
import { describeFailure, signingOf, table, tableOf } from "./output.js";

// What `verify` says of one file, in plain words.

/** For programs, and for people. */
interface Account {
  data: object;
  lines: string[];
}

export function accountOf(verdict: Verdict, name: string, contents: Contents, also: string[]): Account {
  if ("problems" in verdict) {
    const { problems } = verdict;
    const isFalse = standingOf(verdict) === "false";
    const lines = problems.map(
      ({ line, ...failure }) => `  ${line === undefined ? "" : `line ${line}: `}${describeFailure(failure)}`,
    );
    return { data: { problems }, lines: [`${isFalse ? "FAILED" : "COULD NOT CHECK"} ${name}`, ...lines] };
  }
  if ("conflict" in verdict) return ofConflict(verdict.conflict, name);
  const said =
    "bundle" in verdict
      ? ofBundle(verdict.bundle, name, contents)
      : "proof" in verdict
        ? ofProof(verdict.proof, name)
        : ofReceipts(verdict.receipts, name, contents);
  const { established: own, open } = conclusionsOf(verdict, contents);
  const established = [...own, ...also];
  const disclosed = contents.disclosed.map(({ receiptHash, ...field }) => ({
    ...field,
    receipt_hash: receiptHash,
  }));
  const notes = [...contents.notes];
  const list = (title: string, items: string[]) =>
    items.length > 0 ? [title, ...items.map((item) => `  - ${item}`)] : [];
  return {
    data: { ...said.data, established, not_established: open, notes, disclosed },
    lines: [
      ...said.lines,
      ...(disclosed.length > 0 ? ["Disclosed:", ...table(disclosed.map(disclosedRow), "  ")] : []),
      ...list("This establishes that:", established),
      ...list("It does not establish:", open),
      ...list("Note:", notes),
    ],
  };
}

function disclosedRow(field: Omit<Revealed, "receiptHash"> & { receipt_hash: string }): string[] {
  const { index, receipt_hash: hash, name, value } = field;
  return [index === undefined ? hash.slice(0, 19) : `entry ${index}`, name, canonical(value)];
}

function ofBundle(
  { checkpoint, findings }: BundleVerdict,
  name: string,
  { kept, counts }: Contents,
): Account {
  const { origin, size } = checkpoint;
  const shown = [...kept.receipt, ...kept.cited];
  const inFull = counts.receipt === 1;
  const lines = [
    `VERIFIED ${name}${inFull ? "" : `: ${counts.receipt} entries`}${findings.length > 0 ? `, with ${count(findings.length, "finding")}` : ""}`,
    ...(inFull
      ? shown.flatMap(inDetail)
      : [
          ...listed(kept.receipt, counts.receipt),
          ...(counts.cited > 0 ? ["They cite:", ...listed(kept.cited, counts.cited)] : []),
        ]),
    ...(findings.length > 0
      ? ["Findings:", ...findings.map((finding) => `  entry ${finding.index}: ${describeFailure(finding)}`)]
      : []),
  ];
  const data = {
    kind: "bundle",
    origin,
    tree_size: size,
    ...signingOf(checkpoint),
    receipts: kept.receipt.map(toData),
    cited: kept.cited.map(toData),
    findings,
  };
  return { data, lines };
}

function ofProof({ index, leaf, checkpoint, entry, publicKey }: ProofVerdict, name: string): Account {
  const hash = hashOf(leaf);
  const { origin, size } = checkpoint;
  const about = { index, receipt_hash: hash, public_key: publicKey, receipt: entry?.receipt };
  const data = { kind: "tlog-proof", origin, tree_size: size, ...signingOf(checkpoint), ...about };
  const lines = [`VERIFIED ${name}`, `Entry ${index}, ${hash}`, ...(entry ? fieldsOf(entry) : [])];
  return { data, lines };
}

function ofConflict({ older, newer }: ProvedConflict, name: string): Account {
  const trees = [...new Set([older, newer])].map(({ size, root }) => ({
    tree_size: size,
    root_hash: base64.encode(root),
  }));
  return {
    data: { kind: "conflict", misbehaviour_proved: true, origin: older.origin, trees },
    lines: [
      `MISBEHAVIOUR PROVED ${name}`,
      `The key of the log ${older.origin} signed these trees, and no one history has them:`,
      ...tableOf(["tree_size", "root_hash"], trees, { header: true, indent: "  " }),
      "Its operator has shown two histories, or has lost control of the key.",
    ],
  };
}

function ofReceipts(receipts: ReceiptsVerdict, name: string, contents: Contents): Account {
  const { starts, continues, repeats } = receipts.placed;
  const total = totalOf(receipts);
  const last = present(contents.last);
  const summary = `VERIFIED ${name}: ${count(total, "receipt")}${repeats > 0 ? `, ${repeats} of them repeated` : ""}`;
  const data = {
    kind: "receipts",
    count: total,
    repeated: repeats,
    chains: starts + continues,
    last_receipt_hash: last.hash,
  };
  return { data, lines: [summary, ...(total === 1 ? fieldsOf(last) : [])] };
}

function toData({ index, entry: { hash, receipt }, signer }: Admitted): object {
  return {
    index,
    receipt_hash: hash,
    public_key: signer.publicKey,
    signer: signer.name,
    role: signer.role,
    receipt,
  };
}

function inDetail({ index, entry }: Admitted, place: number): string[] {
  return [`${place === 0 ? "Entry" : "It cites entry"} ${index}, ${entry.hash}`, ...fieldsOf(entry)];
}

function listed(entries: Admitted[], total: number): string[] {
  const rows = entries
    .slice(0, LISTED)
    .map(({ index, entry, signer }) =>
      entryRow({ index, hash: entry.hash, ...facetsOf({ ...entry, signer }) }),
    );
  const rest = total > LISTED ? [`  and ${total - LISTED} more; --json lists them all`] : [];
  return [...tableOf(ENTRY_COLUMNS, rows, { header: true, indent: "  " }), ...rest];
}

function fieldsOf({ receipt }: Entry): string[] {
  const fields = Object.entries(signedFieldsOf(receipt)).sort(([a], [b]) => (a < b ? -1 : 1));
  return table(
    fields.map(([name, value]) => [name, abridged(name, value)]),
    "  ",
  );
}

/** Post-quantum keys and signatures would fill the screen. */
function abridged(name: string, value: Json): string {
  if (name === COMPANION && companionIn({ [name]: value })) return "(an ML-DSA-65 signature)";
  return canonical(name.endsWith("_key") && typeof value === "string" ? describeKey(value) : value);
}
