// What common programs do to the files that they are given.

import { basename } from "node:path";
import { gitSubcommand, innerOf } from "./wrappers.js";

export interface Operand {
  word: string;
  /** "Name": the file is not changed, nor known to be read. "Other": the program may do anything to it. */
  use: "Read" | "Edit" | "Name" | "Other";
  /** The use extends to all that a folder holds. */
  isDeep?: boolean;
}

const set = (names: string) => new Set(names.split(" "));
const LOOKERS = set("ls stat file du echo printf test [ cd pushd realpath readlink basename dirname which");
const GIT_LOOKERS = set("add blame commit diff grep log ls-files show status");
/** Their first operand is a pattern or a program, unless an option gives it. */
const FILTERS = set("grep egrep fgrep rg ag ack sed awk gawk jq");
const READERS = set(
  "cat tac head tail less more nl od hexdump strings base64 cut paste wc sort diff cmp md5sum sha256sum source .",
);
const ARCHIVERS = set("tar zip 7z");
const COPIERS = set("cp mv ln install rsync scp");
const REMOVERS = set("rm rmdir unlink shred");
const WRITERS = set("tee touch mkdir truncate chmod chown chgrp");
const OVERWRITES = new Map([
  ["sed", /^-[a-zA-Z]*i|^--i/],
  ["awk", /^inplace$/],
  ["gawk", /^inplace$/],
  ["sort", /^-[a-z]*o|^--o/],
]);

/** Every argument as a name, since any may be a path, and then the files known to be read or changed. */
export function operandsOf(program: string, args: string[]): Operand[] {
  const known = knownOperands(program, args);
  const use = mayChangeOthers(program, args, known !== undefined) ? "Other" : "Name";
  const folder = program === "git" && args[0] === "-C" ? args[1] : undefined;
  const elsewhere = folder === undefined ? [] : plainOperands(args.slice(2)).map((arg) => `${folder}/${arg}`);
  return [
    ...[...args.flatMap(namesIn), ...elsewhere].map((word): Operand => ({ word, use })),
    ...(known ?? []),
  ];
}

/** Whether it may change a file that it is given, beyond those that it is known to. */
function mayChangeOthers(program: string, args: string[], isKnown: boolean): boolean {
  if (program === "git")
    return !GIT_LOOKERS.has(gitSubcommand(args)[0] ?? "") || args.some((arg) => arg.startsWith("--output"));
  // The last word of a copy may be an option's value, and not the target.
  if (COPIERS.has(program))
    return program === "ln" || (args.length > 3 && args.at(-2)?.startsWith("-") === true);
  return isKnown ? ARCHIVERS.has(program) : !LOOKERS.has(program);
}

/** The word, and the paths it may carry: `--out=path`, `-opath`, `@path`, `path:/mount`, `file://path`. */
export function namesIn(word: string): string[] {
  const attached = /^-[a-z]/i.test(word) ? [word.slice(2), word.replace(/^-[a-z]+/i, "")] : [];
  return [...new Set([word, ...attached, ...word.split(/[=:,@]/)])].filter(Boolean);
}

export function plainOperands(args: string[]): string[] {
  const end = args.includes("--") ? args.indexOf("--") : args.length;
  return args.filter((arg, i) => i > end || !arg.startsWith("-"));
}

function knownOperands(program: string, args: string[]): Operand[] | undefined {
  const has = (option: RegExp | undefined) => args.some((arg) => option?.test(arg));
  const as = (use: Operand["use"], words: string[], isDeep = false) =>
    words.map((word) => ({ word, use, isDeep }));
  const operands = plainOperands(args);
  const isRecursive = has(/^-[a-zA-Z]*[rR]|^--(dereference-)?rec|^(--directories=)?recurse$/);

  if (FILTERS.has(program) || READERS.has(program)) {
    const files = operands.slice(
      FILTERS.has(program) && !has(/^-[a-zA-Z]*[ef]|^--(regexp|expr|file)/) ? 1 : 0,
    );
    const isDeep = /^(rg|ag|ack)$/.test(program) || (isRecursive && /grep$|^diff$/.test(program));
    // The value of an option, as in `-A 3`, is not a place to search.
    const optionValues = args.filter((arg) =>
      /^-[a-z]*[ABCefgmtT]$|^--(i?glob|type|(in|ex)clude|exclude-dir|max-\w+|(\w+-)?context|regexp)$/.test(
        arg,
      ),
    );
    const searchesHere = isDeep && files.length <= optionValues.length;
    return as(has(OVERWRITES.get(program)) ? "Edit" : "Read", searchesHere ? [...files, "."] : files, isDeep);
  }
  if (ARCHIVERS.has(program)) return as("Read", operands, true);
  if (REMOVERS.has(program)) return as("Edit", operands, true);
  if (WRITERS.has(program)) return as("Edit", operands, isRecursive);
  if (program === "dd") {
    const valuesOf = (key: string) =>
      args.filter((arg) => arg.startsWith(key)).map((arg) => arg.slice(key.length));
    return [...as("Read", valuesOf("if=")), ...as("Edit", valuesOf("of="))];
  }
  if (COPIERS.has(program)) {
    const option = args.find((arg) => arg.startsWith("--target-directory="))?.replace(/^[^=]*=/, "");
    const flag =
      program === "rsync" ? -1 : args.findIndex((arg) => /^-[a-zA-Z]*t$|^--target-directory$/.test(arg));
    const target = option ?? (flag < 0 ? operands.at(-1) : args[flag + 1]) ?? ".";
    const sources = operands.filter((operand) => operand !== target);
    const isDeep = isRecursive || program === "mv" || program === "rsync" || has(/^-[a-zA-Z]*a|^--archive/);
    const merges = (source: string) => has(/^-[a-zA-Z]*T/) || (program === "rsync" && source.endsWith("/"));
    const copies = sources.map((source) => (merges(source) ? target : `${target}/${basename(source)}`));
    const sourceUse = program === "mv" ? "Edit" : program === "ln" ? "Name" : "Read";
    return [...as(sourceUse, sources, isDeep), ...as("Edit", [target]), ...as("Edit", copies, isDeep)];
  }
  return undefined;
}

/** The folders that `find` walks, if it acts on what it finds there. */
export function foundOperands(args: string[]): Operand[] {
  const commands = innerOf("find", args)?.commands ?? [];
  const edits = ([name = "", ...rest]: string[]) =>
    knownOperands(basename(name), rest)?.some(({ use }) => use === "Edit");
  const use = args.includes("-delete") || commands.some(edits) ? "Edit" : "Name";
  if (use === "Name" && commands.length === 0) return [];
  const paths = args.filter((arg) => !/^-([HLP]|O\d)$/.test(arg));
  const end = paths.findIndex((arg) => /^[-(!]/.test(arg));
  return (end > 0 ? paths.slice(0, end) : ["."]).map((word) => ({ word, use, isDeep: true }));
}
