import { homedir } from "node:os";
import { resolve } from "node:path";
import { unescape } from "node:querystring";
import type { JsonObject } from "../receipt/json.js";
import { hostOf } from "./domains.js";
import { expandHome, Resolver } from "./paths.js";
import type { Operand } from "./programs.js";
import { ShellCommand } from "./shell.js";
import { FILE_TOOLS, mainField, namesOf, plainName } from "./tools.js";

const PATH_FIELD =
  /(^|[^a-z])((file|dir|path)_?name|(file)?path|file|dir|directory|folder|source|src|destination|dest|target|uri|cwd)s?$/;
const PATH_VALUE = /^(\/|~|\.\.?\/|file:)/i;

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
  const field = mainField(tool);
  const fileTool = FILE_TOOLS.get(tool);
  const guesses = tool === "Bash" || fileTool ? [] : evidentPaths(args);
  if (field === undefined && guesses.length === 0) return inspected;

  const home = call.home ?? homedir();
  const resolver = new Resolver();
  inspected.cwds = resolver.place(cwd).forms;
  const add = (path: string | undefined, from: string, use: Omit<FileUse, "forms">) => {
    const { forms, resolved } =
      path === undefined ? { forms: [], resolved: true } : resolver.place(path, from);
    if (!resolved && (use.use === "Read" || use.use === "Edit"))
      inspected.doubt ??= "a path cannot be resolved";
    inspected.files.push({ ...use, forms });
  };
  for (const path of guesses) add(expandHome(path, home), cwd, guessedUse(tool));
  if (field === undefined) return inspected;

  const main = args[field] ?? (fileTool?.searches && ".");
  if (typeof main !== "string") inspected.doubt = `the call's ${field} is missing or is not text`;
  else if (fileTool) {
    const path = expandHome(main, home);
    const use = { use: fileTool.access, isDeep: tool === "Grep", needsRule: true };
    add(path, cwd, use);
    if (tool === "Glob" && typeof args.pattern === "string") {
      // A pattern may lead out of the folder to search.
      const fixed = expandHome(args.pattern, home).split(/[*?[{]/, 1)[0] ?? "";
      add(fixed.slice(0, fixed.lastIndexOf("/") + 1), resolve(cwd, path), use);
      if (/\.\.|[{,][/~]/.test(args.pattern.slice(fixed.length)))
        inspected.doubt ??= "a path cannot be resolved";
    }
  } else if (tool === "Bash") {
    inspected.shell = new ShellCommand(main, cwd, home);
    inspected.doubt = inspected.shell.doubt;
    for (const { path, cwd: from, ...use } of inspected.shell.files) add(path, from, use);
  } else {
    inspected.host = hostOf(main);
    if (inspected.host === undefined) inspected.doubt = "the url is not a web address";
  }
  return inspected;
}

function evidentPaths(args: JsonObject): string[] {
  const paths = [];
  for (const [name, value] of Object.entries(args)) {
    for (const each of Array.isArray(value) ? value : [value]) {
      if (typeof each !== "string" || !(PATH_VALUE.test(each) || isPathField(name))) continue;
      paths.push(/^file:/i.test(each) && URL.canParse(each) ? unescape(new URL(each).pathname) : each);
    }
  }
  return paths;
}

function isPathField(name: string): boolean {
  return PATH_FIELD.test(name.replace(/(?<=[a-z])(?=[A-Z])/g, "_").toLowerCase());
}

/** What a tool that we do not know does with a path, going by its name. */
function guessedUse(tool: string): Omit<FileUse, "forms"> {
  if (/(^|__)(read|get|list|view|search|stat)/i.test(tool)) return { use: "Name" };
  return { use: "Other", isDeep: /move|rename|delete/i.test(tool) };
}
