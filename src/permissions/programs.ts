// What common programs do to the files that they are given.

import { basename } from "node:path";
import { UNKNOWN, UNKNOWN_WORDS } from "./words.js";
import { gitSubcommand, innerOf, readOptions } from "./wrappers.js";

export interface Operand {
  word: string;
  /** "Name": the file is not changed, nor known to be read. "Other": the program may do anything to it. */
  use: "Read" | "Edit" | "Name" | "Other";
  /** The use extends to all that a folder holds. */
  isDeep?: boolean;
  /** It only looks through the folder, which a rule for something in it does not forbid. */
  isSearch?: boolean;
}

const set = (names: string) => new Set(names.split(" "));
export const LOOKERS = set(
  "ls stat file du echo printf test [ cd pushd realpath readlink basename dirname which exit",
);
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
const CONTEXT = "context after-context before-context max-count";
const GREP = `ABCDdefm ${CONTEXT} regexp file include exclude exclude-dir exclude-from directories devices label binary? binary-files`;
const AWK = "EeFfilv file field-separator assign include source exec load";
const COPY = "St suffix target-directory";
/** The options that take a value, as `readOptions` wants them. */
const VALUED = new Map(
  Object.entries({
    grep: GREP,
    egrep: GREP,
    fgrep: GREP,
    rg: `ABCEMTdefgjmrt ${CONTEXT} regexp file glob iglob type type-not type-add type-clear color colors threads encoding engine replace sort sortr max-columns max-depth maxdepth max-filesize ignore? ignore-file pre pre-glob context-separator path-separator field-context-separator field-match-separator dfa-size-limit regex-size-limit hostname-bin hyperlink-format`,
    ag: "ABCGWgmp max-count depth ignore ignore-dir file-search-regex path-to-ignore pager width workers",
    ack: `ABCTmt ${CONTEXT} type ignore-dir ignore-file match output pager`,
    sed: "efli? expression file line-length in-place?",
    awk: AWK,
    gawk: AWK,
    jq: "Lf arg argjson rawfile slurp? slurpfile from-file indent",
    head: "cn bytes lines",
    tail: "cns bytes lines pid sleep-interval",
    cut: "bcdf bytes characters delimiter fields",
    paste: "d delimiters",
    base64: "ow output wrap",
    sort: "STkot output key field-separator buffer-size temporary-directory parallel",
    diff: "CIUx exclude ignore-matching-lines label",
    tar: " exclude",
    zip: "x exclude",
    cp: COPY,
    mv: COPY,
    ln: COPY,
    install: `gmo${COPY} group mode owner`,
    rsync: "ef exclude include filter rsh",
    mkdir: "m mode",
    touch: "dt date",
    truncate: "s size",
  }),
);

/** Every argument as a name, since any may be a path, and then the files known to be read or changed. */
export function operandsOf(program: string, args: string[]): Operand[] {
  const known = knownOperands(program, args);
  // Wherever such a word stands, it may split into the names of further files.
  if (known && args.some((arg) => arg.includes(UNKNOWN_WORDS))) known.push({ word: UNKNOWN, use: "Read" });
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
  return readOptions(args, "", true).rest;
}

function knownOperands(program: string, args: string[]): Operand[] | undefined {
  // These options of jq take a name before their value.
  const isName = (i: number) =>
    program === "jq" && /^--(arg|argjson|rawfile|slurpfile)$/.test(args[i - 1] ?? "");
  const { options, rest: operands } = readOptions(
    args.filter((_, i) => !isName(i)),
    VALUED.get(program),
    true,
  );
  const has = (option: RegExp) => options.some(([name]) => option.test(name));
  const valuesOf = (option: RegExp) =>
    options.flatMap(([name, value]) => (option.test(name) ? (value ?? []) : []));
  const as = (use: Operand["use"], words: string[], isDeep = false, isSearch = false) =>
    words.map((word) => ({ word, use, isDeep, isSearch }));
  const isRecursive = has(/^[rR]$|^(dereference-)?rec/) || valuesOf(/^d(irectories)?$/).includes("recurse");

  if (FILTERS.has(program) || READERS.has(program)) {
    const isFilter = FILTERS.has(program);
    const isGiven =
      valuesOf(/^([ef]|regexp|expression|(from-)?file|source|exec|match)$/).length > 0 || has(/^files$/);
    const files = operands.slice(isFilter && !isGiven ? 1 : 0).filter((operand) => operand !== "-");
    const isDeep = /^(rg|ag|ack)$/.test(program) || (isRecursive && /grep$|^diff$/.test(program));
    const isInPlace =
      program === "sed" ? has(/^(i|in-place)$/i) : valuesOf(/^(i|include)$/).includes("inplace");
    const named = valuesOf(isFilter ? /^([fg]|i?glob|include|exec)$|(file|-from)$/ : /(file|-from)$/);
    return [
      ...as(isInPlace ? "Edit" : "Read", isDeep && files.length === 0 ? ["."] : files, isDeep, isDeep),
      ...as(
        "Read",
        named.filter((word) => !word.startsWith("!")),
      ),
      ...as("Edit", isFilter ? [] : valuesOf(/^o(utput)?$/)),
    ];
  }
  if (ARCHIVERS.has(program)) return as("Read", operands, true);
  if (REMOVERS.has(program)) return as("Edit", operands, true);
  if (WRITERS.has(program)) return as("Edit", operands, isRecursive);
  if (program === "dd") {
    const given = (key: string) =>
      args.filter((arg) => arg.startsWith(key)).map((arg) => arg.slice(key.length));
    return [...as("Read", given("if=")), ...as("Edit", given("of="))];
  }
  if (COPIERS.has(program)) {
    const target = valuesOf(/^t(arget-directory)?$/).at(-1) ?? operands.at(-1) ?? ".";
    const sources = operands.filter((operand) => operand !== target);
    const isDeep = isRecursive || program === "mv" || program === "rsync" || has(/^a(rchive)?$/);
    const isOnto = has(/^T$|^no-t/);
    const merges = (source: string) => isOnto || (program === "rsync" && source.endsWith("/"));
    const copies = sources.map((source) => (merges(source) ? target : `${target}/${basename(source)}`));
    const sourceUse = program === "mv" ? "Edit" : program === "ln" ? "Name" : "Read";
    return [...as(sourceUse, sources, isDeep), ...as("Edit", [target]), ...as("Edit", copies, isDeep)];
  }
  return undefined;
}

/** The folders that `find` walks, if it acts on what it finds there. */
export function foundOperands(args: string[]): Operand[] {
  const { own = [], commands = [] } = innerOf("find", args) ?? {};
  const edits = ([name = "", ...rest]: string[]) =>
    knownOperands(basename(name), rest)?.some(({ use }) => use === "Edit");
  const use = args.includes("-delete") || commands.some(edits) ? "Edit" : "Name";
  if (use === "Name" && commands.length === 0) return [];
  const paths = args.filter((arg) => !/^-([HLP]|O\d)$/.test(arg));
  const end = paths.findIndex((arg) => /^[-(!]/.test(arg));
  const folders = end > 0 ? paths.slice(0, end) : ["."];
  const isPicky = own.some(
    (arg, i) =>
      /^-(?![HLP]$|O\d|delete|depth|mindepth|print|exec|ok)/.test(arg) &&
      `${arg} ${own[i + 1]}` !== "-type f",
  );
  // Which files pass its tests is known only when it runs.
  return folders.flatMap((word): Operand[] =>
    isPicky
      ? [
          { word, use: "Name", isDeep: true },
          { word: `${word}/${UNKNOWN}`, use },
        ]
      : [{ word, use, isDeep: true }],
  );
}
