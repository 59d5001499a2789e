import { rmSync } from "node:fs";
import { mkdir, mkdtemp, readdir } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { checkFolder, markFolder } from "../keyfile/format.js";
import { Scratch } from "../store/scratch.js";

const FORMAT = { kind: "audit state", version: 1 };

/** An audit's memory: in `dir` if it is to be kept, and otherwise in a temporary folder that ends with the process. */
export async function openState(dir: string | undefined): Promise<Scratch> {
  const folder = dir ?? (await mkdtemp(join(tmpdir(), "counterfoil-audit-")));
  if (dir === undefined)
    process.once("exit", () => rmSync(folder, { recursive: true, force: true, maxRetries: 3 }));
  const data = join(folder, "data");
  // It holds what entries say, which is for readers only.
  await mkdir(folder, { recursive: true, mode: 0o700 });
  const create = (await readdir(folder)).length === 0;
  if (create) await mkdir(data, { mode: 0o700 });
  else await checkFolder(folder, FORMAT, "; name a new or empty folder");

  const scratch = await Scratch.open(data, { create });
  if (create) await markFolder(folder, FORMAT);
  return scratch;
}
