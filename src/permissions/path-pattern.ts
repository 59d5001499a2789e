import { dirname, join, normalize, relative, resolve } from "node:path";
import ignore, { type Ignore } from "ignore";
import { below, formsOf } from "./paths.js";
import { nfc } from "./unicode.js";

const WILD = /[*?[\\]/;

export interface PathPattern {
  /** Where the pattern starts: absolute, or relative to the call's cwd. Links give it several. */
  roots: string[];
  /** In gitignore syntax, for the path below a root. Empty for the root and all that it holds. */
  glob: string;
  compiled: Ignore;
  /** Deny and ask ignore case and normal form, as some file systems do. */
  isBroad: boolean;
}

/** The anchor that a rule's path starts with, if any, and the rest of it. */
function splitAnchor(text: string, base: string, home: string): [string | undefined, string] {
  if (text.startsWith("//")) return ["/", text.slice(2)];
  if (text === "~" || text.startsWith("~/")) return [home, text.slice(2)];
  return text.startsWith("/") ? [base, text.slice(1)] : [undefined, text];
}

export function pathPattern(text: string, base: string, home: string, isBroad: boolean): PathPattern {
  const negation = text.startsWith("!") ? "!" : "";
  const [anchor, rest] = splitAnchor(text.slice(negation.length), base, home);
  const segments = normalize(`./${rest}`)
    .split("/")
    .filter((segment) => segment !== "" && segment !== ".");
  const isBareName = segments.length === 1 && !rest.startsWith("./");
  // `dir/**` stands for the folder as a whole: a search of it matches, and `!` cannot reopen part of it.
  if (segments.at(-1) === "**" && !WILD.test(segments.at(-2) ?? "")) segments.pop();

  let roots = ["."];
  let start = "/";
  if (anchor !== undefined || segments[0] === "..") {
    const wild = segments.findIndex((segment) => WILD.test(segment));
    const fixed = segments.splice(0, wild < 0 ? segments.length : wild).join("/");
    // An allow rule follows the links of its anchor alone: one further down could lead anywhere.
    if (anchor === undefined) roots = [fixed];
    else roots = isBroad ? formsOf(join(anchor, fixed)) : formsOf(anchor).map((form) => join(form, fixed));
  } else if (isBareName || (isBroad && segments.length === 1)) start = "/**/";

  const glob = segments.length === 0 ? "" : start + segments.join("/");
  const compiled = ignore({ ignorecase: false }).add(negation + fold(glob || "**", isBroad));
  return { roots, glob, compiled, isBroad };
}

/** The pattern under each root, with `*` for whatever is not literal. */
export function outlinesOf({ roots, glob }: PathPattern): string[] {
  return roots.map((root) => nfc(root + glob.replace(/\[.*\]|\\.|\?/g, "*")));
}

/** The literal start of a pattern and the folders above it, in the spelling of `folderKeys`. */
export function foldersHolding({ roots, glob }: PathPattern): string[] {
  const literal = WILD.test(glob) ? glob.slice(0, glob.lastIndexOf("/", glob.search(WILD))) : glob;
  return roots.flatMap((root) => {
    let folder = fold(join(root, literal), true);
    // A name at any depth is in no folder in particular.
    if (folder === ".") return [];
    const folders = [folder];
    while (!/^[./]+$/.test(folder)) folders.push((folder = dirname(folder)));
    return folders;
  });
}

/** A folder as absolute and as relative patterns spell it. One above the call's folder holds all that it does. */
export function folderKeys(folder: string, cwds: readonly string[]): string[] {
  const keys = cwds.flatMap((cwd) => [
    relative(cwd, folder),
    ...(below(folder, cwd) === undefined ? [] : ["."]),
  ]);
  return [folder, ...keys].map((key) => fold(key, true));
}

/** `cwds` are the forms of the call's folder. `exemptions` are the `!` patterns that follow this one. */
export function matchesPath(
  { roots, glob, compiled, isBroad }: PathPattern,
  path: string,
  cwds: readonly string[],
  exemptions: readonly PathPattern[] = [],
): boolean {
  const folders = roots.flatMap((root) =>
    root.startsWith("/") ? root : cwds.map((cwd) => resolve(cwd, root)),
  );
  return folders.some((folder) => {
    const rest = below(fold(folder, isBroad), fold(path, isBroad));
    if (!rest) return rest === "" && glob === "";
    // An Ignore remembers every path that it is asked about, so each question gets a new one.
    return ignore({ ignorecase: false })
      .add([compiled, ...exemptions.map((exemption) => exemption.compiled)])
      .ignores(rest);
  });
}

function fold(text: string, isBroad: boolean): string {
  return isBroad ? nfc(text.toLowerCase()) : text;
}
