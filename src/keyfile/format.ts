import { join } from "node:path";
import { CounterfoilError, newerFormat } from "../errors.js";
import { createFile, readIfThere } from "./files.js";

/** What a folder holds, as its file `format` says: "counterfoil witness, format 1". */
export interface FolderFormat {
  kind: string;
  version: number;
}

export function markFolder(folder: string, { kind, version }: FolderFormat): Promise<void> {
  return createFile(join(folder, "format"), `counterfoil ${kind}, format ${version}\n`);
}

export async function checkFolder(
  folder: string,
  { kind, version }: FolderFormat,
  advice = "",
): Promise<void> {
  const [, marked, number] =
    /^counterfoil (.+), format (\d+)\s*$/.exec((await readIfThere(join(folder, "format"))) ?? "") ?? [];
  if (marked !== kind)
    throw new CounterfoilError(
      "bad_folder",
      `${folder} is not the folder of a Counterfoil ${kind}: no file "format" there says so${advice}`,
    );
  if (Number(number) !== version) throw newerFormat(`the ${kind} in ${folder}`, Number(number), version);
}
