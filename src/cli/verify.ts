import { readFile } from "node:fs/promises";
import { DisclosedValues } from "../audit/disclosed.js";
import { FileVerifier } from "../audit/file.js";
import { CounterfoilError, type Failure, within } from "../errors.js";
import { readText } from "../keyfile/files.js";
import { pathsIn } from "../ledger/paths.js";
import { digestOf, parseJsonText } from "../receipt/json.js";
import { chunksOf, type CommonOptions, nameOf, readKeys, readTrust } from "./inputs.js";
import { EXIT, exitCodeOf, linesOf, printJson } from "./output.js";
import { accountOf, Contents } from "./verify-account.js";

interface VerifyOptions extends CommonOptions {
  trust?: string;
  key?: string[];
  args?: string;
  result?: string;
  entry?: string;
  maxAge?: number;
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
  const verifier = new FileVerifier({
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
    const [contents, disclosed] = [new Contents(options), new DisclosedValues(digests)];
    const verdict = await verifier.verify(nameOf(file), chunksOf(file), (seen) => {
      contents.add(seen);
      disclosed.see(seen);
    });
    read.push({ file, contents, disclosed, verdict });
  }

  const isDisclosed = read.some(({ disclosed }) => !disclosed.failure());
  const results = [];
  const codes = new Set<Failure["code"]>();
  let hasFindings = false;
  for (const { file, contents, disclosed, verdict: own } of read) {
    const failure = isDisclosed || "problems" in own || "conflict" in own ? undefined : disclosed.failure();
    const verdict = failure ? { problems: [failure] } : own;
    const verified = !("problems" in verdict || "conflict" in verdict);
    if ("conflict" in verdict) codes.add("inconsistent_log");
    if ("problems" in verdict) for (const { code } of verdict.problems) codes.add(code);
    if ("bundle" in verdict) hasFindings ||= verdict.bundle.findings.length > 0;
    const { data, lines } = accountOf(verdict, nameOf(file), contents, disclosed.established());
    if (options.json) results.push({ file, verified, ...data });
    else ("problems" in verdict ? process.stderr : process.stdout).write(linesOf(lines));
  }
  if (options.json) printJson({ verified: codes.size === 0, files: results });
  process.exitCode = exitCodeOf(codes) || (hasFindings ? EXIT.findings : EXIT.done);
}

async function digestIn(option: string, file: string | undefined): Promise<string | undefined> {
  if (file === undefined) return undefined;
  const text = await readText(file, `the JSON file of ${option}`);
  return within(file, () => digestOf(parseJsonText(text)), "usage");
}
