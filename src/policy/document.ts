import { homedir } from "node:os";
import { basename, dirname, resolve } from "node:path";
import * as v from "valibot";
import { isMap, isNode, isScalar, isSeq, LineCounter, parseDocument } from "yaml";
import { CounterfoilError, messageOf, within } from "../errors.js";
import { readText } from "../keyfile/files.js";
import { isObject, type Json, toJson } from "../receipt/json.js";
import { faultOf } from "../receipt/shape.js";
import { HOST_KEYS } from "./host-keys.js";
import { PolicyFile } from "./schema.js";

const MAX_POLICY_CHARACTERS = 1 << 20;

export type Path = readonly (string | number)[];

export interface PolicyDocument {
  /** Absolute. */
  file: string;
  /** What a leading "/" in a path rule stands for. */
  base: string;
  /** Without the host's own keys, which may hold secrets and decide nothing here. */
  content: PolicyFile;
  isManaged: boolean;
  /** The file and line of a value, for messages. */
  placeOf(path: Path): string;
}

export function pathText(path: Path): string {
  return path.map((step, i) => (typeof step === "number" ? `[${step}]` : i > 0 ? `.${step}` : step)).join("");
}

/** JSON is YAML too, so one parser gives the lines of both. */
export function parseYaml(text: string, name: string): { value: Json; lineOf: (path: Path) => number } {
  const lineCounter = new LineCounter();
  const document = parseDocument(text, { lineCounter, prettyErrors: false, stringKeys: true });
  // A warning means that something was read as other than it was written, as an unquoted "!has(x)" is.
  const [fault] = [...document.errors, ...document.warnings];
  if (fault) {
    const advice = /TAG|ALIAS|SCALAR/.test(fault.code)
      ? "; if this is a rule or an expression, put it in single quotes"
      : "";
    throw new CounterfoilError(
      "usage",
      `${name}, line ${lineCounter.linePos(fault.pos[0]).line}: ${fault.message}${advice}`,
    );
  }

  function lineOf(path: Path): number {
    let [node, offset]: [unknown, number] = [document.contents, 0];
    for (const step of path) {
      const pair = isMap(node)
        ? node.items.find(({ key }) => isScalar(key) && key.value === step)
        : undefined;
      node = isSeq(node) ? node.items[Number(step)] : pair?.value;
      const start = pair?.key ?? node;
      if (isNode(start)) offset = start.range?.[0] ?? offset;
    }
    return lineCounter.linePos(offset).line;
  }
  try {
    return { value: toJson(document.toJS()), lineOf };
  } catch (error) {
    throw new CounterfoilError("usage", `${name}: ${messageOf(error)}`);
  }
}

export async function readDocument(name: string, isManaged: boolean): Promise<PolicyDocument> {
  const text = await readText(name, "the policy");
  if (text.length > MAX_POLICY_CHARACTERS)
    throw new CounterfoilError("usage", `${name} is over 1 MiB; a long list belongs in a fact's file`);
  const { value, lineOf } = parseYaml(text, name);
  if (!isObject(value))
    throw new CounterfoilError(
      "usage",
      `${name} ${value === null ? "is empty" : "is not a JSON or YAML object"}`,
    );
  const placeOf = (path: Path) => `${name}, line ${lineOf(path)}`;

  const own = Object.fromEntries(Object.entries(value).filter(([key]) => !HOST_KEYS.has(key)));
  const { success, output, issues } = v.safeParse(PolicyFile, own);
  if (!success) {
    // A misspelt key also leaves one missing, and is the better thing to name.
    const issue = issues.find(({ expected }) => expected === "never") ?? issues[0];
    const path = issue.path?.map(({ key }) => key as string | number) ?? [];
    const fault = issue.expected === "never" ? "is an unknown key" : faultOf(issue);
    throw new CounterfoilError("usage", `${placeOf(path)}: ${pathText(path)} ${fault}`);
  }
  const file = resolve(name);
  const folder = dirname(file);
  const isProjectSettings = basename(folder) === ".claude" && dirname(folder) !== homedir();
  return { file, base: isProjectSettings ? dirname(folder) : folder, content: output, isManaged, placeOf };
}

/** Runs `step`, and gives a fault that it finds the file and line of `path`. */
export function at<T>(document: PolicyDocument, path: Path, step: () => T): T {
  return within(`${document.placeOf(path)}: ${pathText(path)}`, step, "usage");
}
