// Joins compiled modules into the CommonJS files that src/cli/main.ts describes.

import { appendFile } from "node:fs/promises";
import { relative, resolve, sep } from "node:path";
import { build } from "esbuild";
import { licencesOf } from "./licences.js";

/** What is imported only when it is needed stays in its own file, unless it is among `joined`. */
async function join(entry, outfile, joined, options) {
  function leaveLazy({ kind, path, resolveDir }) {
    if (kind !== "dynamic-import" || joined.includes(path)) return undefined;
    const fromOutfile = `./${relative("dist/cli", resolve(resolveDir, path)).replaceAll(sep, "/")}`;
    return { external: true, path: path.startsWith(".") ? fromOutfile : path };
  }
  const { metafile } = await build({
    entryPoints: [entry],
    outfile,
    bundle: true,
    platform: "node",
    mainFields: ["module", "main"],
    // Its paths would lead to the source.
    tsconfigRaw: {},
    define: { "import.meta.url": "__filename" },
    external: ["./help.cjs", "./verify.cjs"],
    plugins: [{ name: "leave-lazy", setup: ({ onResolve }) => onResolve({ filter: /./ }, leaveLazy) }],
    metafile: true,
    ...options,
  });
  const licences = await licencesOf(Object.keys(metafile.inputs));
  if (licences)
    await appendFile(outfile, `/* This file includes the following libraries.\n\n${licences}\n*/\n`);
}

await join("dist/cli/main.js", "dist/cli/main.cjs", []);
await join("dist/cli/run.js", "dist/cli/help.cjs", [], { minify: true });
await join("dist/cli/run.js", "dist/cli/verify.cjs", ["./verify.js", "./failure.js"], { minify: true });
