// Builds each page of src/web into one HTML file in dist/pages, which needs no other file and no outside host.

import { createHash } from "node:crypto";
import { mkdir, writeFile } from "node:fs/promises";
import { build } from "esbuild";
import { licencesOf } from "./licences.js";

const PAGES = {
  ledger: { connects: "'self'", minify: true },
  approver: { connects: "'self'", minify: true },
  // Left readable, for whoever wants to see what they are about to trust.
  verifier: { connects: "'none'", minify: false },
};

const ICON = encodeURIComponent(
  '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24"><path fill="#2b5fb4" d="M4 2h16v20l-4-2.5-4 2.5-4-2.5L4 22z"/><path fill="none" stroke="#fff" stroke-width="2" d="m8 10.5 3 3 5-6"/></svg>',
);

await mkdir("dist/pages", { recursive: true });
for (const [name, { connects, minify }] of Object.entries(PAGES)) {
  const { outputFiles, metafile } = await build({
    entryPoints: [`src/web/${name}/main.tsx`, `src/web/${name}/style.css`],
    tsconfig: "src/web/tsconfig.json",
    alias: { "csv-stringify/sync": "csv-stringify/browser/esm/sync" },
    bundle: true,
    format: "esm",
    minify,
    legalComments: "none",
    metafile: true,
    outdir: "dist/pages",
    write: false,
  });
  const [script, style] = [".js", ".css"].map(
    (end) => outputFiles.find(({ path }) => path.endsWith(end)).text,
  );
  const hashOf = (text) => `'sha256-${createHash("sha256").update(text).digest("base64")}'`;
  const policy = [
    "default-src 'none'",
    `script-src ${hashOf(script)}`,
    `style-src ${hashOf(style)}`,
    `connect-src ${connects}`,
    "img-src data:",
    "base-uri 'none'",
    "form-action 'none'",
    // With no policy to make them, no string can ever become markup or code.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
  ].join("; ");

  await writeFile(
    `dist/pages/${name}.html`,
    `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<title>Counterfoil</title>
<link rel="icon" href="data:image/svg+xml,${ICON}">
<style>${style}</style>
</head>
<body>
<noscript><p>This page needs JavaScript, to check signatures itself.</p><p lang="pt-BR">Esta página precisa de JavaScript para verificar as assinaturas por conta própria.</p></noscript>
<script type="module">${script}</script>
</body>
</html>
<!--
This file includes the following libraries.

${await licencesOf(Object.keys(metafile.inputs))}
-->
`,
  );
}
