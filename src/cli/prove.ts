import { inPages } from "../client/lists.js";
import type { Checkpoint } from "../checkpoint/checkpoint.js";
import type { LedgerClient } from "../client/client.js";
import type { Query } from "../client/search.js";
import { count, CounterfoilError, present, printable, quote } from "../errors.js";
import { replaceFile } from "../keyfile/files.js";
import { readHash } from "../receipt/shape.js";
import { shellWord } from "../rules/mend.js";
import { connect, type ConnectOptions } from "./connect.js";
import { type QueryOptions, readQuery } from "./filters.js";
import { report, signingOf, write } from "./output.js";
import { startProgress } from "./progress.js";

type Format = "bundle" | "tlog-proof";

interface Evidence {
  pieces: AsyncIterable<string> | Iterable<string>;
  /** What it is about, once it has been read to its end. */
  summary(): { data: object; about: string; checkpoint: Checkpoint };
}

export async function prove(
  which: string | undefined,
  options: ConnectOptions & QueryOptions & { out?: string; format?: Format },
): Promise<void> {
  const query = await readQuery(options);
  if ((which === undefined) === (query === undefined))
    throw new CounterfoilError(
      "usage",
      "give either an entry's hash or index, or filters such as --agent and --since",
    );
  const { out = "-", format = out.endsWith(".tlog-proof") ? "tlog-proof" : "bundle" } = options;
  if (query && format === "tlog-proof")
    throw new CounterfoilError("usage", "a C2SP proof is about one entry; give its hash or index");
  const reference = which === undefined ? undefined : readReference(which);
  const { client, folder } = await connect(options, { asReader: true });
  const evidence = query ? aboutAll(client, query) : await aboutOne(client, present(reference), format);

  if (out === "-") {
    for await (const piece of evidence.pieces)
      await write(process.stdout, piece.replace(/[^\n]+/g, printable));
    return;
  }
  await replaceFile(out, evidence.pieces);
  const { data, about, checkpoint } = evidence.summary();
  const signing = signingOf(checkpoint);
  report(options, { out, ...data, tree_size: checkpoint.size, ...signing }, [
    ...signing.witnesses.map(({ name, time }) => `Witnessed by ${name}${time ? ` at ${time}` : ""}`),
    `Wrote the evidence for ${about} to ${out}. Anyone can check it offline:`,
    `  counterfoil verify ${shellWord(out)} --trust ${shellWord(present(options.trust ?? folder?.trust))}`,
  ]);
}

async function aboutOne(client: LedgerClient, reference: number | string, format: Format): Promise<Evidence> {
  const { text, receipts, checkpoint } = await client.prove(reference, { format });
  const { index, receiptHash } = present(receipts[0]);
  const data = { index, receipt_hash: receiptHash };
  return { pieces: [text], summary: () => ({ data, about: `entry ${index}`, checkpoint }) };
}

function aboutAll(client: LedgerClient, query: Query): Evidence {
  const totals = { receipt: 0, cited: 0, control: 0 };
  let checkpoint: Checkpoint | undefined;
  async function* pieces() {
    const progress = await startProgress("entries");
    try {
      for await (const page of inPages(client.proveAll(query), 256)) {
        ({ checkpoint } = present(page[0]));
        for (const { as } of page) if (as) totals[as]++;
        progress.clear();
        yield page.map(({ text }) => text).join("");
        progress.show(totals.receipt + totals.cited + totals.control, present(page[0]).of);
      }
    } finally {
      progress.clear();
    }
  }
  return {
    pieces: pieces(),
    summary: () => ({
      data: { receipts: totals.receipt, cited: totals.cited },
      checkpoint: present(checkpoint),
      about: `${count(totals.receipt, "entry", "entries")}${totals.cited > 0 ? `, and ${totals.cited} that they cite,` : ""}`,
    }),
  };
}

function readReference(which: string): number | string {
  const hash = readHash(which);
  if (hash !== undefined) return hash;
  if (/^\d+$/.test(which) && Number.isSafeInteger(Number(which))) return Number(which);
  throw new CounterfoilError(
    "usage",
    `${quote(which)} is neither an index nor a receipt hash (sha256: and 64 hex digits)`,
  );
}
