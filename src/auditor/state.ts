import { existsSync, rmSync } from "node:fs";
import { mkdir, mkdtemp, readdir } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { CounterfoilError } from "../errors.js";
import { createFile, readText } from "../keyfile/files.js";
import { Scratch } from "../store/scratch.js";

const VERSION = 1;
const MARK = "counterfoil audit state, format ";

/** An audit's memory: in `dir` if it is to be kept, and otherwise in a temporary folder that ends with the process. */
export async function openState(dir: string | undefined): Promise<Scratch> {
  const folder = dir ?? (await mkdtemp(join(tmpdir(), "counterfoil-audit-")));
  if (dir === undefined)
    process.once("exit", () => rmSync(folder, { recursive: true, force: true, maxRetries: 3 }));
  const [mark, data] = [join(folder, "format"), join(folder, "data")];
  // It holds what entries say, which is for readers only.
  await mkdir(folder, { recursive: true, mode: 0o700 });
  const create = (await readdir(folder)).length === 0;
  if (create) await mkdir(data, { mode: 0o700 });
  else await checkFormat(folder, mark);

  const scratch = await Scratch.open(data, { create });
  if (create) await createFile(mark, `${MARK}${VERSION}\n`);
  return scratch;
}

async function checkFormat(folder: string, mark: string): Promise<void> {
  const text = existsSync(mark) ? await readText(mark, mark) : "";
  if (!text.startsWith(MARK))
    throw new CounterfoilError(
      "bad_folder",
      `${folder} holds something other than an audit's state; name a new or empty folder`,
    );
  const version = Number(text.slice(MARK.length));
  if (version !== VERSION) {
    throw new CounterfoilError(
      "unsupported_version",
      `the audit state in ${folder} has format version ${version}, and this release reads version ${VERSION}; upgrade Counterfoil`,
    );
  }
}
