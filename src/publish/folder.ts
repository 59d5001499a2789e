import { mkdir, readFile, rm } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { hex } from "../crypto/bytes.js";
import { ifGone } from "../errors.js";
import { replaceFile, syncFolder } from "../keyfile/files.js";
import type { Site } from "./publisher.js";

export function openFolder(dir: string): Site {
  const read = (path: string) => readFile(join(dir, path)).catch(ifGone);

  async function write(path: string, content: Uint8Array): Promise<void> {
    const file = resolve(dir, path);
    const firstMade = await mkdir(dirname(file), { recursive: true });
    // A web server that runs as another user can then serve all but the entries.
    await replaceFile(file, [content], { mode: path.startsWith("tile/entries/") ? 0o600 : 0o644 });
    for (let made = file; made.length >= (firstMade ?? file).length; made = dirname(made))
      await syncFolder(dirname(made));
  }

  async function readCheckpoint() {
    const bytes = await read("checkpoint");
    return bytes && { bytes, version: hex.encode(bytes) };
  }

  return {
    read,
    write,
    readCheckpoint,
    async replaceCheckpoint(content, version) {
      if ((await readCheckpoint())?.version !== version) return false;
      await write("checkpoint", content);
      return true;
    },
    remove: (folder) => rm(join(dir, folder), { recursive: true, force: true }),
  };
}
