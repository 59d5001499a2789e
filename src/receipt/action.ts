export interface Action {
  origin: string;
  agent: string;
  tool: string;
  policy: string;
  /** The salted commitment to the arguments. Its salts are one request's, so no two requests share an action. */
  argsHash: string;
}

/** The `action` of our gateway's approvals. Its digest is the `action_digest` of every decision. */
export function actionOf({ origin, agent, tool, policy, argsHash }: Action) {
  return { agent_id: agent, origin, policy_id: policy, tool_args_hash: argsHash, tool_name: tool };
}
