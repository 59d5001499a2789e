// counterfoil/verify: checking evidence. Nothing it reaches uses a Node API, so it also runs in a browser.

export { type ApprovalCheck, type VerifiedApproval, verifyApproval } from "./audit/approval.js";
export { type ProvedReceipt, type Revealed, type VerifiedBundle, verifyBundle } from "./audit/bundle.js";
export { type ProvedConflict, verifyConflict } from "./audit/conflict.js";
export { verifyDisclosure } from "./audit/disclosures.js";
export { type Keys, type VerifiedReceipt, verifyChain, verifyReceipt } from "./audit/receipts.js";
export { type ProvedLeaf, verifyTlogProof } from "./audit/tlog-proof.js";
export { type Checkpoint, openCheckpoint, requireFresh, requireQuorum } from "./checkpoint/checkpoint.js";
export { parseTrust, type Trust } from "./checkpoint/trust.js";
export type { Finding } from "./client/api.js";
export type { Logged } from "./client/appender.js";
export { type ClientOptions, LedgerClient } from "./client/client.js";
export type { BundlePiece, Found, Query } from "./client/search.js";
export type { Snapshot } from "./client/snapshot.js";
export { CounterfoilError, type ErrorCode } from "./errors.js";
export { leafHash } from "./merkle/hash.js";
export { checkConsistency, checkInclusion, type Proof, type TreeHead } from "./merkle/verify.js";
export type { DisclosedField, Disclosure } from "./receipt/disclosure.js";
export { digest, type Json, type JsonObject } from "./receipt/json.js";
export { type PinnedKey, readJwks } from "./receipt/keys.js";
