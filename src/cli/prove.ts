import type { LedgerClient } from "../client/client.js";
import type { Query } from "../client/search.js";
import { CounterfoilError, present, quote } from "../errors.js";
import { replaceFile } from "../keyfile/files.js";
import { shellWord } from "../rules/mend.js";
import { connect, type ConnectOptions } from "./connect.js";
import { type QueryOptions, readQuery } from "./filters.js";
import { readHash } from "./inputs.js";
import { count, inPages, printable, report, write } from "./output.js";
import { startProgress } from "./progress.js";

interface Evidence {
  pieces: AsyncIterable<string> | Iterable<string>;
  /** What it is about, once it has been read to its end. */
  summary(): { data: object; about: string };
}

export async function prove(
  which: string | undefined,
  options: ConnectOptions & QueryOptions & { out?: string },
): Promise<void> {
  const query = await readQuery(options);
  if ((which === undefined) === (query === undefined))
    throw new CounterfoilError(
      "usage",
      "give either an entry's hash or index, or filters such as --agent and --since",
    );
  const reference = which === undefined ? undefined : readReference(which);
  const { client, folder } = await connect(options, { asReader: true });
  const evidence = query ? aboutAll(client, query) : await aboutOne(client, present(reference));

  const { out = "-" } = options;
  if (out === "-") {
    for await (const piece of evidence.pieces)
      await write(process.stdout, piece.replace(/[^\n]+/g, printable));
    return;
  }
  await replaceFile(out, evidence.pieces);
  const { data, about } = evidence.summary();
  report(options, { out, ...data }, [
    `Wrote the evidence for ${about} to ${out}. Anyone can check it offline:`,
    `  counterfoil verify ${shellWord(out)} --trust ${shellWord(present(options.trust ?? folder?.trust))}`,
  ]);
}

async function aboutOne(client: LedgerClient, reference: number | string): Promise<Evidence> {
  const { text, receipts, checkpoint } = await client.prove(reference);
  const { index, receiptHash } = present(receipts[0]);
  const data = { index, receipt_hash: receiptHash, tree_size: checkpoint.size };
  return { pieces: [text], summary: () => ({ data, about: `entry ${index}` }) };
}

function aboutAll(client: LedgerClient, query: Query): Evidence {
  const totals = { receipt: 0, cited: 0, control: 0 };
  async function* pieces() {
    const progress = await startProgress("entries");
    try {
      for await (const page of inPages(client.proveAll(query), 256)) {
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
      data: { receipts: totals.receipt, cited: totals.cited, tree_size: client.checkpoint?.size },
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
