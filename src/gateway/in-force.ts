import { CounterfoilError, quote } from "../errors.js";
import type { FactFunctions } from "../policy/facts.js";
import type { Policy } from "../policy/policy.js";
import { newSalts, saltedHash } from "../receipt/commitment.js";
import { digestOf } from "../receipt/json.js";
import type { Books } from "./books.js";
import { type GatewayFolder, loadPolicyOf } from "./folder.js";
import { POLICIES, POLICY_ID } from "./layout.js";

export interface PolicyInForce {
  policy: Policy;
  id: string;
}

/** The folder's policy, which must lack none of its functions. */
export async function loadWhole(folder: GatewayFolder, functions: FactFunctions): Promise<Policy> {
  const policy = await loadPolicyOf(folder, functions);
  for (const [name, { function: called }] of policy.facts) {
    if (called === undefined || Object.hasOwn(functions, called)) continue;
    throw new CounterfoilError(
      "usage",
      `the fact ${quote(name)} needs the function ${quote(called)}; pass it in the facts of openGateway, or use a file or a url`,
    );
  }
  return policy;
}

/**
 * The same content keeps its id, so a restart voids no approval. A move to another log does, since an approval names
 * its log. The salt keeps a guess at the policy from being confirmed.
 */
export async function putInForce(
  { state, folder, now, onNotice }: Books,
  policy: Policy,
): Promise<PolicyInForce> {
  for (const warning of policy.warnings) onNotice(warning, "policy_warning");
  const { name, content } = policy;
  const key = POLICIES(digestOf([folder.origin, content]));
  const id = await state.transact(async (rows) => {
    const salts = newSalts(content);
    const version = (await rows.get(key)) ?? {
      id: `${name}@${saltedHash(content, salts)}`,
      since: now(),
      content,
      salts,
    };
    rows.put(key, version);
    rows.put(POLICY_ID, version.id);
    return version.id;
  });
  return { policy, id };
}
