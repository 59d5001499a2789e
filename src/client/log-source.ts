import type { LogSource } from "../audit/served-tree.js";
import { CounterfoilError, failureOf, kindOf } from "../errors.js";
import { LoggedTimesReply } from "./api.js";
import { Transport, type TransportOptions } from "./transport.js";

/** A ledger, or any server of its tiles. Only a ledger has logging times. */
export function httpSource(options: TransportOptions): LogSource {
  const transport = new Transport(options);
  let hasTimes = true;
  return {
    read: (path) =>
      transport.bytesIfThere({ path, asReader: path.startsWith("tile/entries/") }).catch((error: unknown) => {
        const { code, message } = failureOf(error);
        // Only evidence gives a verdict, never the server's own words.
        throw kindOf(code) === "false"
          ? new CounterfoilError("bad_reply", `${path}: the server says: ${message}`)
          : error;
      }),

    async loggedTimes(from, to) {
      if (!hasTimes) return undefined;
      try {
        const path = `v1/logged-times?from=${from}&to=${to}`;
        return (await transport.json(LoggedTimesReply, { path, asReader: true })).times;
      } catch (error) {
        if (failureOf(error).code === "unreachable") throw error;
        // No verdict rests on them.
        hasTimes = false;
        return undefined;
      }
    },
  };
}
