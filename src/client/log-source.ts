import type { LogSource } from "../audit/served-tree.js";
import { CounterfoilError, failureOf, kindOf } from "../errors.js";
import { LoggedTimesReply, TreeHeadReply } from "./api.js";
import type { Transport } from "./transport.js";

/** A ledger, or any server of its tiles. */
export function httpSource(transport: Transport): Required<LogSource> {
  let hasTimes = true;
  return {
    read: (path) =>
      transport
        .bytesIfThere({ path, withToken: path.startsWith("tile/entries/") })
        .catch((error: unknown) => {
          const { code, message } = failureOf(error);
          // Only evidence gives a verdict, never the server's own words.
          throw kindOf(code) === "false"
            ? new CounterfoilError("bad_reply", `${path}: the server says: ${message}`)
            : error;
        }),

    newest: async () => (await ifLedger(transport.json(TreeHeadReply, { path: "v1/tree-head" })))?.checkpoint,

    async loggedTimes(from, to) {
      if (!hasTimes) return undefined;
      const path = `v1/logged-times?from=${from}&to=${to}`;
      const reply = await ifLedger(transport.json(LoggedTimesReply, { path, withToken: true }));
      // No verdict rests on them.
      if (!reply) hasTimes = false;
      return reply?.times;
    },
  };
}

/** Undefined from a server that is there but has no such route. */
async function ifLedger<T>(reply: Promise<T>): Promise<T | undefined> {
  try {
    return await reply;
  } catch (error) {
    if (failureOf(error).code === "unreachable") throw error;
    return undefined;
  }
}
