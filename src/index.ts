// counterfoil: the gateway, signing receipts and sending them, and everything in counterfoil/verify.

export { addDisclosures, disclose } from "./audit/disclosures.js";
export { ApproverClient, type ShownRequest } from "./client/approver.js";
export type { Authorization, Call, Outcome, Release, RequestStatus } from "./client/gateway-api.js";
export { type Signer, signerFromSeed } from "./crypto/index.js";
export type { NewGateway } from "./gateway/folder.js";
export type { Gateway, GatewayOptions } from "./gateway/gateway.js";
export type { AuthorizeOptions, Gate } from "./gateway/gate.js";
export { CallRefused, type Guarded, type GuardOptions, type RunOptions } from "./gateway/guard.js";
export { initGateway, openGateway } from "./gateway/index.js";
export { connectGateway, type RemoteGateway } from "./gateway/remote.js";
export { createKeyFile, loadSigner } from "./keyfile/keys.js";
export { sshAgentSigner } from "./keyfile/ssh-agent.js";
export { commitFields, type SaltedField } from "./receipt/commitment.js";
export { type Change, newReaderToken } from "./receipt/control.js";
export { keyOf, registrationOf } from "./receipt/keys.js";
export { type Fields, ReceiptChain, signReceipt, toolCall, type ToolCall } from "./receipt/sign.js";
export * from "./verify.js";
