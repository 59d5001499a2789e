// Programs that run other programs.

import { hasMarks, isGlob, UNKNOWN, UNKNOWN_WORDS } from "./words.js";

interface Syntax {
  /** The options that take a value: letters, then long names. After `?`, the value must be attached. */
  valued?: string;
  /** Operands that come before the command. */
  operands?: number;
  /** The options whose value is a script. */
  script?: string[];
  /** The options whose value is the folder to run in. */
  chdir?: string[];
}

const WRAPPERS = new Map<string, Syntax>(
  Object.entries({
    builtin: {},
    busybox: {},
    caffeinate: { valued: "tw" },
    chroot: { valued: " userspec groups", operands: 1 },
    chrt: { valued: "TPD", operands: 1 },
    command: {},
    doas: { valued: "uCa" },
    env: {
      valued: "uCSaP unset chdir split-string argv0",
      script: ["S", "split-string"],
      chdir: ["C", "chdir"],
    },
    exec: { valued: "a" },
    flock: { valued: "wEc timeout wait conflict-exit-code command", operands: 1, script: ["c", "command"] },
    ionice: { valued: "cnpPu class classdata pid pgid uid" },
    ltrace: { valued: "aenopsu output" },
    nice: { valued: "n adjustment" },
    nocorrect: {},
    noglob: {},
    nohup: {},
    pkexec: { valued: " user" },
    runuser: { valued: "cgGsu command group shell user", script: ["c", "command"] },
    script: { valued: "c command", operands: 1, script: ["c", "command"] },
    setsid: {},
    stdbuf: { valued: "ioe input output error" },
    strace: { valued: "abeEIoOpPsSuX output trace" },
    su: { valued: "cgGs command group shell", operands: 1, script: ["c", "command"] },
    sudo: {
      valued:
        "CDghpRrtTUu close-from chdir group host prompt chroot role type command-timeout other-user user",
      chdir: ["D", "chdir"],
    },
    taskset: { operands: 1 },
    time: { valued: "fo format output" },
    timeout: { valued: "ks kill-after signal", operands: 1 },
    toybox: {},
    unbuffer: {},
    watch: { valued: "nq interval equexit" },
    xargs: { valued: "adEIJLnPse?i?l? arg-file delimiter max-args max-procs max-chars process-slot-var" },
  }),
);
const GIT = "Cc git-dir work-tree namespace config-env super-prefix attr-source";
const SHELL = /^(ba|z|da|k|mk|a|c|tc|fi)?sh$/;
const FIND_RUNS = /^-(exec|ok)(dir)?$/;

/** What a command runs in its turn. A command or a script with marks in it cannot be known. */
export interface Inner {
  /** The arguments that are the wrapper's own. */
  own: string[];
  commands?: string[][];
  script?: string;
  /** It runs whatever comes on its standard input. */
  readsScript?: boolean;
  folder?: string | undefined;
  /** Allow rules look through it, at the command alone. */
  isTransparent?: boolean;
}

export function innerOf(program: string, args: string[]): Inner | undefined {
  if (SHELL.test(program)) return shellInner(args);
  if (program === "eval") return { own: [], script: args.slice(args[0] === "--" ? 1 : 0).join(" ") };
  if (program === "trap") return { own: [], script: args.find((arg) => !arg.startsWith("-")) ?? "" };
  if (program === "source" || program === ".") return scriptFile(args, args[args[0] === "--" ? 1 : 0] ?? "");
  if (program === "find") return findInner(args);
  const syntax = WRAPPERS.get(program);
  return syntax && wrapperInner(program, syntax, args);
}

/** Only a rule with no wildcard allows these. */
export function needsExactRule(program: string, args: string[]): boolean {
  if (program !== "find") return ["watch", "setsid", "ionice", "flock"].includes(program);
  return args.some((arg) => FIND_RUNS.test(arg) || /^-(delete|fls|fprint[f0]?)$/.test(arg));
}

/** Git's arguments from its subcommand on. Unknown if an option could define that subcommand. */
export function gitSubcommand(args: string[]): string[] {
  const { rest } = readOptions(args, GIT);
  const own = args.slice(0, args.length - rest.length);
  const isOpen = own.some(
    (arg, i) =>
      /(^|=)alias\./i.test(arg) ||
      arg.includes(UNKNOWN_WORDS) ||
      (own[i - 1] === "-c" && arg.startsWith(UNKNOWN)),
  );
  return isOpen ? [UNKNOWN_WORDS] : rest;
}

/** Reads as getopt does: up to the first operand, or with `permutes` up to `--`. A flag has no value. */
export function readOptions(args: string[], valued = "", permutes = false) {
  const [letters = "", ...names] = valued.split(" ");
  const options: [name: string, value: string | undefined][] = [];
  const operands: string[] = [];
  let at = 0;
  for (let arg = args[at]; arg !== undefined && (permutes || arg.startsWith("-")); arg = args[at]) {
    at++;
    if (arg === "--") break;
    if (permutes && !/^-./s.test(arg)) operands.push(arg);
    else if (arg.startsWith("--")) {
      const [given = "", ...value] = arg.slice(2).split("=");
      const name = names.find((each) => each.startsWith(given));
      const next = () => (name === undefined || name.endsWith("?") ? undefined : (args[at++] ?? ""));
      options.push([name?.replace("?", "") ?? given, value.length > 0 ? value.join("=") : next()]);
    } else {
      for (let i = 1; i < arg.length; i++) {
        const [letter, attached] = [arg.charAt(i), arg.slice(i + 1)];
        const value = () => (attached || letters.includes(`${letter}?`) ? attached : (args[at++] ?? ""));
        options.push([letter, letters.includes(letter) ? value() : undefined]);
        if (letters.includes(letter)) break;
      }
    }
  }
  return { options, rest: [...operands, ...args.slice(at)] };
}

function wrapperInner(program: string, syntax: Syntax, args: string[]): Inner | undefined {
  const { options, rest: operands } = readOptions(args, syntax.valued);
  if (program === "command" && options.some(([name]) => /^v$/i.test(name))) return undefined;
  const later = readOptions(operands.slice(syntax.operands ?? 0), syntax.valued);
  const given = [...options, ...later.options].map(([name, value = ""]) => ({ name, value }));
  const valueOf = (names: string[] = []) => given.findLast(({ name }) => names.includes(name))?.value;
  let { rest } = later;
  if (program === "env" || program === "sudo") {
    const name = rest.findIndex((arg) => !/^[^=]+=/.test(arg) || hasMarks(arg.slice(0, arg.indexOf("="))));
    rest = name < 0 ? [] : rest.slice(name);
  }
  const own = args.slice(0, args.length - rest.length);
  if (own.some((arg) => arg.includes(UNKNOWN_WORDS) || isGlob(arg)))
    return { own, commands: [[UNKNOWN], rest] };

  const folder = valueOf(syntax.chdir);
  const script = valueOf(syntax.script);
  // The string of `env -S` may hold further options of its own.
  const lead = program === "env" ? "env " : "";
  if (script !== undefined) return { own, folder, script: lead + [script, ...rest].join(" ") };
  if (program === "watch") return { own, commands: [rest], script: rest.join(" ") };
  if (rest.length === 0) {
    const opensShell =
      program === "su" || (/^(sudo|doas)$/.test(program) && valueOf(["s", "i"]) !== undefined);
    return { own, readsScript: opensShell };
  }
  if (program === "xargs") {
    const slot = valueOf(["I", "J", "i", "replace"])?.replace(/^$/, "{}");
    const command = slot ? rest.map((arg) => arg.replaceAll(slot, UNKNOWN)) : [...rest, UNKNOWN_WORDS];
    return { own, commands: [command], isTransparent: own.length === 0 };
  }
  const isTransparent =
    program === "time"
      ? own.every((arg) => arg === "-p")
      : /^(timeout|nice|nohup|stdbuf|command|builtin|noglob)$/.test(program);
  return { own, folder, commands: [rest], isTransparent };
}

function shellInner(args: string[]): Inner {
  const dashed = args.map((arg) => arg.replace(/^\+/, "-"));
  const { options: given, rest } = readOptions(dashed, "oO rcfile init-file");
  const options = new Map(given);
  const own = args.slice(0, args.length - rest.length);
  if (own.some(hasMarks)) return { own, script: UNKNOWN };
  if (options.has("c")) return { own: [...own, ...rest.slice(1)], script: rest[0] ?? "" };
  if (options.has("version") || options.has("help")) return { own };
  return scriptFile(args, options.has("s") ? undefined : rest[0]);
}

function scriptFile(own: string[], file: string | undefined): Inner {
  if (file === undefined || file === "/dev/stdin") return { own, readsScript: true };
  return hasMarks(file) || /^[./]*\/(dev|proc)\//.test(file) ? { own, script: UNKNOWN } : { own };
}

function findInner(args: string[]): Inner {
  const own: string[] = [];
  const commands: string[][] = [];
  let open: string[] | undefined;
  for (const arg of args) {
    if (open && (arg === ";" || (arg === "+" && open.at(-1) === UNKNOWN))) open = undefined;
    else if (open) open.push(arg.replaceAll("{}", UNKNOWN));
    else {
      own.push(arg);
      if (FIND_RUNS.test(arg)) commands.push((open = []));
    }
  }
  // Unknown words may bring an -exec with them.
  if (own.some((arg) => arg.includes(UNKNOWN_WORDS))) commands.push([UNKNOWN]);
  return { own, commands };
}
