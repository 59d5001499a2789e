import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { Contents, standingOf } from "../audit/account.js";
import { DisclosedValues } from "../audit/disclosed.js";
import { LooseDisclosures } from "../audit/disclosures.js";
import { FileVerifier, type Seen } from "../audit/file.js";
import { utf8 } from "../crypto/bytes.js";
import { CounterfoilError, within } from "../errors.js";
import { readText, replaceFile } from "../keyfile/files.js";
import { pathsIn } from "../ledger/paths.js";
import { digestOf, hashOf, parseJsonText } from "../receipt/json.js";
import { readPage } from "../server/pages.js";
import { chunksOf, type CommonOptions, nameOf, readKeys, readTrust } from "./inputs.js";
import { EXIT, linesOf, printJson, report } from "./output.js";
import { accountOf } from "./verify-account.js";

interface VerifyOptions extends CommonOptions {
  trust?: string;
  key?: string[];
  args?: string;
  result?: string;
  entry?: string;
  maxAge?: number;
  disclosures?: string[];
  page?: string;
}

export async function verify(files: string[], options: VerifyOptions): Promise<void> {
  if (options.page !== undefined) return writePage(options.page, files, options);
  if (files.length === 0)
    throw new CounterfoilError(
      "usage",
      "name a file to verify, or write the offline verifier with --page FILE",
    );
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
  const disclosures = new LooseDisclosures();
  for (const file of options.disclosures ?? []) await disclosures.read(nameOf(file), chunksOf(file));
  const verifier = new FileVerifier({
    disclosures,
    trust: trustFile === undefined ? undefined : await readTrust(trustFile),
    keys,
    maxAge: options.maxAge,
    entry: options.entry === undefined ? undefined : await readFile(options.entry),
  });
  const digests = {
    args: await digestIn("--args", options.args),
    result: await digestIn("--result", options.result),
  };

  const read = [];
  for (const file of files) {
    const [contents, disclosed] = [
      new Contents(options.json ? Infinity : undefined),
      new DisclosedValues(digests),
    ];
    const see = (seen: Seen) => {
      contents.add(seen);
      disclosed.see(seen);
    };
    const verdict = await verifier.verify(nameOf(file), chunksOf(file), see, (field) =>
      contents.reveal(field),
    );
    read.push({ file, contents, disclosed, verdict });
  }

  if (!read.some(({ verdict }) => "problems" in verdict)) disclosures.requireNoneLeft();
  const isDisclosed = read.some(({ disclosed }) => !disclosed.failure());
  const results = [];
  const standings = new Set<ReturnType<typeof standingOf>>();
  for (const { file, contents, disclosed, verdict: own } of read) {
    const failure = isDisclosed || "problems" in own || "conflict" in own ? undefined : disclosed.failure();
    const verdict = failure ? { problems: [failure] } : own;
    const verified = !("problems" in verdict || "conflict" in verdict);
    standings.add(standingOf(verdict));
    const { data, lines } = accountOf(verdict, nameOf(file), contents, disclosed.established());
    if (options.json) results.push({ file, verified, ...data });
    else ("problems" in verdict ? process.stderr : process.stdout).write(linesOf(lines));
  }
  const worst = (["false", "unchecked", "findings"] as const).find((each) => standings.has(each));
  if (options.json) printJson({ verified: worst === undefined || worst === "findings", files: results });
  process.exitCode = EXIT[worst ?? "done"];
}

async function writePage(file: string, evidence: string[], options: VerifyOptions): Promise<void> {
  if (evidence.length > 0)
    throw new CounterfoilError("usage", "--page only writes the page; open that, and give it the files");
  const page = await readPage("verifier");
  // A slip of the hand must not replace the evidence.
  if (existsSync(file) && !/\.html?$/i.test(file))
    throw new CounterfoilError("usage", `${file} exists; name the page to write, such as verifier.html`);
  await replaceFile(file, [page]);
  const hash = hashOf(utf8(page));
  report(options, { page: file, hash }, [
    `Wrote the offline verifier to ${file}. Open it in a browser; it needs no network.`,
    `Its hash is ${hash}`,
  ]);
}

async function digestIn(option: string, file: string | undefined): Promise<string | undefined> {
  if (file === undefined) return undefined;
  const text = await readText(file, `the JSON file of ${option}`);
  return within(file, () => digestOf(parseJsonText(text)), "usage");
}
