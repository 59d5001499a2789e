import * as v from "valibot";
import { Label } from "../receipt/control.js";
import { isObject, type Json, type JsonObject } from "../receipt/json.js";
import { Hash } from "../receipt/shape.js";
import { described } from "./api.js";

// The gateway's interface. These are the bodies of its routes and, unchanged, the arguments of its methods.

export const AGENT_PORT = 8964;
/** Of a call, and of an outcome, as JSON. */
export const MAX_CALL_BYTES = 16 << 20;
/** For one request. A client that wants longer asks again. */
export const MAX_WAIT_MS = 20_000;

/** Only ever applied to parsed JSON. It keeps the very object, with members such as "constructor" that valibot drops. */
const AnyObject = v.custom<JsonObject>((value) => isObject(value as Json), "must be a JSON object");
const AnyJson = v.unknown() as v.GenericSchema<Json>;
export const Id = v.pipe(v.string(), v.regex(/^[0-9a-f]{32}$/, "must be 32 lowercase hex digits"));
const Text = v.pipe(v.string(), v.maxLength(4096, "must be at most 4,096 characters"));

const context = v.optional(
  described(AnyObject, "Reasoning, evidence: kept by the gateway, and logged only as a commitment."),
);
const tripped = v.optional(
  described(
    v.strictObject({ guardrail: described(Label, "Its name, which is logged."), reason: Text }),
    "A guardrail of the caller's own that refuses this.",
  ),
);

const CallId = v.pipe(
  v.string(),
  v.regex(/^[\w:-]{1,100}$/, "must be 1 to 100 letters, digits, dashes or colons"),
);
const lookup = { tool: v.string(), args: AnyObject };
const Lookup = v.strictObject({ ...lookup, result: v.optional(AnyJson), error: v.optional(Text) });

export const Call = v.strictObject({
  tool: v.optional(described(Label, "It is logged. Only with a request may it be left out.")),
  args: v.optional(described(AnyObject, "Left out with a request, they are the stored ones.")),
  conversation: v.optional(described(Label, "It is logged, so it should not be personal data.")),
  cwd: v.optional(
    described(
      v.pipe(Text, v.regex(/^(\/|[A-Za-z]:[\\/])[^\0]*$/, "must be absolute")),
      "Where relative paths start.",
    ),
  ),
  request: v.optional(described(Id, "Run under this request's approval, and no other way.")),
  subject: v.optional(
    described(Label, "Whom the agent acts for. It is logged, and a request is that subject's alone."),
  ),
  context,
  tripped,
  id: v.optional(
    described(CallId, "The id to report the outcome under, if the caller has one. The default is random."),
  ),
  mode: v.optional(
    described(
      v.picklist(["prompt", "escalate", "prepare"]),
      "prompt: the caller's host can ask a person itself. escalate: ask, though the policy allows it. " +
        "prepare: only open the request that it would need, under the id in request if there is none yet.",
    ),
  ),
  lookups: v.optional(
    described(v.array(Lookup), "Given if the caller can call tools for facts: the answers so far."),
  ),
});

const Receipt = described(Hash, "The hash of the receipt that records this.");
const why = {
  code: v.string(),
  rule: described(v.nullable(v.string()), "As the policy has it, or null where no rule decided."),
  reason: described(v.string(), "Words for the model."),
};

export const Authorization = v.variant("decision", [
  v.object({
    decision: v.literal("allow"),
    receipt: Receipt,
    call: described(CallId, "Report the outcome under this."),
    request: v.optional(described(Id, "The request whose approval it runs under.")),
    resumed: v.optional(
      described(
        v.object({ tool: v.string(), args: AnyObject, cwd: v.optional(v.string()) }),
        "What to run, if args was left out.",
      ),
    ),
  }),
  v.object({ decision: v.literal("ask"), receipt: Receipt, ...why, request: Id, expires: v.string() }),
  v.object({ decision: v.literal("deny"), receipt: Receipt, ...why }),
  // Only in the mode "prompt": the host must ask a person, and report if the call then runs.
  v.object({ decision: v.literal("prompt"), receipt: Receipt, ...why, call: CallId }),
]);

/** The last two record nothing. One comes only to a call with `lookups`, and the other only in the mode "prepare". */
export const Answer = v.variant("decision", [
  Authorization,
  v.object({ decision: v.literal("lookup"), ...lookup }),
  v.object({ decision: v.literal("pass") }),
]);

export const ToolNames = v.strictObject({ tools: v.array(v.string()) });

export const Outcome = v.strictObject({
  outcome: v.picklist(["success", "error", "cancelled", "unknown"]),
  result: v.optional(described(AnyJson, "What the tool returned, or its error. The default is null.")),
  args: v.optional(described(AnyObject, "What it ran with, if the host may have changed the arguments.")),
  opaque: v.optional(described(v.boolean(), "The result only describes a value that has no JSON form.")),
  context,
  tripped,
});

export const Release = v.object({
  receipt: Receipt,
  withheld: v.optional(described(v.object(why), "If present, the model must not see the result.")),
});

export const RequestStatus = v.object({
  id: Id,
  status: described(
    v.picklist(["pending", "approved", "rejected", "used", "expired", "void"]),
    "An approved call has not run yet. A void one never can: the policy changed, or the approver was revoked.",
  ),
  agent: v.string(),
  tool: v.string(),
  conversation: v.optional(v.string()),
  subject: v.optional(v.string()),
  created: v.string(),
  expires: v.string(),
  approver: v.optional(v.string()),
});

export const RequestList = v.object({ items: v.array(RequestStatus) });

export const RequestDetails = v.object({
  ...RequestStatus.entries,
  origin: v.string(),
  policy: v.string(),
  rule: why.rule,
  reason: v.string(),
  args: AnyObject,
  cwd: v.optional(v.string()),
  salts: v.record(v.string(), v.string()),
  you: described(v.object({ name: v.string(), key_id: v.string() }), "The asking key, as it is registered."),
});

export const Rejection = v.strictObject({ reason: v.pipe(Text, v.regex(/\S/, "must not be blank")) });

export type Authorization = v.InferOutput<typeof Authorization>;
export type Answer = v.InferOutput<typeof Answer>;
export type Lookup = v.InferOutput<typeof Lookup>;
export type Release = v.InferOutput<typeof Release>;
export type RequestStatus = v.InferOutput<typeof RequestStatus>;
export type RequestDetails = v.InferOutput<typeof RequestDetails>;
/** Arguments, context and a result are anything that has a JSON form. */
export type Call = Omit<v.InferOutput<typeof Call>, "args" | "context"> & {
  args?: object | undefined;
  context?: object | undefined;
};
export type Outcome = Omit<v.InferOutput<typeof Outcome>, "args" | "result" | "context"> & {
  args?: object | undefined;
  result?: unknown;
  context?: object | undefined;
};
