import type { Inspected } from "./call.js";
import { below, formsOf } from "./paths.js";
import { usesDirectory } from "./tools.js";
import { nfc } from "./unicode.js";

const MEND = "keep the gateway's and the ledger's folders outside the agent's workspace";
/** Elsewhere than on Linux, file systems usually ignore case and normal form. */
const fold = (path: string) => (process.platform === "linux" ? path : nfc(path.toLowerCase()));
const holds = (folder: string, path: string) => below(fold(folder), fold(path)) !== undefined;

/** The folders and files that no rule and no mode opens. */
export class Protection {
  readonly #folders: string[];
  readonly #readOnlyFiles: string[];

  constructor(folders: readonly string[], readOnlyFiles: readonly string[]) {
    this.#folders = folders.flatMap(formsOf);
    this.#readOnlyFiles = readOnlyFiles.flatMap(formsOf);
  }

  /** Why the call must be denied, if it must. */
  objectionTo({ tool, cwds, files, isInStore }: Inspected): string | undefined {
    const isInside = (path: string) =>
      this.#folders.some((folder) => holds(folder, path)) || isInStore?.(path) === true;
    if (usesDirectory(tool) && cwds.some(isInside))
      return `The call's working folder is a protected one; ${MEND}.`;
    for (const { forms, use, isDeep } of files) {
      const reaches = (path: string) =>
        forms.some((form) => holds(form, path) && (isDeep === true || form.length === path.length));
      if (forms.some(isInside)) return `The call names a path in a protected folder; ${MEND}.`;
      if (this.#folders.some(reaches)) return `The call covers a folder that holds a protected one; ${MEND}.`;
      if ((use === "Edit" || use === "Other") && this.#readOnlyFiles.some(reaches))
        return "The call could change one of the policy's own files, which may only be read.";
    }
    return undefined;
  }
}
