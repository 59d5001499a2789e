// counterfoil/server: a ledger inside your own program.

export { initLedger, openLedger } from "../ledger/folder.js";
export type { Appended, Ledger, LedgerOptions } from "../ledger/ledger.js";
export { type RunningServer, serveLedger, type ServeOptions } from "./serve.js";
