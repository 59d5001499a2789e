import { lstatSync, readlinkSync, type Stats, statSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";

const MAX_LINKS = 40;
const MAX_LENGTH = 4096;
/** Matching a gitignore pattern takes more than linear time in a path's depth, so depth is bounded. */
const MAX_DEPTH = 64;

export interface Place {
  /** Absolute and distinct: the path as written, then wherever its links may lead. */
  forms: string[];
  /** False if the forms may not be all of them. */
  resolved: boolean;
}

/** Follows links, and asks the system about each path once. One serves a single call, since links change. */
export class Resolver {
  readonly #entries = new Map<string, Entry>();
  readonly #stores = new Map<string, boolean>();

  place(path: string, cwd = "/"): Place {
    const written = resolve(cwd, path);
    // The kernel takes `link/..` from the link's target, but a tool may tidy the path first.
    const whole = path.startsWith("/") ? path : `${cwd}/${path}`;
    const ends = (whole.includes("..") ? [written, whole] : [written]).map((each) => this.#follow(each));
    const full = [...new Set([written, ...ends.map((end) => end.path)])];
    const forms = full.map((form) => form.slice(0, MAX_LENGTH).split("/", MAX_DEPTH).join("/"));
    const isWhole = forms.every((form, i) => form === full[i]);
    return { forms, resolved: isWhole && !path.includes("\0") && ends.every((end) => end.resolved) };
  }

  exists(form: string): boolean {
    return this.#entry(form) !== "absent";
  }

  /** Whether a form is, or is in, a ledger's or a gateway's folder. Past a link, another form tells. */
  isInStore(form: string): boolean {
    let path = "";
    for (const name of form.split("/")) {
      path += path === "/" ? name : `/${name}`;
      if (this.#entry(path) !== "folder") return false;
      const isStore = this.#stores.get(path) ?? looksLikeStore(path);
      this.#stores.set(path, isStore);
      if (isStore) return true;
    }
    return false;
  }

  /** Unlike realpath, this goes on where the file, or a link's target, does not exist yet. */
  #follow(path: string): { path: string; resolved: boolean } {
    const ahead = path.split("/").reverse();
    const behind: string[] = [];
    let [links, existing, resolved] = [0, 0, true];
    for (let name = ahead.pop(); name !== undefined; name = ahead.pop()) {
      if (name === "" || name === ".") continue;
      if (name === "..") behind.pop();
      else behind.push(name);
      existing = Math.min(existing, behind.length);
      if (behind.length !== existing + 1) continue;
      const entry = this.#entry(`/${behind.join("/")}`);
      if (entry === "folder" || entry === "file") existing++;
      else if (entry === "hidden") resolved = false;
      else if (entry !== "absent") {
        if (++links > MAX_LINKS) return { path: resolve(path), resolved: false };
        // Links under /proc lead elsewhere for the process that will make the call.
        if (behind[0] === "proc") resolved = false;
        behind.length = entry.target.startsWith("/") ? 0 : existing;
        existing = behind.length;
        ahead.push(...entry.target.split("/").reverse());
      }
    }
    return { path: `/${behind.join("/")}`, resolved };
  }

  #entry(path: string): Entry {
    const entry = this.#entries.get(path) ?? entryAt(path);
    this.#entries.set(path, entry);
    return entry;
  }
}

type Entry = "folder" | "file" | "absent" | "hidden" | { target: string };

function entryAt(path: string): Entry {
  try {
    const stats = lstatSync(path, { throwIfNoEntry: false });
    if (!stats) return "absent";
    if (stats.isSymbolicLink()) return { target: readlinkSync(path) };
    return stats.isDirectory() ? "folder" : "file";
  } catch (error) {
    return (error as { code?: string }).code === "ENOTDIR" ? "absent" : "hidden";
  }
}

function looksLikeStore(folder: string): boolean {
  const stat = (name: string): Stats | undefined => statSync(join(folder, name), { throwIfNoEntry: false });
  try {
    return stat("trust.policy")?.isFile() === true && stat("secrets")?.isDirectory() === true;
  } catch {
    // A path through a folder that cannot be searched is unresolved already.
    return false;
  }
}

export function formsOf(path: string): string[] {
  return new Resolver().place(path).forms;
}

/** The rest of `path` below `folder`: "" for the folder itself, undefined for a path outside it. */
export function below(folder: string, path: string): string | undefined {
  if (!path.startsWith(folder)) return undefined;
  if (folder === "/") return path.slice(1);
  return path.length === folder.length || path[folder.length] === "/"
    ? path.slice(folder.length + 1)
    : undefined;
}

/** Another user's home is taken to be where it usually is. */
export function expandHome(path: string, home: string): string {
  return path.replace(/^~([a-z_][\w.-]*)?(?=\/|$)/i, (_, user?: string) => {
    if (user === undefined || user === basename(home)) return home;
    return user === "root" ? "/root" : join(home === "/root" ? "/home" : dirname(home), user);
  });
}
