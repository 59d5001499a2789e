import { promisify } from "node:util";
import { constants, gzip } from "node:zlib";
import pLimit from "p-limit";
import * as v from "valibot";
import { CounterfoilError, quote } from "../errors.js";
import type { LedgerReads } from "../ledger/reads.js";
import { isLoopback } from "../loopback.js";
import { parseTilePath } from "../merkle/tile.js";
import { acceptsGzip } from "./pages.js";
import { type AddRoute, Bytes } from "./route.js";

const FOREVER = "max-age=31536000, immutable";
const TILE = { reply: Bytes, contentType: "application/octet-stream" };
const TilePath = v.pipe(
  v.string(),
  v.description("N or N.p/W, as c2sp.org/tlog-tiles spells them: x001/234.p/17"),
);

/** The log as c2sp.org/tlog-tiles serves it. */
export function addTileRoutes(get: AddRoute, reads: LedgerReads): void {
  // Compression shares its threads with commits.
  const oneAtATime = pLimit(1);
  const compress = (bytes: Uint8Array) =>
    oneAtATime(() => promisify(gzip)(bytes, { level: constants.Z_BEST_SPEED }));

  get({
    url: "/checkpoint",
    summary: "The newest checkpoint that meets the quorum",
    access: "public",
    reply: v.string(),
    contentType: "text/plain; charset=utf-8",
    handle() {
      const { witnessed } = reads;
      if (witnessed) return witnessed.note;
      throw new CounterfoilError(
        "quorum_not_met",
        "no checkpoint has been cosigned by the ledger's quorum yet",
      );
    },
  });

  get({
    url: "/tile/:level/*",
    summary: "A tile of hashes",
    access: "public",
    params: v.object({ level: v.string(), "*": TilePath }),
    ...TILE,
    async handle({ params: { level, "*": path } }, reply) {
      if (!/^(0|[1-9]\d?)$/.test(level)) throw noSuchPath(level);
      const tile = await reads.tile({ level: Number(level), ...placeOf(path) });
      reply.header("cache-control", `public, ${FOREVER}`);
      return Buffer.from(tile);
    },
  });

  get({
    url: "/tile/entries/*",
    summary: "The entries under a level-0 tile, each after its 16-bit length",
    access: "reader",
    params: v.object({ "*": TilePath }),
    ...TILE,
    async handle({ params, headers, ip }, reply) {
      const bundle = await reads.entryBundle(placeOf(params["*"]));
      reply.headers({ "cache-control": `private, ${FOREVER}`, vary: "accept-encoding" });
      // Within one machine, compressing costs far more than it saves.
      if (!acceptsGzip({ headers }) || isLoopback(ip)) return Buffer.from(bundle);
      const compressed = await compress(bundle);
      reply.header("content-encoding", "gzip");
      return compressed;
    },
  });
}

function placeOf(path: string) {
  const place = parseTilePath(path);
  if (!place) throw noSuchPath(path);
  return place;
}

function noSuchPath(part: string): CounterfoilError {
  return new CounterfoilError(
    "not_found",
    `${quote(part)} is no part of a tile's path; examples are 0/005 and 1/x001/234.p/17`,
  );
}
