import { setImmediate as nextTurn } from "node:timers/promises";
import type { FastifyInstance } from "fastify";
import * as v from "valibot";
import { AppendReply, BatchReply, MAX_REQUEST_ENTRIES } from "../client/api.js";
import { CounterfoilError, present } from "../errors.js";
import type { Ledger, Logged } from "../ledger/ledger.js";
import { Count } from "../receipt/shape.js";
import { type Item, splitStream, startsArray } from "../receipt/split.js";
import { sendFailure } from "./errors.js";
import type { Metrics } from "./metrics.js";
import { ERROR_RESPONSE, jsonSchema, response } from "./route.js";

const NDJSON = "application/x-ndjson";
/** Bytes scanned before other requests get a turn. */
const SCAN_BYTES = 256 << 10;

const Receipt = v.pipe(
  v.looseObject({ signature: v.union([v.looseObject({ alg: v.string(), sig: v.string() }), v.string()]) }),
  v.description("A flat receipt, an Acta envelope or flat Acta receipt, or a nobulex receipt."),
);

const BODY = {
  content: {
    "application/json": { schema: jsonSchema(v.union([Receipt, v.array(Receipt)])) },
    [NDJSON]: { schema: { type: "string" } },
  },
};

export function addAppendRoute(app: FastifyInstance, ledger: Ledger, metrics: Metrics): void {
  // The body stays bytes: a JSON parser here would hide duplicate names, and fail a whole batch for one bad entry.
  // Its declared type matters little, since signatures and not cookies are the authority; plain `curl -d` works.
  app.removeAllContentTypeParsers();
  app.addContentTypeParser("*", { parseAs: "buffer" }, (_request, body, done) => {
    done(null, body);
  });

  app.post<{ Body: Buffer | undefined; Querystring: { since?: number } }>("/v1/receipts", {
    schema: {
      summary: "Log one signed entry, or a batch as an array or JSON Lines",
      security: [],
      querystring: jsonSchema(v.strictObject({ since: v.optional(Count) })),
      response: {
        200: response("A duplicate, or the results of a batch in order", v.union([AppendReply, BatchReply])),
        201: response("Logged", AppendReply),
        default: ERROR_RESPONSE,
      },
    },
    // The body's schema only describes: the checking threads enforce it, entry by entry.
    config: { swaggerTransform: ({ schema, url }) => ({ schema: { ...schema, body: BODY }, url }) },

    async handler({ body = Buffer.alloc(0), headers, query: { since = Infinity } }, reply) {
      if ((headers["content-encoding"] ?? "identity") !== "identity") {
        throw new CounterfoilError("usage", "the body must not be compressed");
      }
      const lines = headers["content-type"]?.toLowerCase().startsWith(NDJSON) ?? false;
      const items = lines || startsArray(body) ? await split(body, lines) : undefined;
      const { head, results } = await metrics.observe(() =>
        ledger.append(items?.map(({ bytes }) => bytes) ?? [body]),
      );
      const consistency = since <= head.size ? await ledger.reads.consistency(since, head.size) : undefined;
      const headMembers = JSON.stringify({ tree_size: head.size, checkpoint: head.note, consistency }).slice(
        1,
        -1,
      );
      reply.type("application/json; charset=utf-8");

      if (items) {
        const answers = results.map((result, i) => {
          if (!("error" in result)) return `{${loggedMembers(result)}}`;
          const { code, message } = result.error;
          const { line } = present(items[i]);
          const place = lines ? `line ${line}` : `item ${i + 1}, line ${line}`;
          return JSON.stringify({ error: { code, message: `${place}: ${message}` } });
        });
        // Encoded apart: the checkpoint's dash would make the whole a two-byte string, and slow to encode.
        return Buffer.concat([
          Buffer.from(`{${headMembers},"results":[`),
          Buffer.from(`${answers.join()}]}`),
        ]);
      }
      const result = present(results[0]);
      if ("error" in result) return sendFailure(reply, result.error);
      reply.status(result.duplicate ? 200 : 201);
      return `{${loggedMembers(result)},${headMembers}}`;
    },
  });
}

// A reply is twice the size of its receipts and nearly all base64, which needs no escaping. Joining it by hand
// takes a third of the time that JSON.stringify does.

function loggedMembers({ index, hash, duplicate, findings, proof }: Logged): string {
  const hashes = proof.length > 0 ? `"${proof.join('","')}"` : "";
  return `"index":${index},"receipt_hash":"${hash}","duplicate":${String(duplicate)},"findings":${JSON.stringify(findings)},"proof":[${hashes}]`;
}

/** Throws before anything is logged if the batch is too long, or its array is not closed. */
async function split(body: Uint8Array, lines: boolean): Promise<Item[]> {
  async function* pieces() {
    for (let start = 0; start < body.length; start += SCAN_BYTES) {
      if (start > 0) await nextTurn();
      yield body.subarray(start, start + SCAN_BYTES);
    }
  }
  const items: Item[] = [];
  for await (const more of splitStream(pieces(), { lines })) {
    if (items.length + more.length > MAX_REQUEST_ENTRIES) {
      throw new CounterfoilError(
        "request_too_large",
        `a request may have at most ${MAX_REQUEST_ENTRIES} entries; send it in parts`,
      );
    }
    items.push(...more);
  }
  return items;
}
