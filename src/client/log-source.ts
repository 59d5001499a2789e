import type { LogSource } from "../audit/served-tree.js";
import { LoggedTimesReply } from "./api.js";
import { Transport, type TransportOptions } from "./transport.js";

/** A ledger, or any server of its tiles. Only a ledger has logging times. */
export function httpSource(options: TransportOptions): LogSource {
  const transport = new Transport(options);
  let hasTimes = true;
  return {
    read: (path) => transport.bytesIfThere({ path, asReader: path.startsWith("tile/entries/") }),
    async loggedTimes(from, to) {
      const path = `v1/logged-times?from=${from}&to=${to}`;
      const body = hasTimes ? await transport.bytesIfThere({ path, asReader: true }) : undefined;
      hasTimes &&= body !== undefined;
      return body && transport.parse(LoggedTimesReply, body).times;
    },
  };
}
