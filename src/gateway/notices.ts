/** What a running gateway tells its operator, and how much each matters. */
export const GATEWAY_NOTICE_LEVELS = {
  policy_warning: "warn",
  delivery_stalled: "warn",
  delivery_resumed: "info",
  receipt_set_aside: "error",
  receipt_finding: "warn",
  outcome_unknown: "warn",
  key_changed: "info",
  signer_failed: "error",
  upkeep_failed: "error",
} as const;

/** A message holds no argument, result or secret. */
export type OnNotice = (message: string, event: keyof typeof GATEWAY_NOTICE_LEVELS) => void;

/** A program that asks for no notices still must not lose receipts in silence. */
export const warnProcess: OnNotice = (message, event) => {
  if (GATEWAY_NOTICE_LEVELS[event] !== "info")
    process.emitWarning(message, { type: "Counterfoil", code: event });
};
