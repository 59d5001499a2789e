import { resolve } from "node:path";
import { withDisclosures } from "../audit/disclosures.js";
import { count, CounterfoilError, quote } from "../errors.js";
import { Discloser } from "../gateway/discloser.js";
import { erase as eraseCalls, eraserBeside } from "../gateway/erasure.js";
import { readFolder } from "../gateway/folder.js";
import { withRecords } from "../gateway/records.js";
import { replaceFile } from "../keyfile/files.js";
import type { Disclosure } from "../receipt/disclosure.js";
import { shellWord } from "../rules/mend.js";
import { checkOutside } from "./gateway-records.js";
import type { FolderOptions } from "./gateway.js";
import { chunksOf, readInstant, type ZoneOption } from "./inputs.js";
import { EXIT, report, table, warn } from "./output.js";

interface DiscloseOptions extends FolderOptions {
  field: string[];
  out: string;
  add?: boolean;
}

export async function disclose(bundle: string, options: DiscloseOptions): Promise<void> {
  const { out, field: names, add } = options;
  const folder = await readFolder(options.dir);
  checkOutside(folder, out);
  if (resolve(out) === resolve(bundle) && !add)
    throw new CounterfoilError(
      "usage",
      "--out would replace the plain bundle, which other auditors' are made from",
    );
  const earlier = new Set<string>();
  function onEarlier({ name }: Disclosure): void {
    earlier.add(name);
    if (add) return;
    throw new CounterfoilError(
      "usage",
      `${bundle} already discloses ${quote(name)}, perhaps for another reader; start from a plain bundle, or keep that with --add`,
    );
  }

  const { disclosed, counts } = await withRecords(folder, async (rows) => {
    const discloser = new Discloser(rows, names);
    async function* pieces(): AsyncGenerator<string> {
      yield* withDisclosures(chunksOf(bundle), {
        disclosuresFor: (entry) => discloser.disclosuresFor(entry),
        onEarlier,
      });
      discloser.requireAllFound();
    }
    await replaceFile(out, pieces(), { mode: 0o600 });
    return discloser;
  });
  const fields = Object.fromEntries(disclosed);
  report(
    options,
    { out, fields, kept: [...earlier], receipts: counts.own, without_values: counts.forgotten },
    [
      `Wrote ${out}. Whoever has it can read these, and prove them to anyone:`,
      ...table(
        [
          ...Array.from(disclosed, ([name, total]) => [name, `of ${count(total, "receipt")}`]),
          ...[...earlier].filter((name) => !disclosed.has(name)).map((name) => [name, "as before"]),
        ],
        "  ",
      ),
      ...(counts.forgotten > 0
        ? [
            `The values of ${count(counts.forgotten, "receipt")} were erased, or are past the retention period.`,
          ]
        : []),
      `Check it with: counterfoil verify ${shellWord(out)} --trust ${shellWord(folder.paths.trust)}`,
    ],
  );
}

interface EraseOptions extends FolderOptions, ZoneOption {
  conversation?: string;
  value?: string;
  anywhere?: boolean;
  before?: string;
  /** In seconds. */
  olderThan?: number;
  dryRun?: boolean;
}

export async function erase(options: EraseOptions): Promise<void> {
  const { olderThan, dryRun = false } = options;
  const folder = await readFolder(options.dir);
  const before =
    olderThan === undefined
      ? await readInstant("--before", options.before, options)
      : Date.now() - olderThan * 1000;
  const { conversation, value, anywhere } = options;
  const slow = setTimeout(
    () => warn(`Still erasing. If a running gateway cannot finish, its log says why.`),
    15_000,
  ).unref();
  const erased = await eraseCalls(
    eraserBeside(folder),
    { conversation, value, anywhere, before },
    { dryRun },
  );
  clearTimeout(slow);

  const { calls, receipts, running, partial } = erased;
  const what = `the arguments, results and salts of ${count(calls, "call")}, in ${count(receipts, "receipt")}`;
  report(options, { erased: !dryRun && calls > 0, ...erased }, [
    calls === 0
      ? "No call that has ended and still has its values matches. Nothing was erased."
      : dryRun
        ? `This would erase ${what}.`
        : `Erased ${what}, and signed a receipt that says so. Exports, disclosures and backups still have them.`,
    ...(running > 0
      ? [
          `Left: ${count(running, "call")} still running. Run this again afterwards; a stopped gateway ends them when it starts.`,
        ]
      : []),
    ...(partial > 0
      ? [
          `Left: ${count(partial, "call")} with the value inside a longer word or address. --anywhere takes those too.`,
        ]
      : []),
  ]);
  if (running + partial > 0) process.exitCode = EXIT.findings;
}
