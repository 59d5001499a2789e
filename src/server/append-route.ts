import { setImmediate as nextTurn } from "node:timers/promises";
import type { FastifyInstance } from "fastify";
import * as v from "valibot";
import { AppendReply, BatchReply, MAX_REQUEST_BYTES, MAX_REQUEST_ENTRIES } from "../client/api.js";
import { CounterfoilError, present } from "../errors.js";
import type { Ledger, Logged } from "../ledger/ledger.js";
import { Count } from "../receipt/shape.js";
import { type Item, splitStream, startsArray } from "../receipt/split.js";
import { type Body, takeBodiesAsBytes } from "./bodies.js";
import { sendFailure } from "./errors.js";
import type { Metrics } from "./metrics.js";
import { RefusalLimit, sourceOf } from "./refusals.js";
import { ERROR_RESPONSE, jsonSchema, response } from "./route.js";

const NDJSON = "application/x-ndjson";
/** Bytes scanned before other requests get a turn. */
const SCAN_BYTES = 256 << 10;
const USUAL_RECEIPT_BYTES = 512;

const Receipt = v.pipe(
  v.looseObject({ signature: v.union([v.looseObject({ alg: v.string(), sig: v.string() }), v.string()]) }),
  v.description("A flat receipt, an Acta envelope or flat Acta receipt, or a nobulex receipt."),
);

const Query = v.strictObject({ since: v.optional(Count), wait: v.optional(v.picklist(["witnessed"])) });

const BODY = {
  content: {
    "application/json": { schema: jsonSchema(v.union([Receipt, v.array(Receipt)])) },
    [NDJSON]: { schema: { type: "string" } },
  },
};

export function addAppendRoute(app: FastifyInstance, ledger: Ledger, metrics: Metrics): void {
  // The body stays bytes: a JSON parser here would hide duplicate names, and fail a whole batch for one bad entry.
  // Its declared type matters little, since signatures and not cookies are the authority; plain `curl -d` works.
  takeBodiesAsBytes(app, MAX_REQUEST_BYTES);
  const refusals = new RefusalLimit();

  // A server that is stopping does not wait for witnesses.
  let isClosing = false;
  app.addHook("preClose", (done) => {
    isClosing = true;
    ledger.endWaits();
    done();
  });

  app.post<{ Body: Body | undefined; Querystring: v.InferOutput<typeof Query> }>("/v1/receipts", {
    schema: {
      summary: "Log one signed entry, or a batch as an array or JSON Lines",
      security: [],
      querystring: jsonSchema(Query),
      response: {
        200: response("A duplicate, or the results of a batch in order", v.union([AppendReply, BatchReply])),
        201: response("Logged", AppendReply),
        202: response("Logged, but not witnessed within the wait", v.union([AppendReply, BatchReply])),
        default: ERROR_RESPONSE,
      },
    },
    // The body's schema only describes: the checking threads enforce it, entry by entry.
    config: { swaggerTransform: ({ schema, url }) => ({ schema: { ...schema, body: BODY }, url }) },

    async handler(request, reply) {
      const { headers, query } = request;
      const { since = Infinity, wait } = query;
      const body = request.body?.bytes ?? Buffer.alloc(0);
      if ((headers["content-encoding"] ?? "identity") !== "identity") {
        throw new CounterfoilError("usage", "the body must not be compressed");
      }
      // Before it is split, which under a flood would be most of the work.
      ledger.requireRoom(body.length / USUAL_RECEIPT_BYTES, body.length);
      const lines = headers["content-type"]?.toLowerCase().startsWith(NDJSON) ?? false;
      const items = lines || startsArray(body) ? await split(body, lines) : undefined;
      // From here the ledger's own queue bounds it.
      request.body?.release();
      request.body = undefined;
      const texts = items?.map(({ bytes }) => bytes) ?? [body];
      const appended = await metrics.observe(() => ledger.append(texts, refusals.watch(sourceOf(request))));
      const waits = wait !== undefined && appended.results.some((result) => "index" in result);
      const witnessed = waits && !isClosing ? await ledger.witnessed(appended, body.length) : undefined;
      const isLate = waits && !witnessed;
      const { head, results, status } = witnessed ?? appended;

      const consistency = since <= head.size ? await ledger.reads.consistency(since, head.size) : undefined;
      const message = isLate ? "logged, but not yet witnessed; send it again to wait once more" : undefined;
      const about = { status, message, tree_size: head.size, checkpoint: head.note, consistency };
      // Encoded apart: the checkpoint's dash would make the whole a two-byte string, and slow to encode.
      const ending = Buffer.from(JSON.stringify(about)).subarray(1);
      reply.type("application/json; charset=utf-8").status(isLate ? 202 : 200);

      if (items) {
        const answers = results.map((result, i) => {
          if (!("error" in result)) return `{${loggedMembers(result)}}`;
          const { code, message } = result.error;
          const { line } = present(items[i]);
          const place = lines ? `line ${line}` : `item ${i + 1}, line ${line}`;
          return JSON.stringify({ error: { code, message: `${place}: ${message}` } });
        });
        return Buffer.concat([Buffer.from(`{"results":[${answers.join()}],`), ending]);
      }
      const result = present(results[0]);
      if ("error" in result) return sendFailure(reply, result.error);
      if (!isLate && !result.duplicate) reply.status(201);
      return Buffer.concat([Buffer.from(`{${loggedMembers(result)},`), ending]);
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
