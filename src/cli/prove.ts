import { writeFile } from "node:fs/promises";
import { CounterfoilError, present, quote } from "../errors.js";
import { shellWord } from "../rules/mend.js";
import { connect, type ConnectOptions } from "./connect.js";
import { print, report } from "./output.js";

export async function prove(which: string, options: ConnectOptions & { out?: string }): Promise<void> {
  const reference = readReference(which);
  const { client, folder } = await connect(options, { asReader: true });
  const { text, receipts, checkpoint } = await client.prove(reference);
  const { out } = options;
  if (out === undefined || out === "-") {
    print(...text.trimEnd().split("\n"));
    return;
  }
  await writeFile(out, text);
  const { index, receiptHash } = present(receipts[0]);
  report(options, { out, index, receipt_hash: receiptHash, tree_size: checkpoint.size }, [
    `Wrote the evidence for entry ${index} to ${out}. Anyone can check it offline:`,
    `  counterfoil verify ${shellWord(out)} --trust ${shellWord(present(options.trust ?? folder?.trust))}`,
  ]);
}

function readReference(which: string): number | string {
  const [, digits] = /^(?:sha256:)?([0-9a-f]{64})$/i.exec(which) ?? [];
  if (digits !== undefined) return `sha256:${digits.toLowerCase()}`;
  if (/^\d+$/.test(which) && Number.isSafeInteger(Number(which))) return Number(which);
  throw new CounterfoilError(
    "usage",
    `${quote(which)} is neither an index nor a receipt hash (sha256: and 64 hex digits)`,
  );
}
