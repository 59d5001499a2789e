import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { gzipSync } from "node:zlib";
import type { FastifyReply, FastifyRequest } from "fastify";
import { hex } from "../crypto/bytes.js";
import { sha256 } from "../crypto/index.js";
import { present } from "../errors.js";

type Name = "ledger" | "approver" | "verifier";

/** Each page is one file, with its script, its style, and a Content-Security-Policy that allows just those. */
export function readPage(name: Name): Promise<string> {
  return readFile(createRequire(import.meta.url).resolve(`#pages/${name}`), "utf8");
}

/** The handler of a route that serves a page. */
export function pageHandler(name: Name) {
  let loading: ReturnType<typeof load> | undefined;
  return async (request: FastifyRequest, reply: FastifyReply): Promise<Buffer | FastifyReply> => {
    const { plain, gzipped, headers } = await (loading ??= load(name));
    reply.headers(headers);
    if (request.headers["if-none-match"] === headers.etag) return reply.status(304).send();
    if (!acceptsGzip(request)) return plain;
    reply.header("content-encoding", "gzip");
    return gzipped;
  };
}

export function acceptsGzip({ headers }: Pick<FastifyRequest, "headers">): boolean {
  return /\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))/i.test(headers["accept-encoding"] ?? "");
}

async function load(name: Name) {
  const page = await readPage(name);
  const policy = present(/"Content-Security-Policy" content="(.*?)"/.exec(page)?.[1]);
  const plain = Buffer.from(page);
  const headers = {
    "content-type": "text/html; charset=utf-8",
    // Only a header can forbid framing, by which another site could steer a click onto "Approve".
    "content-security-policy": `${policy}; frame-ancestors 'none'`,
    "cross-origin-opener-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
    vary: "accept-encoding",
    etag: `W/"${hex.encode(sha256(plain))}"`,
  };
  return { plain, gzipped: gzipSync(plain), headers };
}
