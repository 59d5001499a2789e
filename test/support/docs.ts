import { readFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "./cli.js";

/** The fenced code blocks of one language in a Markdown file of the project. */
export function codeBlocks(file: string, language: string): string[] {
  const fences = readFileSync(join(ROOT, file), "utf8").matchAll(/^```(\w*)\n(.*?)^```$/gms);
  return [...fences].filter((fence) => fence[1] === language).map((fence) => fence[2] ?? "");
}
