// counterfoil/server: a ledger, a witness or a gateway's listeners inside your own program.

export { initLedger, openLedger } from "../ledger/folder.js";
export type { Appended, Ledger, LedgerOptions } from "../ledger/ledger.js";
export type { WitnessStatus, WitnessTiming } from "../ledger/witness-link.js";
export type { Refusal } from "../witness/evidence.js";
export { openWitness, type WitnessOptions } from "../witness/open.js";
export type { Witness } from "../witness/witness.js";
export { serveGateway } from "./agent-routes.js";
export type { ServeOptions } from "./app.js";
export { type ApproverServeOptions, serveApprovers } from "./approver-routes.js";
export type { RunningServer } from "./listen.js";
export { serveLedger } from "./serve.js";
export { serveWitness, type WitnessServeOptions } from "./witness.js";
