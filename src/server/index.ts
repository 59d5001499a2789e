// counterfoil/server: a ledger or a witness inside your own program.

export { initLedger, openLedger } from "../ledger/folder.js";
export type { Appended, Ledger, LedgerOptions } from "../ledger/ledger.js";
export type { WitnessStatus, WitnessTiming } from "../ledger/witness-link.js";
export type { Refusal } from "../witness/evidence.js";
export { openWitness, type WitnessOptions } from "../witness/open.js";
export type { Witness } from "../witness/witness.js";
export type { ServeOptions } from "./app.js";
export type { RunningServer } from "./listen.js";
export { serveLedger } from "./serve.js";
export { serveWitness, type WitnessServeOptions } from "./witness.js";
