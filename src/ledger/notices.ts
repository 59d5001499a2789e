/** What a running ledger tells its operator, and how much each matters. */
export const NOTICE_LEVELS = {
  trust_changed: "info",
  trust_ignored: "warn",
  witness_ok: "info",
  witness_trouble: "warn",
  witness_alarm: "error",
  cosignatures_lost: "warn",
  conflict: "error",
  write_failed: "error",
  reopen_failed: "error",
  reopened: "info",
  damaged: "error",
  slot_spoiled: "warn",
  failover_unready: "warn",
  scrub_failed: "warn",
} as const;

/** A message holds no secret, and nothing that a receipt says. */
export type OnNotice = (message: string, event: keyof typeof NOTICE_LEVELS) => void;
