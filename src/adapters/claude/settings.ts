import { applyEdits, format, type JSONPath, modify, parse } from "jsonc-parser";
import { textOf } from "../../crypto/bytes.js";
import { CounterfoilError, present } from "../../errors.js";
import { canonical, isObject, type Json, type JsonObject, parseJsonText } from "../../receipt/json.js";
import { EVENTS } from "./events.js";

/**
 * A settings file with `handler` under each event, in place of any earlier one of ours. No other text changes.
 * Only strict JSON is taken: a file that the host could not read would enforce nothing.
 */
export function withHook(
  file: Buffer | undefined,
  handler: JsonObject,
): { text: string; warnings: string[] } {
  const mark = file?.toString().startsWith("\ufeff") ? "\ufeff" : "";
  let text = file ? textOf(file) : "";
  if (!text.trim()) text = "{}\n";
  const settings = parseJsonText(text);
  if (!isObject(settings)) throw new CounterfoilError("usage", "it is not a JSON object");
  const { hooks = {} } = settings;
  if (!isObject(hooks)) throw new CounterfoilError("usage", '"hooks" is not an object');

  const warnings = settings.disableAllHooks === true ? ["no hook runs while disableAllHooks is set"] : [];
  for (const event of EVENTS) {
    const { [event]: groups = [] } = hooks;
    if (!Array.isArray(groups)) throw new CounterfoilError("usage", `"hooks.${event}" is not a list`);
    const found = groups.flatMap((group, i) =>
      isObject(group) && Array.isArray(group.hooks)
        ? group.hooks.flatMap((old, j) =>
            isOurs(old) ? { old, group, path: ["hooks", event, i, "hooks", j] } : [],
          )
        : [],
    );
    if (found.length === 0) text = edited(text, ["hooks", event, -1], { matcher: "*", hooks: [handler] });
    for (const { old, group, path } of found) {
      const renewed = { ...old, ...handler };
      if (canonical(renewed) !== canonical(old)) text = edited(text, path, renewed);
      if ((group.matcher && group.matcher !== "*") || old.if || old.async || old.once)
        warnings.push(`the hook under ${event} was narrowed by hand, and does not guard every call`);
    }
  }
  return { text: mark + text, warnings };
}

/** Wherever it was installed from. Two would each decide the call, and one would find its approval spent. */
function isOurs(handler: Json): handler is JsonObject {
  if (!isObject(handler)) return false;
  const words = [handler.command, handler.args].flat().filter((word) => typeof word === "string");
  return /(\bcounterfoil|\bcli[\\/]main\.c?js)["']? hook .*--gateway\b/.test(words.join(" "));
}

export function mentionsHook(settings: string): boolean {
  const search = (value: Json | undefined): boolean =>
    typeof value === "object" && value !== null && (Object.values(value).some(search) || isOurs(value));
  return search(parse(settings) as Json | undefined);
}

/** Left to itself, `modify` would also lay out the lines beside the new value. */
function edited(text: string, path: JSONPath, value: Json): string {
  const edit = present(modify(text, path, value, {})[0]);
  const changed = applyEdits(text, [edit]);
  const end = edit.offset + edit.content.length;
  const indent = /^[ \t]+(?=")/m.exec(text)?.[0] ?? "  ";
  const layout = format(changed, undefined, { insertSpaces: indent.startsWith(" "), tabSize: indent.length });
  return applyEdits(
    changed,
    layout.filter(({ offset, length }) => offset >= edit.offset && offset + length <= end),
  );
}
