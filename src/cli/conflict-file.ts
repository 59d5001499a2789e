import { join } from "node:path";
import { hex, utf8 } from "../crypto/bytes.js";
import { sha256 } from "../crypto/index.js";
import { CounterfoilError, messageOf } from "../errors.js";
import { replaceFile } from "../keyfile/files.js";
import { warn } from "./output.js";

/** Saves the evidence that an error carries, if any, and returns the file. It is named by its content. */
export async function saveConflict(error: unknown, folder = "."): Promise<string | undefined> {
  const text = error instanceof CounterfoilError ? error.conflict : undefined;
  if (text === undefined) return undefined;
  const file = join(folder, `conflict-${hex.encode(sha256(utf8(text)).subarray(0, 6))}.json`);
  try {
    await replaceFile(file, [text]);
    return file;
  } catch (cause) {
    warn(
      `cannot write ${file}, so keep this yourself: ${messageOf(cause)}`,
      JSON.stringify(JSON.parse(text)),
    );
    return undefined;
  }
}

export function conflictAdvice(file: string | undefined): string[] {
  return file === undefined
    ? []
    : [`The checkpoints are saved in ${file}; "counterfoil verify" says what that file proves.`];
}
