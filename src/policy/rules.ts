import { homedir } from "node:os";
import { resolve } from "node:path";
import { present, quote } from "../errors.js";
import { expandHome, type Mode, MODES, parseRule, type Rule, warningsOn } from "../permissions/index.js";
import type { Warn } from "./clauses.js";
import { at, pathText, type PolicyDocument } from "./document.js";
import { HOST_RESTRICTIONS } from "./schema.js";
import type { Path } from "./yaml.js";

const LISTS = ["deny", "ask", "allow"] as const;

export interface MergedRules {
  /** Each with the name that is logged for it: its place, since its text may quote the very arguments. */
  names: ReadonlyMap<Rule, string>;
  mode: Mode;
  directories: string[];
}

/** The `permissions` of the managed document, which comes first, and of the local one. */
export function mergeRules(documents: readonly PolicyDocument[], warn: Warn): MergedRules {
  const allowsOnlyManaged = documents.some(
    ({ isManaged, content }) => isManaged && content.allowManagedPermissionRulesOnly,
  );
  /** Nothing in such a document allows a call. */
  const isMuted = ({ isManaged }: PolicyDocument) => allowsOnlyManaged && !isManaged;
  const places = new Map<Rule, { document: PolicyDocument; path: Path }>();
  const names = new Map<Rule, string>();
  const directories: string[] = [];

  for (const document of documents) {
    const { content, base, file: source, isManaged } = document;
    const permissions = content.permissions ?? {};
    for (const list of LISTS) {
      for (const [i, text] of (permissions[list] ?? []).entries()) {
        const path = ["permissions", list, i];
        const rule = at(document, path, () => parseRule(text, { list, base, source }));
        if (list === "allow" && isMuted(document)) {
          warn(
            document,
            path,
            `${quote(text)} allows nothing: the managed policy counts only its own allow rules`,
          );
        } else {
          places.set(rule, { document, path });
          names.set(rule, pathText(isManaged ? ["managed", ...path] : path));
        }
      }
    }
    for (const key of HOST_RESTRICTIONS)
      if (permissions[key]) warn(document, ["permissions", key], `the gateway does not enforce ${key}`);
    if (content.allowManagedPermissionRulesOnly && !isManaged)
      warn(document, ["allowManagedPermissionRulesOnly"], "this counts only in a managed policy");
    for (const directory of isMuted(document) ? [] : (permissions.additionalDirectories ?? []))
      directories.push(resolve(base, expandHome(directory, homedir())));
  }

  for (const { rule, message } of warningsOn([...names.keys()])) {
    const { document, path } = present(places.get(rule));
    warn(document, path, message);
  }
  return { names, mode: modeOf(documents, isMuted, warn), directories };
}

function modeOf(
  documents: readonly PolicyDocument[],
  isMuted: (document: PolicyDocument) => boolean,
  warn: Warn,
): Mode {
  const document = documents.find(({ content }) => content.permissions?.defaultMode !== undefined);
  const stated = document?.content.permissions?.defaultMode;
  if (!document || stated === undefined) return "default";
  const mode = MODES.find((each) => each === stated);
  const isForbidden =
    (isMuted(document) && (mode === "acceptEdits" || mode === "bypassPermissions")) ||
    (mode === "bypassPermissions" &&
      documents.some(({ content }) => content.permissions?.disableBypassPermissionsMode));
  if (mode && !isForbidden) return mode;
  const why = isForbidden ? "is forbidden" : "is not implemented";
  warn(document, ["permissions", "defaultMode"], `the mode ${quote(stated)} ${why}, so it acts as default`);
  return "default";
}
