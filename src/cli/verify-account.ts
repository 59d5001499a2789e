import type { Admitted, BundleVerdict } from "../audit/bundle.js";
import type { ProvedConflict } from "../audit/conflict.js";
import type { ReceiptsVerdict, Seen, Verdict } from "../audit/file.js";
import type { ProofVerdict } from "../audit/proof-file.js";
import { base64 } from "../crypto/bytes.js";
import { present } from "../errors.js";
import { APPROVAL } from "../receipt/claims.js";
import { type Entry, signedFieldsOf } from "../receipt/entry.js";
import { canonical, hashOf } from "../receipt/json.js";
import { facetsOf } from "../rules/filter.js";
import { ENTRY_COLUMNS, entryRow } from "./filters.js";
import {
  count,
  describeFailure,
  EXIT,
  exitCodeOf,
  signingClaims,
  signingOf,
  table,
  tableOf,
} from "./output.js";

// What `verify` says of one file, in plain words.

const LISTED = 20;

/** For programs, and for people. */
interface Account {
  data: object;
  lines: string[];
}

/** As much of a file's receipts as its account needs. Only JSON lists all of a bundle. */
export class Contents {
  readonly kept: Record<"receipt" | "cited", Admitted[]> = { receipt: [], cited: [] };
  readonly counts = { receipt: 0, cited: 0 };
  readonly notes = new Set<string>();
  last: Entry | undefined;
  hasApproval = false;
  readonly #limit: number;

  constructor({ json }: { json?: boolean }) {
    this.#limit = json ? Infinity : LISTED;
  }

  add(seen: Seen): void {
    this.last = seen.entry;
    this.hasApproval ||= seen.entry.claims.type === APPROVAL;
    for (const note of seen.entry.notes ?? []) if (this.notes.size < LISTED) this.notes.add(note);
    if ("as" in seen && ++this.counts[seen.as] <= this.#limit) this.kept[seen.as].push(seen);
  }
}

export function accountOf(verdict: Verdict, name: string, contents: Contents, also: string[]): Account {
  if ("problems" in verdict) {
    const { problems } = verdict;
    const isFalse = exitCodeOf(problems.map(({ code }) => code)) === EXIT.false;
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
  const established = [...said.established, ...also];
  const open = [...NEVER_ESTABLISHED, ...said.open];
  const notes = [...contents.notes];
  const list = (title: string, items: string[]) =>
    items.length > 0 ? [title, ...items.map((item) => `  - ${item}`)] : [];
  return {
    data: { ...said.data, established, not_established: open, notes },
    lines: [
      ...said.lines,
      ...list("This establishes that:", established),
      ...list("It does not establish:", open),
      ...list("Note:", notes),
    ],
  };
}

const NEVER_ESTABLISHED = [
  "that the action was right, or happened as described",
  "that the policy it names was applied",
  "who holds the key",
];

type Said = Account & { established: string[]; open: string[] };

function ofBundle(
  { checkpoint, findings, outside }: BundleVerdict,
  name: string,
  { kept, counts }: Contents,
): Said {
  const { origin, size } = checkpoint;
  const total = counts.receipt + counts.cited;
  const claims = signingClaims(checkpoint, ` that holds ${total === 1 ? "it" : "them"}`);
  const shown = [...kept.receipt, ...kept.cited];
  const inFull = counts.receipt === 1;

  const signed = inFull
    ? shown.map(
        ({ index, signer }) =>
          `entry ${index} is unchanged since the key ${signer.publicKey} signed it, and entry ${signer.index} had registered that key as the ${signer.role} ${signer.name}`,
      )
    : [
        `all ${total} entries are unchanged since they were signed, each by a key that the log's admin had registered for it`,
      ];
  const established = [...signed, ...claims.established];
  const open = [
    ...(outside.predecessors > 0
      ? [
          `what came before ${count(outside.predecessors, "receipt")} whose predecessor is outside this bundle`,
        ]
      : []),
    ...(outside.approvals > 0
      ? [
          `that ${count(outside.approvals, "use was", "uses were")} approved: the approval is outside this bundle`,
        ]
      : []),
    "that the key had not been revoked, that an approval was used only once, or that no other receipt is missing or out of order: that takes an audit of the whole log",
    ...claims.open,
  ];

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
  return { data, lines, established, open };
}

function ofProof({ index, leaf, checkpoint, entry, publicKey, isPinned }: ProofVerdict, name: string): Said {
  const claims = signingClaims(checkpoint, ` that holds it at index ${index}`);
  const hash = hashOf(leaf);
  const established = [
    publicKey === undefined
      ? `the entry has ${count(leaf.length, "byte")}, with the hash ${hash}`
      : `the receipt is unchanged since the key ${publicKey} signed it`,
    ...claims.established,
  ];
  const open = [
    ...(publicKey === undefined
      ? [
          entry
            ? "that its signature is true: pass its key with --key"
            : "what the entry is: it is not a receipt",
        ]
      : []),
    ...(entry
      ? [
          `that its key was ${isPinned ? "" : "one that you trust, or "}registered for it: a bundle shows the registration`,
        ]
      : []),
    ...claims.open,
  ];
  const { origin, size } = checkpoint;
  const about = { index, receipt_hash: hash, public_key: publicKey, receipt: entry?.receipt };
  const data = { kind: "tlog-proof", origin, tree_size: size, ...signingOf(checkpoint), ...about };
  const lines = [`VERIFIED ${name}`, `Entry ${index}, ${hash}`, ...(entry ? fieldsOf(entry) : [])];
  return { data, lines, established, open };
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

function ofReceipts(
  { placed, publicKeys, usesWithoutApproval }: ReceiptsVerdict,
  name: string,
  contents: Contents,
): Said {
  const { starts, follows, continues, unchained, repeats } = placed;
  const total = starts + follows + continues + unchained + repeats;
  const last = present(contents.last);
  const established = [
    `${total === 1 ? "the receipt is" : `all ${total} receipts are`} unchanged since being signed by ${[...publicKeys].join(" or ")}`,
    ...(follows > 0
      ? [
          `${count(follows, "receipt follows", "receipts follow")} an earlier one in its chain, with no gap or fork`,
        ]
      : []),
  ];
  const open = [
    ...(continues > 0
      ? ["what came before: the first receipt links to one that does not come before it"]
      : []),
    ...(usesWithoutApproval > 0
      ? [
          `that ${count(usesWithoutApproval, "use was", "uses were")} approved: the approval was not given up to here`,
        ]
      : []),
    ...(contents.hasApproval
      ? ["that an approval's key belongs to the approver it names, or to any approver: a bundle shows that"]
      : []),
    'that any of this is in a ledger, that no newer receipt was cut off, or that the key was not revoked; "counterfoil prove" shows the first',
  ];
  const summary = `VERIFIED ${name}: ${count(total, "receipt")}${repeats > 0 ? `, ${repeats} of them repeated` : ""}`;
  const data = {
    kind: "receipts",
    count: total,
    repeated: repeats,
    chains: starts + continues,
    last_receipt_hash: last.hash,
  };
  return { data, lines: [summary, ...(total === 1 ? fieldsOf(last) : [])], established, open };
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
    fields.map(([name, value]) => [name, canonical(value)]),
    "  ",
  );
}
