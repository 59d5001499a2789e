import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";

/** Of the libraries among a build's input files, as text that is safe in an HTML comment. */
export async function licencesOf(inputs) {
  const folders = new Set(inputs.flatMap((path) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? []));
  const notices = [];
  for (const folder of [...folders].sort()) {
    const file = (await readdir(folder)).find((name) => /^licen[cs]e/i.test(name));
    const text = await readFile(join(folder, file), "utf8");
    notices.push(`${folder.replace(/^.*node_modules\//, "")}\n\n${text.replaceAll("--", "- -").trim()}`);
  }
  return notices.join("\n\n\n");
}
