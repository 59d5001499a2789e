import { resolve } from "node:path";
import { count, CounterfoilError } from "../errors.js";
import { loadPolicyOf, readFolder } from "../gateway/folder.js";
import type { FactFunctions } from "../policy/facts.js";
import { policyJsonSchema } from "../policy/json-schema.js";
import { Policy } from "../policy/policy.js";
import { isObject, type JsonObject } from "../receipt/json.js";
import { type CommonOptions, readValue } from "./inputs.js";
import { EXIT, print, report, table, warn } from "./output.js";

interface PolicyOptions extends CommonOptions {
  policy?: string;
  managedPolicy?: string;
}

export async function check(options: PolicyOptions & { strict?: boolean }): Promise<void> {
  const { warnings, mode } = (await load(options)).policy;
  report(options, { valid: true, mode, warnings }, [
    ...warnings.map((warning) => `warning: ${warning}`),
    `The policy loads, in the mode ${mode}, with ${count(warnings.length, "warning")}.`,
  ]);
  if (options.strict && warnings.length > 0) process.exitCode = EXIT.findings;
}

export async function explain(
  options: PolicyOptions & { tool: string; args: string; facts: string; cwd?: string },
): Promise<void> {
  const cwd = resolve(options.cwd ?? ".");
  const args = await readObject("--args", options.args);
  const answers = Object.entries(await readObject("--facts", options.facts));
  const { policy, agent } = await load(
    options,
    Object.fromEntries(answers.map(([name, value]) => [name, () => value])),
  );
  const { decision, rule, charges, approval, ...ground } = await policy.judge({
    agent,
    tool: options.tool,
    args,
    cwd,
    now: Date.now(),
  });
  const reason = ground.privateReason ?? ground.reason;
  report(options, { decision, rule, reason }, [
    `${decision}: ${reason}`,
    ...table(
      [
        ...(rule === null ? [] : [["rule", rule]]),
        ...(approval
          ? [["approvers", approval.by?.join(", ") ?? "any who is registered in the ledger"]]
          : []),
        ...charges.map(({ name }) => ["if there is room in", name]),
      ],
      "  ",
    ),
  ]);
  if (!options.json) warn(...policy.warnings.map((warning) => `warning: ${warning}`));
}

export function schema(): void {
  print(...JSON.stringify(policyJsonSchema(), null, 2).split("\n"));
}

async function load({ dir, policy: file, managedPolicy: managed }: PolicyOptions, functions?: FactFunctions) {
  if (dir !== undefined) {
    const folder = await readFolder(dir);
    return { policy: await loadPolicyOf(folder, functions), agent: folder.settings.agent };
  }
  if (file === undefined)
    throw new CounterfoilError("usage", "give --policy FILE, or --dir with a gateway's folder");
  return { policy: await Policy.load({ file, managed, functions }), agent: "" };
}

async function readObject(option: string, argument: string): Promise<JsonObject> {
  const value = await readValue(option, argument);
  if (isObject(value)) return value;
  throw new CounterfoilError("usage", `${option} must be a JSON object`);
}
