import { homedir } from "node:os";
import { basename, dirname, resolve } from "node:path";
import * as v from "valibot";
import { CounterfoilError, within } from "../errors.js";
import { readText } from "../keyfile/files.js";
import { isObject, parseJsonText } from "../receipt/json.js";
import { faultOf } from "../receipt/shape.js";
import { HOST_KEYS } from "./host-keys.js";
import { PolicyFile } from "./schema.js";
import { parseYaml, type Path } from "./yaml.js";

const MAX_POLICY_CHARACTERS = 1 << 20;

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

export async function readDocument(name: string, isManaged: boolean): Promise<PolicyDocument> {
  const text = await readText(name, "the policy");
  if (text.length > MAX_POLICY_CHARACTERS)
    throw new CounterfoilError("usage", `${name} is over 1 MiB; a long list belongs in a fact's file`);
  // Of a comment or a stray comma, only a JSON parser can say what is wrong.
  if (/\.json$/i.test(name)) within(name, () => parseJsonText(text), "usage");
  const { value, lineOf } = parseYaml(text, name, HOST_KEYS);
  if (!isObject(value))
    throw new CounterfoilError(
      "usage",
      `${name} ${value === null ? "is empty" : "is not a JSON or YAML object"}`,
    );
  const placeOf = (path: Path) => `${name}, line ${lineOf(path)}`;

  const { success, output, issues } = v.safeParse(PolicyFile, value);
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

export function invalid(message: string): CounterfoilError {
  return new CounterfoilError("usage", message);
}
