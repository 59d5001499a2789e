// counterfoil: signing receipts and sending them, and everything in counterfoil/verify.

export { type Signer, signerFromSeed } from "./crypto/index.js";
export { createKeyFile, loadSigner } from "./keyfile/keys.js";
export { type Change, newReaderToken } from "./receipt/control.js";
export { type Fields, ReceiptChain, signReceipt, toolCall, type ToolCall } from "./receipt/sign.js";
export * from "./verify.js";
