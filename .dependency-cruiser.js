/** Imports point down this list only. Folders on one line do not import each other. */
const layers = [
  ["cli"],
  ["adapters"],
  ["server", "recovery"],
  ["gateway"],
  ["ledger", "witness", "auditor", "policy", "publish"],
  ["store", "keyfile", "pool", "permissions"],
  ["web"],
  ["client"],
  ["audit"],
  ["rules"],
  ["receipt", "checkpoint"],
  ["merkle"],
  ["crypto"],
];

const inside = (folders) => `^src/(${folders.join("|")})/`;
const portable = layers.slice(layers.findIndex(([folder]) => folder === "web")).flat();

export default {
  forbidden: [
    ...layers.flatMap((layer, i) =>
      layer.map((folder) => ({
        name: `${folder}-imports-downwards`,
        severity: "error",
        from: { path: inside([folder]) },
        to: {
          path: "^src/",
          pathNot: [
            inside([folder, ...layers.slice(i + 1).flat()]),
            `^src/(errors|version${folder === "web" ? "|verify" : portable.includes(folder) ? "" : "|loopback"})\\.ts$`,
          ],
        },
      })),
    ),
    {
      name: "every-folder-has-a-layer",
      severity: "error",
      from: { path: "^src/[^/]+/", pathNot: inside(layers.flat()) },
      to: {},
    },
    {
      name: "portable-code-needs-no-node",
      severity: "error",
      from: {
        path: [inside(portable), "^src/(errors|verify)\\.ts$"],
        pathNot: "^src/crypto/node",
      },
      to: { dependencyTypes: ["core"] },
    },
    { name: "no-cycles", severity: "error", from: {}, to: { circular: true } },
  ],
  options: {
    doNotFollow: { path: "node_modules|dist" },
    tsPreCompilationDeps: true,
    tsConfig: { fileName: "tsconfig.json" },
  },
};
