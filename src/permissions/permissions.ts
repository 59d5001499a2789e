import { quote } from "../errors.js";
import type { FileUse, Inspected } from "./call.js";
import { below, formsOf } from "./paths.js";
import { Protection } from "./protection.js";
import type { Decision, Rule } from "./rule.js";
import { RuleSet } from "./rule-set.js";
import type { Piece } from "./shell.js";
import { FILE_TOOLS } from "./tools.js";

export const MODES = ["default", "dontAsk", "acceptEdits", "plan", "bypassPermissions"] as const;
export type Mode = (typeof MODES)[number];

export interface Verdict {
  decision: Decision;
  /** The very object given, if a rule decided. */
  rule?: Rule;
  /** Why, as a fixed word that is safe to log. */
  ground: "rule" | "unmatched" | "unclear" | "mode" | "protected";
  /** One plain sentence for the agent and the operator. It quotes rules, never the call's arguments. */
  reason: string;
}

const VERBS = { allow: "allows", ask: "requires approval for", deny: "denies" };

export class Permissions {
  readonly #rules: Record<Decision, RuleSet>;
  readonly #mode: Mode;
  readonly #directories: string[];
  readonly #protection: Protection;

  /** All paths are absolute, and their links are followed now. */
  constructor(options: {
    rules: readonly Rule[];
    mode: Mode;
    /** Where acceptEdits approves edits, besides the call's own folder. */
    directories: readonly string[];
    /** Never read or changed, in any mode. */
    protectedFolders: readonly string[];
    /** The policy's own files: may be read, never changed, moved or removed. */
    readOnlyFiles: readonly string[];
  }) {
    const listed = (list: Decision) => new RuleSet(options.rules.filter((rule) => rule.list === list));
    this.#rules = { allow: listed("allow"), ask: listed("ask"), deny: listed("deny") };
    this.#mode = options.mode;
    this.#directories = options.directories.flatMap(formsOf);
    this.#protection = new Protection(options.protectedFolders, options.readOnlyFiles);
  }

  decide(call: Inspected): Verdict {
    const verdict = this.#judge(call);
    if (verdict.decision !== "ask" || this.#mode !== "dontAsk") return verdict;
    const reason = `${verdict.reason.slice(0, -1)}, and dontAsk mode denies whatever would ask.`;
    return { ...verdict, decision: "deny", reason };
  }

  #judge(call: Inspected): Verdict {
    const objection = this.#protection.objectionTo(call);
    if (objection) return { decision: "deny", ground: "protected", reason: objection };

    const [denying] = this.#rules.deny.certain(call);
    if (denying) return byRule(denying);

    const isEditingTool = FILE_TOOLS.get(call.tool)?.access === "Edit";
    if (this.#mode === "plan" && (isEditingTool || call.files.some(({ use }) => use === "Edit")))
      return { decision: "deny", ground: "mode", reason: "No file may be changed in plan mode." };

    const [asking] = this.#rules.ask.certain(call);
    if (asking) return byRule(asking);

    const doubt = call.doubt ?? this.#mightMatch("deny", call) ?? this.#mightMatch("ask", call);
    if (doubt)
      return { decision: "ask", ground: "unclear", reason: `The call needs approval because ${doubt}.` };

    const allowing = this.#allowing(call);
    if (allowing) return byRule(allowing);

    if (
      this.#mode === "acceptEdits" &&
      isEditingTool &&
      call.files.every((file) => this.#isInWorkspace(file, call))
    )
      return {
        decision: "allow",
        ground: "mode",
        reason: "The acceptEdits mode allows edits in this folder.",
      };
    if (this.#mode === "bypassPermissions")
      return { decision: "allow", ground: "mode", reason: "The bypassPermissions mode allows this call." };
    return { decision: "ask", ground: "unmatched", reason: "No rule allows all that this call does." };
  }

  #mightMatch(list: Decision, call: Inspected): string | undefined {
    const [rule] = this.#rules[list].possible(call);
    return rule && `the ${list} rule ${quote(rule.text)} might apply to it`;
  }

  /** The rule for the call's first part, if every part has one. */
  #allowing(call: Inspected): Rule | undefined {
    const { allow } = this.#rules;
    const [whole] = [
      ...allow.forTool(call),
      ...allow.forCommand(call.shell?.scripts[0] ?? "").filter(isExact),
    ];
    if (whole || call.shell?.pieces.length === 0) return whole;

    const forPiece = ({ texts, needsExactRule }: Piece) =>
      texts.flatMap((text) => allow.forCommand(text)).find((rule) => !needsExactRule || isExact(rule));
    const forFile = (file: FileUse) =>
      file.forms.map((form) => allow.forAnyFile(file)[0] ?? allow.forPath(file, form, call)[0]);
    const rules = [
      ...(call.shell?.pieces ?? []).map(forPiece),
      ...call.files.filter((file) => file.needsRule).flatMap(forFile),
    ];
    return rules.includes(undefined) ? undefined : rules[0];
  }

  /** Files in .git and .claude can make other programs run commands. */
  #isInWorkspace({ forms }: FileUse, { cwds }: Inspected): boolean {
    const isWithin = (form: string) =>
      [...cwds, ...this.#directories].some((folder) => below(folder, form) !== undefined);
    return forms.every((form) => isWithin(form) && !/\/\.(git|claude)(\/|$)/i.test(form));
  }
}

function isExact(rule: Rule): boolean {
  return !rule.specifier.includes("*");
}

function byRule(rule: Rule): Verdict {
  const reason = `The rule ${quote(rule.text)} ${VERBS[rule.list]} this call.`;
  return { decision: rule.list, rule, ground: "rule", reason };
}
