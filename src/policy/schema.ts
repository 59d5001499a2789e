import * as v from "valibot";
import { parseDuration } from "../receipt/time.js";

// The shape of a policy file. It checks what is loaded, and gives editors their JSON Schema.

const about = <S extends v.GenericSchema>(text: string, schema: S) => v.pipe(schema, v.description(text));
/** In YAML, a key whose items are all commented out is null. */
const list = <S extends v.GenericSchema>(text: string, item: S) => v.nullish(about(text, v.array(item)));

const Name = v.pipe(
  v.string(),
  v.regex(/^[A-Za-z0-9][\w.-]{0,63}$/, "must be 1 to 64 letters, digits, dots, dashes or underscores"),
);
const LoggedName = about("Receipts show it, so it should hold no private value.", Name);
const Expression = v.string();
const Duration = v.pipe(
  v.string(),
  v.check((text) => /[smhd]$/.test(text) && Boolean(parseDuration(text)), "must be like 90s, 15m, 2h or 7d"),
);

const selection = {
  for: about(
    "The calls that it applies to: one rule or several, matched as deny rules are.",
    v.union([v.string(), v.pipe(v.array(v.string()), v.minLength(1, "must not be empty"))]),
  ),
  when: v.optional(about("CEL. It applies only where this is true.", Expression)),
};
const message = v.optional(about("What the agent is told.", v.string()));

/** Claude Code enforces these itself. A settings file that has them loads, with a warning. */
export const HOST_RESTRICTIONS = [
  "blockReadsOutsideWorkingDirectories",
  "blockWritesOutsideWorkingDirectories",
  "denyInsteadOfPrompting",
] as const;

const Permissions = v.strictObject({
  allow: list("Calls that run unasked.", v.string()),
  ask: list("Calls that need an approval, even if a rule allows them.", v.string()),
  deny: list("Calls that never run.", v.string()),
  defaultMode: v.optional(
    about("default, dontAsk, acceptEdits, plan or bypassPermissions. Any other acts as default.", v.string()),
  ),
  additionalDirectories: list("Where acceptEdits also approves edits.", v.string()),
  disableBypassPermissionsMode: v.optional(v.literal("disable")),
  disableAutoMode: v.optional(v.literal("disable")),
  webFetchAllowRulesSkipAsk: v.optional(v.boolean()),
  ...v.entriesFromList(HOST_RESTRICTIONS, v.optional(v.boolean())),
});

const Fact = v.strictObject({
  value: v.optional(about("The fact itself.", v.unknown())),
  file: v.optional(about("A JSON or YAML file, read again whenever it changes.", v.string())),
  url: v.optional(
    about("An address that answers a GET with JSON. {name} takes a value from with.", v.string()),
  ),
  function: v.optional(about("A function that the program gives to openGateway.", v.string())),
  tool: v.optional(
    about("A tool that only reads, such as mcp__shop__get_order, which the MCP proxy calls.", v.string()),
  ),
  with: v.optional(
    about("CEL expressions, whose values go to the url, function or tool.", v.record(v.string(), Expression)),
  ),
  tokenEnv: v.optional(about("The environment variable that holds the url's bearer token.", v.string())),
});

const Condition = v.strictObject({
  name: LoggedName,
  ...selection,
  require: about("CEL. An error or a value that is not a boolean denies.", Expression),
  otherwise: v.optional(about("What false leads to. The default is deny.", v.picklist(["deny", "ask"]))),
  message,
});

const Limit = v.strictObject({
  name: LoggedName,
  ...selection,
  key: v.optional(about("CEL. Each value has a limit of its own.", Expression)),
  sum: v.optional(about("CEL: what a call adds. The default is 1.", Expression)),
  max: v.pipe(v.number(), v.minValue(0), v.maxValue(Number.MAX_SAFE_INTEGER)),
  window: about(
    'A rolling length of time, or "day" for the calendar day.',
    v.union([v.literal("day"), Duration]),
  ),
  timezone: v.optional(about("That of the calendar day, such as America/Sao_Paulo.", v.string())),
  message,
});

const ResultCheck = v.strictObject({
  name: LoggedName,
  ...selection,
  require: about(
    "CEL, which also sees result, result_text and outcome. Unless true, the result is withheld.",
    Expression,
  ),
  message,
});

const Approval = v.strictObject({
  ...selection,
  by: about(
    "Approvers' names, as registered in the ledger; or host, for the prompt of the agent's own host.",
    v.union([v.pipe(v.array(v.string()), v.minLength(1, "must not be empty")), v.literal("host")]),
  ),
  expires: v.optional(
    about("The time from the request until it can no longer run. The default is 24h.", Duration),
  ),
});

export const PolicyFile = v.strictObject({
  $schema: v.optional(v.string()),
  name: v.optional(about("The start of policy_id in receipts.", Name)),
  permissions: v.nullish(Permissions),
  allowManagedPermissionRulesOnly: v.optional(
    about("In a managed policy: local allow rules do not count.", v.boolean()),
  ),
  facts: v.nullish(about("What the gateway looks up itself, as facts.NAME.", v.record(v.string(), Fact))),
  conditions: list("What must hold for a call to run.", Condition),
  limits: list("Counts and sums per window.", Limit),
  results: list("What must hold for the agent to see a result.", ResultCheck),
  approvals: list("Who may approve what. The first that applies decides.", Approval),
});

export type PolicyFile = v.InferOutput<typeof PolicyFile>;
export type FactSource = v.InferOutput<typeof Fact>;
export type LimitSource = v.InferOutput<typeof Limit>;
export interface Selection {
  for: string | string[];
  when?: string | undefined;
}
