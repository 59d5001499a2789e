import { ApproverClient } from "../../client/approver.js";
import type { Signer } from "../../crypto/index.js";
import { OWN_URL } from "../address.js";

/** How often the gateway is asked what is pending. */
export const POLL_MS = 1500;

export function gatewayAs(signer: Signer): ApproverClient {
  return new ApproverClient({ url: OWN_URL, signer });
}
