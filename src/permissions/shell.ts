// Walks a parsed shell command, and lists what it would run and which files it names.

import { basename, resolve } from "node:path";
import { type AndOr, type Command, forEachChild, parse, type Redirection, type SyntaxNode } from "unbash";
import { expandHome } from "./paths.js";
import { foundOperands, namesIn, type Operand, operandsOf, plainOperands } from "./programs.js";
import {
  Budget,
  expand,
  flatten,
  globbed,
  hasMarks,
  isGlob,
  type Known,
  PIPE,
  starred,
  TooComplex,
  UNKNOWN,
  unknownAt,
} from "./words.js";
import { gitSubcommand, innerOf, needsExactRule } from "./wrappers.js";

const MAX_LENGTH = 10_000;
const MAX_NESTING = 16;
const MAX_FOLDERS = 32;
/** Variables that cannot change which code a program runs. */
const SAFE_VARIABLE =
  /^(NODE_ENV|CI|LANG|LANGUAGE|LC_[A-Z]+|TZ|TERM|COLORTERM|NO_COLOR|FORCE_COLOR|RUST_(LOG|BACKTRACE)|GO(OS|ARCH)|CGO_ENABLED|PYTHON(UNBUFFERED|DONTWRITEBYTECODE))$/;
/** Names that the environment may hold already, so that setting one reaches later programs. */
const EXPORTED_VARIABLE = /^[A-Z_][A-Z\d_]+$|^(cd)?path$|_proxy$|^npm_/;
const SETTERS = /^(export|declare|typeset|local|readonly|read|unset|printf|mapfile|env)$/;
const STREAMS = new Set(["/dev/null", "/dev/stdout", "/dev/stderr", "/dev/tty", PIPE]);

/** A simple command that needs an allow rule. */
export interface Piece {
  /** As written, then without each harmless variable or wrapper in turn. */
  texts: string[];
  needsExactRule: boolean;
}

export interface ShellFile extends Omit<Operand, "word"> {
  /** What is known of the path, if anything. */
  path: string | undefined;
  cwd: string;
  /** A redirect's target, which needs an allow rule of its own. */
  needsRule: boolean;
}

/** The facts about one command. All of them are gathered by the constructor. */
export class ShellCommand {
  readonly pieces: Piece[] = [];
  /** Every way to spell each command that would run, as words, for deny and ask rules. */
  readonly spellings: string[][] = [];
  /** The command's text, then that of each script that it hands to a shell. */
  readonly scripts: string[] = [];
  readonly files: ShellFile[] = [];
  /** Why the facts may be incomplete. */
  doubt: string | undefined;

  readonly #home: string;
  readonly #budget = new Budget();
  /** Every folder that the shell may be in by now. */
  #folders: string[];
  /** Where the command just seen leaves the shell, if it is a `cd` and succeeds. */
  #entered: string[] | undefined;
  /** Above zero inside a wrapper or a nested shell, where allow rules do not look. */
  #nesting = 0;
  #hasFunction = false;

  constructor(text: string, cwd: string, home: string) {
    this.#home = home;
    this.#folders = [cwd];
    if (text.length > MAX_LENGTH) this.doubt = "the command is over 10,000 characters long";
    try {
      // A deny rule still holds for what can be read of a long command.
      this.#script(text.slice(0, MAX_LENGTH));
    } catch (error) {
      if (!(error instanceof TooComplex || error instanceof RangeError)) throw error;
      this.doubt ??= "the command is too involved to follow";
    }
  }

  get #known(): Known {
    const [only = UNKNOWN, ...others] = this.#folders;
    return { home: this.#home, pwd: others.length === 0 ? only : UNKNOWN, budget: this.#budget };
  }

  #script(text: string): void {
    if (hasMarks(text) || text.includes("\0")) this.doubt ??= "the script to run is not known in advance";
    this.#budget.spend(text.length);
    this.scripts.push(text.trim());
    this.#visit(parse(text));
  }

  readonly #visit = (node: SyntaxNode): void => {
    this.doubt ??= doubtAbout(node);
    if (node.type === "AndOr") {
      this.#list(node);
      return;
    }
    // The parser reads a substitution anew at each depth.
    if ("script" in node) this.#budget.spend(node.text.length);
    const before = this.#folders;
    if (node.type === "Redirected") for (const redirect of node.redirects) this.#redirect(redirect);
    if (node.type === "For" || node.type === "Select") {
      this.#assign(node.name.value, `${node.name.value}=`);
      for (const word of node.wordlist ?? []) this.#names(expand(word, this.#known));
    }
    if (node.type === "Function") this.#hasFunction = true;
    if (node.type === "Assignment") this.#names(expand(node, this.#known));
    if (node.type === "TestUnary") this.#names(expand(node.operand, this.#known));
    forEachChild(node, this.#visit);
    this.#entered = undefined;
    if (node.type === "Command") this.#command(node);
    else if (node.type === "Subshell" || (node.type === "CommandExpansion" && !node.text.startsWith("${")))
      this.#folders = before;
    else if (/^(For|ArithmeticFor|Select|While)$/.test(node.type) && this.#folders.length > before.length)
      this.doubt ??= "a loop changes folder";
  };

  /** After `cd x &&` the shell is in x. Anywhere else, the `cd` may have failed. */
  #list({ commands, operators }: AndOr): void {
    let possible = this.#folders;
    commands.forEach((command, i) => {
      this.#visit(command);
      possible = union(possible, this.#folders);
      if (operators[i] !== "&&") this.#folders = possible;
      else if (this.#entered && operators[i - 1] !== "||") this.#folders = this.#entered;
    });
  }

  #command(command: Command): void {
    for (const redirect of command.redirects) this.#redirect(redirect);
    const variables = command.prefix.filter((each) => each.type === "Assignment");
    if (!command.name) {
      for (const { name, text } of variables) this.#assign(name, text);
      return;
    }

    const written = [command.name, ...command.args];
    const expanded = written.map((word) => expand(word, this.#known));
    const raw = written.map((word) => word.text);
    const full = [...variables.map((each) => each.text), ...raw];
    this.spellings.push(full, raw);
    const scripts = this.scripts.length;
    const wrapped = this.#run(expanded.flat(), this.#inputOf(command), this.#nesting === 0);
    if (this.scripts.length > scripts)
      for (const { name } of variables) this.doubt ??= doubtAboutSetting(name);
    if (this.#nesting > 0) return;

    const texts = [full.join(" ")];
    if (variables.every(({ name }) => SAFE_VARIABLE.test(name))) {
      // Words are counted after expansion, so braces in a wrapper's own words would shift the count.
      const starts = [0, ...wrapped.starts].filter((at) =>
        expanded.slice(0, at).every((w) => w.length === 1),
      );
      texts.push(...starts.map((at) => raw.slice(at).join(" ")));
    }
    this.pieces.push({ texts: [...new Set(texts)], needsExactRule: wrapped.needsExactRule });
  }

  #assign(name: string, text: string): void {
    this.doubt ??= doubtAboutSetting(name);
    if (this.#nesting === 0 && EXPORTED_VARIABLE.test(name) && !SAFE_VARIABLE.test(name))
      this.pieces.push({ texts: [text], needsExactRule: false });
  }

  /** Records a command and all that it runs. `starts` are where the commands begin that allow rules may see. */
  #run(words: string[], input: string, isInView: boolean): { starts: number[]; needsExactRule: boolean } {
    const [name = "", ...args] = words;
    // Some file systems find a program whatever its case.
    const program = basename(name).toLowerCase();
    const found = { starts: [] as number[], needsExactRule: needsExactRule(program, args) };
    if (words.length === 0) return found;
    if (hasMarks(name)) this.doubt ??= "the program to run is not known in advance";
    if (/^(shopt|alias|hash)$/.test(program)) this.doubt ??= `${program} changes what later words mean`;
    if (SETTERS.test(program)) for (const arg of args) this.doubt ??= doubtAboutSetting(arg);
    this.spellings.push(words, [basename(name), ...args], [program, ...args]);
    if (program === "git") this.spellings.push([program, ...gitSubcommand(args)]);
    if (program.startsWith("git-")) this.spellings.push(["git", program.slice("git-".length), ...args]);
    for (const cwd of args.some(isGlob) ? this.#folders : []) {
      this.#budget.spend(args.length);
      const matches = args.map((arg) => globbed(arg, cwd, this.#budget).join(" ") || arg);
      this.spellings.push([program, ...matches]);
    }
    if (name.includes("/")) this.#names([name]);

    const inner = innerOf(program, args);
    const operands = [
      ...operandsOf(program, inner?.own ?? args),
      ...(program === "find" ? foundOperands(args) : []),
    ];
    for (const operand of operands)
      this.#file(operand, isInView && program === "tee" && operand.use === "Edit");
    if (/^(cd|pushd|popd)$/.test(name)) this.#changeFolder(name, args);
    if (!inner) return found;

    if (inner.folder !== undefined) this.#changeFolder("cd", [inner.folder]);
    if (++this.#nesting > MAX_NESTING) throw new TooComplex();

    const isTransparent = inner.isTransparent === true && name === program;

    for (const command of inner.commands ?? []) {
      const { starts, needsExactRule } = this.#run(command, input, isInView && isTransparent);
      found.needsExactRule ||= needsExactRule;
      if (isTransparent) found.starts = [0, ...starts].map((at) => at + 1 + inner.own.length);
    }
    const script = inner.readsScript ? input : inner.script;
    if (script !== undefined) this.#script(script);

    this.#nesting--;
    this.#entered = undefined;
    return found;
  }

  #inputOf({ redirects }: Command): string {
    const input = redirects.findLast(({ operator }) => operator.startsWith("<"));
    if (!input || input.descriptor || input.type === "Redirect") return UNKNOWN;
    if (input.type === "HereString")
      return input.target ? expand(input.target, this.#known).join(" ") : UNKNOWN;
    const { parts, text } = input.body;
    if (parts) return flatten(parts, this.#known, true);
    return input.delimiter?.quoted ? text : text.replace(/\\([$`\\])/g, "$1");
  }

  #changeFolder(program: string, args: string[]): void {
    if (this.#hasFunction) this.doubt ??= "a function may run in another folder than it is defined in";
    const isStacked = program !== "cd" && !/^[^-+]/.test(args[0] ?? "");
    const [target = this.#home] = isStacked || args.includes("-") ? [UNKNOWN] : plainOperands(args);
    // The shell tidies `link/..` away unless it is told not to, so both readings are kept.
    const from = (folder: string) => {
      if (hasMarks(target) || (folder === UNKNOWN && !target.startsWith("/"))) return [UNKNOWN];
      const tidy = resolve(folder, target);
      return target.includes("..") ? [tidy, target.startsWith("/") ? target : `${folder}/${target}`] : [tidy];
    };

    this.#entered = union([], this.#folders.flatMap(from));
    this.#folders = union(this.#folders, this.#entered);
    if (this.#folders.length > MAX_FOLDERS) throw new TooComplex();
  }

  #redirect(redirect: Redirection): void {
    if (redirect.type !== "Redirect" || !redirect.target) return;
    const { operator, target } = redirect;
    if (operator.endsWith("&") && /^(\d+-?|-)$/.test(target.value)) return;
    for (const word of expand(target, this.#known)) {
      if (operator.startsWith("<")) this.#file({ word, use: "Read" }, this.#nesting === 0);
      if (operator.includes(">")) this.#file({ word, use: "Edit" }, this.#nesting === 0);
    }
  }

  #names(words: string[]): void {
    for (const word of words.flatMap(namesIn)) this.#file({ word, use: "Name" });
  }

  #file({ word, ...operand }: Operand, needsRule = false): void {
    if (word === "" || STREAMS.has(word) || (word === "/dev/stdin" && operand.use !== "Edit")) return;
    const isGuess = operand.use === "Name" || operand.use === "Other";
    const spelled = isGuess ? expandHome(word, this.#home) : word;
    // Of `folder/$name`, the folder is known.
    const gap = unknownAt(spelled);
    const known = gap < 0 ? spelled : spelled.slice(0, spelled.lastIndexOf("/", gap) + 1);

    for (const cwd of word.startsWith("/") ? ["/"] : this.#folders) {
      const isLost = known === "" || (cwd === UNKNOWN && !known.startsWith("/"));
      if (!isGuess && (gap >= 0 || isLost)) this.doubt ??= "a file to read or change is not known in advance";
      const isDeep = operand.isDeep === true && gap < 0;
      for (const path of isLost ? [undefined] : [starred(known), ...globbed(known, cwd, this.#budget)]) {
        this.#budget.spend(8 + (path?.length ?? 0) / 8);
        this.files.push({ ...operand, isDeep, path, cwd, needsRule });
      }
    }
  }
}

function doubtAbout(node: SyntaxNode): string | undefined {
  if (node.type === "Script" ? node.errors?.length : "script" in node && !node.script)
    return "the command cannot be parsed";
  // Bash runs a substitution in an array's subscript, and in ${x@P}, even if it was quoted.
  if (node.type === "Transform" && node.operand.value === "P") return "quoted text may be run as a command";
  if (node.type === "SingleQuoted" && /^\w+\[[^[\]]*(\$\(|`)/.test(node.value))
    return "quoted text may be run as a command";
  // The text of `$(cat <<'EOF')` is taken as known.
  if (node.type === "Function" && node.name.value === "cat") return "the command redefines cat";
  return undefined;
}

function doubtAboutSetting(word: string): string | undefined {
  const name = /^(HOME|PWD|CDPATH|GLOBIGNORE)(?=$|[+=[])/.exec(word)?.[0];
  return name && `setting ${name} changes what later words mean`;
}

function union(some: string[], others: string[]): string[] {
  return [...new Set([...some, ...others])];
}
