import { homedir } from "node:os";
import { resolve } from "node:path";
import { unescape } from "node:querystring";
import type { JsonObject } from "../receipt/json.js";
import { hostOf } from "./domains.js";
import { expandHome, Resolver } from "./paths.js";
import type { Operand } from "./programs.js";
import { ShellCommand } from "./shell.js";
import { FILE_TOOLS, mainField, namesOf, plainName, usesDirectory } from "./tools.js";
import { isNormalisable } from "./unicode.js";

/** Each costs system calls, on the one thread that decides every call. */
const MAX_PATHS = 10_000;
const PATH_FIELD =
  /(^|[^a-z])((file|dir|path)_?name|(file)?path|file|dir|directory|folder|source|src|destination|dest|target|uri|cwd)s?$/;
/** These hold other things than paths just as often. */
const VAGUE_FIELD = /(source|src|destination|dest|target|uri)s?$/;
const PATH_VALUE = /^(\/|~|\.\.?\/|file:)/i;
const MARKS = "it holds a run of over 1,024 combining marks";

export interface FileUse extends Omit<Operand, "word"> {
  /** The path as written and wherever its links lead; as much of it as is known. */
  forms: string[];
  /** It takes an allow rule for the path, or for the whole tool. */
  needsRule?: boolean;
}

/** A call, parsed and resolved. It describes the file system as it was, so it serves one decision. */
export interface Inspected {
  readonly tool: string;
  /** The names under which rules reach the tool. */
  readonly names: string[];
  readonly args: JsonObject;
  /** The forms of the call's folder. */
  cwds: string[];
  files: FileUse[];
  /** Whether a form of its folder or of a file is in a ledger's or a gateway's folder, listed or not. */
  isInStore?: (form: string) => boolean;
  host?: string | undefined;
  shell?: ShellCommand;
  /** Why the call cannot be judged in full. */
  doubt?: string | undefined;
}

/** `cwd` is absolute. A call that names no file and runs no command costs no system call. */
export function inspect(call: { tool: string; args: JsonObject; cwd: string; home?: string }): Inspected {
  const { args, cwd } = call;
  const tool = plainName(call.tool);
  const inspected: Inspected = { tool, names: namesOf(tool), args, cwds: [resolve(cwd)], files: [] };
  if (!Object.values(args).every((value) => typeof value !== "string" || isNormalisable(value)))
    inspected.doubt = MARKS;
  if (tool === "PowerShell") inspected.doubt = "PowerShell commands are not inspected";
  const field = mainField(tool);
  const fileTool = FILE_TOOLS.get(tool);
  const guesses = tool === "Bash" || fileTool ? [] : evidentPaths(tool, args);
  if (field === undefined && guesses.length === 0 && !usesDirectory(tool)) return inspected;

  const home = call.home ?? homedir();
  const resolver = new Resolver();
  inspected.cwds = resolver.place(cwd).forms;
  inspected.isInStore = (form) => resolver.isInStore(form);
  const add = (path: string | undefined, from: string, use: Omit<FileUse, "forms">) => {
    const { forms, resolved } =
      path === undefined ? { forms: [], resolved: true } : resolver.place(path, from);
    if (!resolved && (use.use === "Read" || use.use === "Edit"))
      inspected.doubt ??= "a path cannot be resolved";
    inspected.files.push({ ...use, forms });
  };
  for (const { paths, isVague, use } of guesses) {
    if (paths.size > MAX_PATHS) inspected.doubt ??= "it names over 10,000 paths";
    for (const path of paths.size > MAX_PATHS ? [] : paths) {
      const isWord = isVague && !/^[~.]|\//.test(path);
      if (!isWord || resolver.exists(resolve(cwd, path))) add(expandHome(path, home), cwd, use);
    }
  }
  if (field === undefined) return inspected;

  const main = args[field] ?? (fileTool?.searches && ".");
  if (typeof main !== "string") inspected.doubt = `the call's ${field} is missing or is not text`;
  else if (fileTool) {
    const path = expandHome(main, home);
    const use = { use: fileTool.access, isDeep: tool === "Grep", isSearch: true, needsRule: true };
    add(path, cwd, use);
    if (tool === "Grep" && typeof args.glob === "string" && !args.glob.startsWith("!"))
      add(`${path}/${args.glob.replace(/\*\*?$/, "")}`, cwd, { use: "Read" });
    if (tool === "Glob" && typeof args.pattern === "string") {
      // A pattern may lead out of the folder to search.
      const fixed = expandHome(args.pattern, home).split(/[*?[{]/, 1)[0] ?? "";
      add(fixed.slice(0, fixed.lastIndexOf("/") + 1), resolve(cwd, path), use);
      if (/\.\.|[{,][/~]/.test(args.pattern.slice(fixed.length)))
        inspected.doubt ??= "a path cannot be resolved";
    }
  } else if (tool === "Bash") {
    inspected.shell = new ShellCommand(main, cwd, home);
    inspected.doubt ??= inspected.shell.doubt;
    if (!inspected.shell.spellings.every((words) => words.every(isNormalisable))) inspected.doubt ??= MARKS;
    for (const { path, cwd: from, ...use } of inspected.shell.files) add(path, from, use);
  } else {
    inspected.host = hostOf(main);
    if (inspected.host === undefined) inspected.doubt ??= "the url is not a web address";
  }
  return inspected;
}

interface Guess {
  paths: Set<string>;
  /** A bare word among them is a path only if there is such a file. */
  isVague: boolean;
  use: Omit<FileUse, "forms">;
}

/** The paths given to a tool that we do not know, and what it does with them, going by its name. */
function evidentPaths(tool: string, args: JsonObject): Guess[] {
  const verbs = snakeCase(tool.split("__").at(-1) ?? "").split(/[^a-z]+/);
  const has = (words: RegExp) => verbs.some((verb) => words.test(verb));
  const isDeep = has(/^(move|remove|rename|delete)$/);
  const changes = isDeep || has(/^(write|edit|replace|create|update|append|patch|save)$/);
  const use = !changes && /^(read|get|list|view|search|stat)$/.test(verbs[0] ?? "") ? "Name" : "Other";
  const guess = (isVague: boolean, isDeep: boolean): Guess => ({
    paths: new Set(),
    isVague,
    use: { use, isDeep },
  });
  // A value such as "/" is too little to go on for all that a folder holds.
  const [named, vague, unnamed] = [guess(false, isDeep), guess(true, isDeep), guess(false, false)];

  for (const [key, value] of Object.entries(args)) {
    const name = snakeCase(key);
    const kind = !PATH_FIELD.test(name) ? unnamed : VAGUE_FIELD.test(name) ? vague : named;
    for (const each of Array.isArray(value) ? value : [value]) {
      if (typeof each !== "string" || each === "" || (kind === unnamed && !PATH_VALUE.test(each))) continue;
      // Only the path matters, and a host can take quadratic time to parse.
      const url = /^file:/i.test(each) && each.replace(/^file:\/\/[^/\\]*/i, "file://");
      kind.paths.add(url && URL.canParse(url) ? unescape(new URL(url).pathname) : each);
    }
  }
  return [named, vague, unnamed].filter(({ paths }) => paths.size > 0);
}

function snakeCase(name: string): string {
  return name.replace(/(?<=[a-z])(?=[A-Z])/g, "_").toLowerCase();
}
