/** Why a call is decided as it is. */
export interface Ground {
  /** These two are logged, so they hold nothing of the arguments. */
  code: string;
  name: string;
  /** As written in the policy, or null where no rule decided. */
  rule: string | null;
  /** For the agent. */
  reason: string;
  /** The reason for the operator, where it may quote a fact or a withheld result. */
  privateReason?: string;
}

export function groundOf(code: string, name: string, reason: string): Ground {
  return { code, name, rule: name, reason };
}
