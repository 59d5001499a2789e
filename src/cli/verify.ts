import type { VerifiedBundle } from "../audit/bundle.js";
import { FileVerifier, type Problem, type Verdict, type VerifiedReceipts } from "../audit/file.js";
import { CounterfoilError } from "../errors.js";
import { pathsIn } from "../ledger/paths.js";
import { canonical, type JsonObject } from "../receipt/json.js";
import { formatTime } from "../receipt/time.js";
import { chunksOf, type CommonOptions, nameOf, readKeys, readTrust } from "./inputs.js";
import { count, describeFailure, EXIT, exitCodeOf, linesOf, printJson, table } from "./output.js";

interface VerifyOptions extends CommonOptions {
  trust?: string;
  key?: string[];
}

/** What is said of one file: for programs, and for people. */
interface Account {
  data: object;
  lines: string[];
}

export async function verify(files: string[], options: VerifyOptions): Promise<void> {
  // There is no default folder here: trust is what the caller names, not what lies in the working directory.
  const trustFile = options.trust ?? (options.dir === undefined ? undefined : pathsIn(options.dir).trust);
  if (trustFile === undefined && !options.key) {
    throw new CounterfoilError(
      "no_trusted_key",
      "there is nothing to trust: pass --trust FILE for a bundle, or --key KEY for receipts. A key inside the evidence proves nothing",
    );
  }
  const keys = [];
  for (const key of options.key ?? []) keys.push(...(await readKeys(key)));
  const verifier = new FileVerifier(trustFile === undefined ? undefined : await readTrust(trustFile), keys);

  const results = [];
  const codes = new Set<Problem["code"]>();
  for (const file of files) {
    const verdict = await verifier.verify(chunksOf(file));
    const verified = !("problems" in verdict);
    if (!verified) for (const { code } of verdict.problems) codes.add(code);
    const { data, lines } = accountOf(verdict, file);
    if (options.json) results.push({ file, verified, ...data });
    else (verified ? process.stdout : process.stderr).write(linesOf(lines));
  }
  if (options.json) printJson({ verified: codes.size === 0, files: results });
  process.exitCode = exitCodeOf(codes);
}

function accountOf(verdict: Verdict, file: string): Account {
  if ("bundle" in verdict) return ofBundle(verdict.bundle, file);
  if ("receipts" in verdict) return ofReceipts(verdict.receipts, file);
  const { problems } = verdict;
  const isFalse = exitCodeOf(problems.map(({ code }) => code)) === EXIT.false;
  const lines = problems.map(
    ({ line, code, message }) =>
      `  ${line === undefined ? "" : `line ${line}: `}${describeFailure({ code, message })}`,
  );
  return {
    data: { problems },
    lines: [`${isFalse ? "FAILED" : "COULD NOT CHECK"} ${nameOf(file)}`, ...lines],
  };
}

const NEVER_ESTABLISHED = [
  "that the action was right, or happened as described",
  "that the policy it names was applied",
  "who holds the key",
];

function ofBundle({ checkpoint, receipts }: VerifiedBundle, file: string): Account {
  const { origin, size, time, witnesses } = checkpoint;
  const signedAt = time === undefined ? undefined : formatTime(time * 1000);
  const cosigned = witnesses.map((witness) => ({
    name: witness.name,
    time: formatTime(witness.time * 1000),
  }));
  const established = [
    ...receipts.map(
      ({ index, publicKey, signer }) =>
        `entry ${index} is unchanged since the key ${publicKey} signed it, and entry ${signer.index} had registered that key as the ${signer.role} ${signer.name}`,
    ),
    `the log ${origin} signed a tree of ${count(size, "entry", "entries")} that holds it${signedAt ? `, at ${signedAt} by its own clock` : ""}`,
    ...cosigned.map((witness) => `the witness ${witness.name} cosigned that tree at ${witness.time}`),
  ];
  const open = [
    ...NEVER_ESTABLISHED,
    "that the key had not been revoked, or that no other receipt is missing or out of order: that takes an audit of the whole log",
    ...(witnesses.length === 0 ? ["that others were shown the same log: no witness cosigned it"] : []),
  ];
  const data = {
    kind: "bundle",
    origin,
    tree_size: size,
    signed_at: signedAt,
    witnesses: cosigned,
    receipts: receipts.map(({ index, receiptHash, publicKey, signer, receipt }) => ({
      index,
      receipt_hash: receiptHash,
      public_key: publicKey,
      signer: signer.name,
      role: signer.role,
      receipt,
    })),
  };
  const shown = receipts.flatMap(({ index, receiptHash, receipt }) => [
    `Entry ${index}, ${receiptHash}`,
    ...fieldsOf(receipt),
  ]);
  return withLimits(data, [`VERIFIED ${nameOf(file)}`, ...shown], established, open);
}

function ofReceipts({ placed, publicKeys, last }: VerifiedReceipts, file: string): Account {
  const { starts, follows, continues, unchained, repeats } = placed;
  const total = starts + follows + continues + unchained + repeats;
  const established = [
    `${total === 1 ? "the receipt is" : `all ${total} receipts are`} unchanged since being signed by ${[...publicKeys].join(" or ")}`,
    ...(follows > 0
      ? [
          `${count(follows, "receipt follows", "receipts follow")} an earlier one by hash and sequence, with no gap or fork`,
        ]
      : []),
  ];
  const open = [
    ...NEVER_ESTABLISHED,
    ...(continues > 0
      ? ["what came before: the first receipt links to one that does not come before it"]
      : []),
    'that any of this is in a ledger, that no newer receipt was cut off, or that the key was not revoked; "counterfoil prove" shows the first',
  ];
  const summary = `VERIFIED ${nameOf(file)}: ${count(total, "receipt")}${repeats > 0 ? `, ${repeats} of them repeated` : ""}`;
  const data = {
    kind: "receipts",
    count: total,
    repeated: repeats,
    chains: starts + continues,
    last_receipt_hash: last.receiptHash,
  };
  return withLimits(data, [summary, ...(total === 1 ? fieldsOf(last.receipt) : [])], established, open);
}

function withLimits(data: object, lines: string[], established: string[], open: string[]): Account {
  const list = (items: string[]) => items.map((item) => `  - ${item}`);
  return {
    data: { ...data, established, not_established: open },
    lines: [
      ...lines,
      "This establishes that:",
      ...list(established),
      "It does not establish:",
      ...list(open),
    ],
  };
}

function fieldsOf(receipt: JsonObject): string[] {
  const fields = Object.entries(receipt)
    .filter(([name]) => name !== "signature")
    .sort(([a], [b]) => (a < b ? -1 : 1));
  return table(
    fields.map(([name, value]) => [name, canonical(value)]),
    "  ",
  );
}
